// How calls travel: HTTP/1.1 under TLS 1.3 with a pre-shared key. A call is `POST /vPROTOCOL/NAME`, with
// its JSON in the body; a stream's JSON is in a header instead. Any status but 200 carries a WireError.

import { MIB } from '../base/index.ts';
import { PROTOCOL_VERSION } from './protocol.ts';

export const PATH_PREFIX = `/v${PROTOCOL_VERSION}/`;
export const RECIPIENT_HEADER = 'maplejuice-to';
export const STREAM_REQUEST_HEADER = 'maplejuice-request';
export const PSK_IDENTITY = 'maplejuice';

export const MAX_CALL_BYTES = 16 * MIB;
export const MAX_HEADER_BYTES = MIB;

/** A caller drops an idle connection well before its server does, so that neither surprises the other. */
export const CALLER_IDLE_MS = 30_000;
export const SERVER_IDLE_MS = 90_000;

// OpenSSL ties a pre-shared key from a callback to SHA-256.
export const TLS_SETTINGS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256' } as const;
