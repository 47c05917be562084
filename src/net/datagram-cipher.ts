// Seals a frame with AES-256-GCM. Each session has a key of its own and uses its counter as the nonce,
// so no pair of key and nonce repeats, however long a secret stays in use.
//
//     authenticated: protocol (1 byte), sender's session (12), counter (4)
//     encrypted:     kind (1), receiver's session (12), payload or refused counter (4)
//     tag (16)

import { createCipheriv, createDecipheriv, createHmac } from 'node:crypto';
import { SESSION_BYTES, type Frame } from './datagram-sessions.ts';
import { PROTOCOL_VERSION } from './protocol.ts';

const ALGORITHM = 'aes-256-gcm';
const KIND = { data: 0, challenge: 1 };
const COUNTER_BYTES = 4;
const COUNTER_OFFSET = 1 + SESSION_BYTES;
const HEADER_BYTES = COUNTER_OFFSET + COUNTER_BYTES;
const BODY_OFFSET = 1 + SESSION_BYTES;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const OVERHEAD_BYTES = HEADER_BYTES + BODY_OFFSET + TAG_BYTES;

/** An MTU of 1,400 bytes, less the headers of IPv6 and UDP. */
export const MAX_DATAGRAM_BYTES = 1400 - 40 - 8;
export const MAX_DATAGRAM_PAYLOAD_BYTES = MAX_DATAGRAM_BYTES - OVERHEAD_BYTES;

export type Refusal = 'size' | 'version' | 'seal';

function keyAndNonce(key: Buffer, header: Buffer): [Buffer, Buffer] {
  const nonce = Buffer.alloc(NONCE_BYTES);
  header.copy(nonce, NONCE_BYTES - COUNTER_BYTES, COUNTER_OFFSET);
  return [createHmac('sha256', key).update(header.subarray(0, COUNTER_OFFSET)).digest(), nonce];
}

function counterBytes(counter: number): Buffer {
  const bytes = Buffer.alloc(COUNTER_BYTES);
  bytes.writeUInt32BE(counter);
  return bytes;
}

export function seal(key: Buffer, frame: Frame<Buffer>): Buffer {
  const { kind, from, to, counter } = frame;
  const header = Buffer.concat([
    Buffer.of(PROTOCOL_VERSION),
    Buffer.from(from, 'hex'),
    counterBytes(counter),
  ]);
  const body = kind === 'data' ? frame.payload : counterBytes(frame.refused);
  const cipher = createCipheriv(ALGORITHM, ...keyAndNonce(key, header)).setAAD(header);
  const encrypted = cipher.update(Buffer.concat([Buffer.of(KIND[kind]), Buffer.from(to, 'hex'), body]));
  return Buffer.concat([header, encrypted, cipher.final(), cipher.getAuthTag()]);
}

export function unseal(key: Buffer, datagram: Buffer): Frame<Buffer> | Refusal {
  if (datagram.length < OVERHEAD_BYTES || datagram.length > MAX_DATAGRAM_BYTES) return 'size';
  if (datagram[0] !== PROTOCOL_VERSION) return 'version';
  const header = datagram.subarray(0, HEADER_BYTES);
  const decipher = createDecipheriv(ALGORITHM, ...keyAndNonce(key, header), { authTagLength: TAG_BYTES });
  decipher.setAAD(header).setAuthTag(datagram.subarray(-TAG_BYTES));
  const plain = decipher.update(datagram.subarray(HEADER_BYTES, -TAG_BYTES));
  try {
    decipher.final();
  } catch {
    return 'seal';
  }
  const from = header.toString('hex', 1, COUNTER_OFFSET);
  const to = plain.toString('hex', 1, BODY_OFFSET);
  const counter = header.readUInt32BE(COUNTER_OFFSET);
  const body = plain.subarray(BODY_OFFSET);
  if (plain[0] === KIND.data) return { kind: 'data', from, to, counter, payload: body };
  if (plain[0] !== KIND.challenge || body.length !== COUNTER_BYTES) return 'version';
  return { kind: 'challenge', from, to, counter, refused: body.readUInt32BE() };
}
