// The state that every role shares, and the few operations that keep its parts in step.

import assert from 'node:assert';
import type { Log } from '../base/index.ts';
import type { Applier } from './applier.ts';
import { EntryLog } from './entry-log.ts';
import { Journal } from './journal.ts';
import type { Body, Entry, Lineage, Snapshot } from './messages.ts';
import type { Effects, Envelope, HardState, PieceEnvelope, Stored, Verdict } from './protocol.ts';
import type { Settings } from './settings.ts';
import type { RaftPeer } from './types.ts';

export interface ConsensusOptions {
  selfId: string;
  stored: Stored;
  /** Already restored from the stored snapshot, if there is one. */
  applier: Applier;
  settings: Settings;
  /** From 0 up to 1. */
  random(): number;
  nameOf(id: string): string;
}

/** Bounds what waits behind a stuck disk. Messages may be lost anyway. */
const MAX_HELD_MESSAGES = 256;

export class Core {
  readonly selfId: string;
  readonly settings: Settings;
  readonly applier: Applier;
  readonly journal: Journal;
  readonly state: HardState;
  readonly random: () => number;
  readonly nameOf: (id: string) => string;
  log: EntryLog;
  snapshot: Snapshot | undefined;
  peers = new Map<string, RaftPeer>();
  /** Time during which this node was running. It stands still in a stall, which is nobody else's fault. */
  clockMs = 0;
  #messages: Envelope[] = [];
  #pieces: PieceEnvelope[] = [];
  #outcomes: Effects['outcomes'] = [];
  #notes: Effects['notes'] = [];

  constructor({ selfId, stored, applier, settings, random, nameOf }: ConsensusOptions) {
    this.selfId = selfId;
    this.settings = settings;
    this.applier = applier;
    this.random = random;
    this.nameOf = nameOf;
    this.state = { ...stored.state };
    this.snapshot = stored.snapshot;
    this.log = new EntryLog(stored.snapshot);
    for (const entry of stored.entries) this.log.append(entry);
    this.journal = new Journal(this.log.lastIndex, this.state.commitIndex);
  }

  get voters(): string[] {
    return this.state.isFilled ? this.log.configuration.voters : [];
  }

  get otherVoters(): string[] {
    return this.voters.filter((id) => id !== this.selfId);
  }

  /** A node that the list does not have yet is given the benefit of the doubt. */
  peer(id: string): RaftPeer {
    return this.peers.get(id) ?? { id, rank: 0, isLive: true, mayVote: true, mayLead: true };
  }

  hasMajority(isCounted: (id: string) => boolean, voters = this.voters): boolean {
    return voters.filter(isCounted).length * 2 > voters.length;
  }

  /** For all but the commit index, which need not be on disk before a message leaves. */
  changeState(change: Partial<HardState>): void {
    Object.assign(this.state, change);
    this.journal.noteStateChange();
  }

  append(entry: Entry): number {
    this.log.append(entry);
    this.journal.addEntry(this.log.lastIndex, entry);
    return this.log.lastIndex;
  }

  truncateFrom(index: number): void {
    assert(index > this.state.commitIndex, 'A committed entry would be overwritten.');
    this.log.truncateFrom(index);
    this.journal.truncateFrom(index);
  }

  commitTo(index: number): void {
    this.state.commitIndex = Math.max(this.state.commitIndex, index);
  }

  send(to: string, body: Body): void {
    if (!this.journal.isStateDurable && this.#messages.length >= MAX_HELD_MESSAGES) this.#messages.shift();
    this.#messages.push({ to, message: { ...this.#head(), body } });
  }

  sendPiece(to: string, body: PieceEnvelope['message']['body']): void {
    this.#pieces.push({ to, message: { ...this.#head(), body } });
  }

  settle(ticket: number, verdict: Verdict): void {
    this.#outcomes.push({ ticket, ...verdict });
  }

  note(text: string, level: keyof Log = 'info'): void {
    this.#notes.push({ level, text });
  }

  takeOutput(): Omit<Effects, 'write' | 'wakeAfterMs'> {
    // A term or a vote that a crash could undo must not be seen by anybody.
    const maySend = this.journal.isStateDurable;
    return {
      messages: maySend ? this.#messages.splice(0) : [],
      pieces: maySend ? this.#pieces.splice(0) : [],
      outcomes: this.#outcomes.splice(0),
      notes: this.#notes.splice(0),
    };
  }

  #head(): { lineage: Lineage; term: number } {
    const { lineage, term } = this.state;
    assert(lineage, 'A replica outside any group has nobody to write to.');
    return { lineage, term };
  }
}
