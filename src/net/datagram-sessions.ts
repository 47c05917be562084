// Protects datagrams: `DatagramSessions` refuses replayed ones, without clocks or stored state, and `seal` encrypts
// them.
//
// Each run of a socket is a session with a random name. A frame names its receiver's session and carries a counter,
// so it is good for one run of one node, once. A frame that names any other session is answered with a challenge,
// from which an honest sender learns the right name.

import { createCipheriv, createDecipheriv, createHmac } from 'node:crypto';
import { PROTOCOL_VERSION } from './protocol.ts';

export const SESSION_BYTES = 12;
const NO_SESSION = '00'.repeat(SESSION_BYTES);

const MAX_COUNTER = 2 ** 32 - 1;
/** Past this many senders, the session is replaced: a forgotten sender's frames could be replayed to it. */
export const MAX_PEERS = 8192;
/** A challenge is accepted only if it answers one of this many latest frames. */
const RECENT_FRAMES = 256;
/** A frame is lost if more than this many of its sender's later frames overtake it. */
const REORDER_FRAMES = 32;

/** Sessions are named in hexadecimal. A challenge carries the counter of the frame that it refuses. */
export type Frame<Payload> = { from: string; to: string; counter: number } & (
  { kind: 'data'; payload: Payload } | { kind: 'challenge'; refused: number }
);

export interface AddressedFrame<Payload> {
  address: string;
  frame: Frame<Payload>;
}

export type ReceiveAction<Payload> =
  { kind: 'deliver'; payload: Payload } | ({ kind: 'answer' } & AddressedFrame<Payload>) | { kind: 'drop' };

/** The counters accepted from one sender. */
class ReplayWindow {
  #floor = -1;
  readonly #accepted: number[] = [];

  admit(counter: number): boolean {
    const accepted = this.#accepted;
    if (counter <= this.#floor || accepted.includes(counter)) return false;
    accepted.splice(accepted.findLastIndex((other) => other < counter) + 1, 0, counter);
    if (accepted.length > REORDER_FRAMES) this.#floor = accepted.shift()!;
    return true;
  }
}

/** It does no I/O and never reads a payload, so simulations run it too. It trusts that frames are authentic. */
export class DatagramSessions<Payload> {
  readonly #newName: () => string;
  #name: string;
  #counter = 0;
  readonly #windows = new Map<string, ReplayWindow>();
  readonly #namesByAddress = new Map<string, string>();
  #recent: ({ counter: number; address: string; undelivered: Payload | undefined } | undefined)[] = [];

  constructor(newName: () => string) {
    this.#newName = newName;
    this.#name = newName();
  }

  wrap(address: string, payload: Payload): Frame<Payload> {
    const to = this.#namesByAddress.get(address) ?? NO_SESSION;
    const counter = this.#nextCounter();
    // Only a frame that no node can have accepted may be sent again, or a forced challenge would double it.
    const undelivered = to === NO_SESSION ? payload : undefined;
    this.#recent[counter % RECENT_FRAMES] = { counter, address, undelivered };
    return { kind: 'data', from: this.#name, to, counter, payload };
  }

  receive(source: string, frame: Frame<Payload>): ReceiveAction<Payload> {
    if (frame.kind === 'challenge') {
      return frame.to === this.#name ? this.#handleChallenge(frame.from, frame.refused) : { kind: 'drop' };
    }
    if (this.#windows.size >= MAX_PEERS) this.#renew();
    if (frame.to !== this.#name) return this.#challenge(source, frame);
    const window = this.#windows.get(frame.from) ?? new ReplayWindow();
    this.#windows.set(frame.from, window);
    if (!window.admit(frame.counter)) return { kind: 'drop' };
    this.#learn(source, frame.from);
    return { kind: 'deliver', payload: frame.payload };
  }

  #challenge(address: string, { from: to, counter: refused }: Frame<Payload>): ReceiveAction<Payload> {
    const counter = this.#nextCounter();
    return { kind: 'answer', address, frame: { kind: 'challenge', from: this.#name, to, counter, refused } };
  }

  #handleChallenge(name: string, refused: number): ReceiveAction<Payload> {
    const sent = this.#recent[refused % RECENT_FRAMES];
    if (sent?.counter !== refused) return { kind: 'drop' };
    this.#recent[refused % RECENT_FRAMES] = undefined;
    // A host with several addresses may answer from another, so the name belongs to the one that was used.
    const { address, undelivered } = sent;
    this.#learn(address, name);
    if (undelivered === undefined) return { kind: 'drop' };
    return { kind: 'answer', address, frame: this.wrap(address, undelivered) };
  }

  #learn(address: string, name: string): void {
    if (this.#namesByAddress.size >= MAX_PEERS) this.#namesByAddress.clear();
    this.#namesByAddress.set(address, name);
  }

  #nextCounter(): number {
    if (this.#counter > MAX_COUNTER) this.#renew();
    return this.#counter++;
  }

  #renew(): void {
    this.#name = this.#newName();
    this.#counter = 0;
    this.#windows.clear();
    this.#recent = [];
  }
}

// Seals a frame with AES-256-GCM. Each session has a key of its own and uses its counter as the nonce,
// so no pair of key and nonce repeats, however long a secret stays in use.
//
//     authenticated: protocol (1 byte), sender's session (12), counter (4)
//     encrypted:     kind (1), receiver's session (12), payload or refused counter (4)
//     tag (16)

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

export type UnsealFailure = 'size' | 'version' | 'seal';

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

export function unseal(key: Buffer, datagram: Buffer): Frame<Buffer> | UnsealFailure {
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
