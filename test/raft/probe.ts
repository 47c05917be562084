// One replica, `a`, driven by a script that plays its peers, its disk and its clock.

import { LogDatabase } from '../../src/raft/database.ts';
import type { Body, BodyOf, Entry, Lineage } from '../../src/raft/messages.ts';
import type { Event, Outcome, Write } from '../../src/raft/protocol.ts';
import { DEFAULT_SETTINGS, type Settings } from '../../src/raft/settings.ts';
import { boot } from './simulation/node.ts';

export const LINEAGE: Lineage = { group: 'group', epoch: 1, nonce: 'm' };

export function message(from: string, term: number, body: Body, lineage = LINEAGE): Event {
  return { type: 'message', from, message: { lineage, term, body } };
}

export function put(term: number, item: string, requestId?: string): Entry {
  return { kind: 'command', term, json: JSON.stringify({ item }), requestId };
}

export function append(after: [index: number, term: number], entries: Entry[] = [], commitIndex = 0): Body {
  const [previousIndex, previousTerm] = after;
  return { type: 'append', serial: 1, previousIndex, previousTerm, entries, commitIndex, wantsReply: true };
}

/** A whole snapshot in one piece, of a ledger that holds `items`. */
export function piece(
  index: number,
  term: number,
  items: string[],
  voters = ['a', 'b', 'c'],
  epoch = 1,
): Body {
  const text = ['[]', '[[],[]]', ...items].map((chunk) => `${chunk.length}:${chunk}`).join('');
  const snapshot = { id: index, index, term, epoch, voters, pieceCount: 1, sizeBytes: text.length };
  return { type: 'piece', serial: 1, snapshot, number: 0, text };
}

export class Probe {
  isDiskPaused = false;
  sent: ({ to: string; term: number } & Body)[] = [];
  readonly outcomes: Outcome[] = [];
  readonly disk = new LogDatabase(':memory:');
  readonly #settings: Settings;
  #process!: ReturnType<typeof boot>;
  #unsynced: Write | undefined;
  #nowMs = 0;

  /** Entry 1 names the voters and is committed; `entries` follow it. With no voters, the replica is empty. */
  constructor(voters = ['a', 'b', 'c'], entries: Entry[] = [], settings: Partial<Settings> = {}) {
    this.#settings = { ...DEFAULT_SETTINGS, ...settings };
    const log: Entry[] = [{ kind: 'epoch', term: 1, epoch: 1, voters }, ...entries];
    const state = { lineage: LINEAGE, term: log.at(-1)!.term, isFilled: true, commitIndex: 1 };
    if (voters.length > 0)
      this.disk.write({ state, changes: [{ type: 'entries', firstIndex: 1, entries: log }] });
    this.restart();
  }

  get status() {
    return this.#process.consensus.status();
  }

  get items() {
    return this.#process.ledger.items;
  }

  restart() {
    this.#unsynced = undefined;
    this.#process = boot('a', this.disk, this.#settings, () => 0.5);
  }

  step(...events: Event[]) {
    const { write, messages, outcomes } = this.#process.consensus.step(events, this.#nowMs);
    this.sent.push(...messages.map(({ to, message }) => ({ to, term: message.term, ...message.body })));
    this.outcomes.push(...outcomes);
    this.#unsynced ??= write;
    if (!this.isDiskPaused) this.finishWrite();
  }

  finishWrite() {
    if (!this.#unsynced) return;
    this.disk.write(this.#unsynced);
    this.#unsynced = undefined;
    this.step({ type: 'written' });
  }

  /** Returns what the replica sends in response. */
  hear(from: string, term: number, body: Body, lineage = LINEAGE) {
    const before = this.sent.length;
    this.step(message(from, term, body, lineage));
    return this.sent.slice(before);
  }

  /** A follower answers the latest append: it has stored the log up to `index`. */
  hearStored(from: string, index: number) {
    const { serial } = this.sentOf('append').findLast(({ to }) => to === from)!;
    this.hear(from, this.status.term, { type: 'stored', serial, index });
  }

  sentOf<Type extends Body['type']>(type: Type) {
    return this.sent.filter((each) => each.type === type) as ({ to: string; term: number } & BodyOf<Type>)[];
  }

  pass(durationMs: number) {
    for (const endMs = this.#nowMs + durationMs; this.#nowMs < endMs; this.#nowMs += 50) this.step();
  }

  /** Each peer outranks those after it. */
  setPeers(ids: string[]) {
    const peers = ids.map((id, place) => ({ id, rank: -place, isLive: true, mayVote: true, mayLead: true }));
    this.step({ type: 'peers', peers });
  }

  /** Wins the next term with b's vote. */
  elect() {
    this.pass(1500);
    this.hear('b', this.status.term, { type: 'pre-vote-reply', isGranted: true, isContender: false });
    this.hear('b', this.status.term, { type: 'vote-granted' });
    return this;
  }
}
