// The wire protocol. Calls are HTTP/1.1 under TLS 1.3 with a pre-shared key. A call is `POST /vPROTOCOL/NAME` with
// its JSON in the body, while a stream's JSON is in a header. Any status but 200 carries a WireError.
//
// Every call and every datagram names its protocol version, and any other version is refused. The position of that
// number and the form of the refusal must never change, because all releases have to read them.

import packageJson from '../../package.json' with { type: 'json' };
import { MIB } from '../base/index.ts';
import { RpcError } from './method.ts';

/** Raise it when an earlier release could misread a call, a datagram or an entry of the Raft log. */
export const PROTOCOL_VERSION = 2;

export interface Release {
  version: string;
  protocol: number;
}

export const OWN_RELEASE: Release = { version: packageJson.version, protocol: PROTOCOL_VERSION };

function describe({ version, protocol }: Release): string {
  return `MapleJuice ${version} with protocol ${protocol}`;
}

/** The error that a server sends to a caller with another protocol, and writes to its own node log. */
export function refuseProtocol(protocol: number, origin: string | undefined): RpcError {
  const message = `Refused a call from ${origin}: it speaks protocol ${protocol}, and this node is ${describe(OWN_RELEASE)}.`;
  return new RpcError('wrong-protocol', message, { data: OWN_RELEASE });
}

/** The error that the caller then shows to its user. */
export function explainRefusal(address: string, theirs: Release): RpcError {
  return new RpcError(
    'wrong-protocol',
    `The node at ${address} is ${describe(theirs)}, and this is ${describe(OWN_RELEASE)}. ` +
      'The two cannot work together: install the same release on every machine.',
  );
}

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
