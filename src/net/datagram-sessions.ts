// Refuses replayed datagrams, without clocks or stored state.
//
// Each run of a socket is a session with a random name. A frame names its receiver's session and
// carries a counter, so it is good for one run of one node, once. A frame that names any other session
// is answered with a challenge, from which an honest sender learns the right name.

export const SESSION_BYTES = 12;
const NO_SESSION = '00'.repeat(SESSION_BYTES);

const MAX_COUNTER = 2 ** 32 - 1;
/** Past this many senders, the session is replaced: a forgotten sender's frames could be replayed to it. */
export const MAX_PEERS = 8192;
/** A challenge is heeded only if it answers one of this many latest frames. */
const RECENT_FRAMES = 256;
/** A frame is lost if more than this many of its sender's later frames overtake it. */
const REORDER_FRAMES = 32;

/** Sessions are named in hexadecimal. A challenge carries the counter of the frame that it refuses. */
export type Frame<Payload> = { from: string; to: string; counter: number } & (
  { kind: 'data'; payload: Payload } | { kind: 'challenge'; refused: number }
);

export interface Addressed<Payload> {
  address: string;
  frame: Frame<Payload>;
}

export type Verdict<Payload> =
  { kind: 'deliver'; payload: Payload } | ({ kind: 'answer' } & Addressed<Payload>) | { kind: 'drop' };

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

/** Pure, and blind to payloads, so that simulations run it too. It trusts that frames are authentic. */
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

  receive(source: string, frame: Frame<Payload>): Verdict<Payload> {
    if (frame.kind === 'challenge') {
      return frame.to === this.#name ? this.#heed(frame.from, frame.refused) : { kind: 'drop' };
    }
    if (this.#windows.size >= MAX_PEERS) this.#renew();
    if (frame.to !== this.#name) return this.#challenge(source, frame);
    const window = this.#windows.get(frame.from) ?? new ReplayWindow();
    this.#windows.set(frame.from, window);
    if (!window.admit(frame.counter)) return { kind: 'drop' };
    this.#learn(source, frame.from);
    return { kind: 'deliver', payload: frame.payload };
  }

  #challenge(address: string, { from: to, counter: refused }: Frame<Payload>): Verdict<Payload> {
    const counter = this.#nextCounter();
    return { kind: 'answer', address, frame: { kind: 'challenge', from: this.#name, to, counter, refused } };
  }

  #heed(name: string, refused: number): Verdict<Payload> {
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
