// A leader's supply of one follower. One batch or piece is under way at a time, so reordering costs
// nothing and a slow follower gets bigger batches instead of a longer queue.

import { formatSize } from '../base/index.ts';
import type { Compaction } from './compaction.ts';
import type { Core } from './core.ts';
import type { BodyOf, Entry } from './messages.ts';

export type Reply = BodyOf<'stored' | 'mismatch' | 'piece-wanted'>;

/** What the feeds of one leader share. */
export interface Source {
  readonly core: Core;
  readonly compaction: Compaction;
  /** 0 until an entry of this term commits: before that the leader may know less than its followers. */
  readonly announcedCommitIndex: number;
  nextSerial(): number;
}

export class Feed {
  /** The follower has fsynced the leader's log up to here. */
  matchIndex = 0;
  answeredSerial = 0;
  readonly #id: string;
  readonly #source: Source;
  readonly #core: Core;
  #nextIndex: number;
  #heardAtMs: number;
  #sentCommitIndex = 0;
  #inFlight: { serial: number; lastIndex: number; resendAtMs: number } | undefined;
  #resendMs: number;
  #needsSnapshot = false;
  #transfer: { snapshotId: number; number: number } | undefined;

  constructor(source: Source, id: string) {
    this.#id = id;
    this.#source = source;
    this.#core = source.core;
    // The last entry goes out at once, and the answer tells where the follower stands.
    this.#nextIndex = Math.max(this.#core.log.lastIndex, this.#core.log.baseIndex + 1);
    this.#heardAtMs = this.#core.clockMs;
    this.#resendMs = this.#core.settings.resendMs;
  }

  get silenceMs(): number {
    return this.#core.clockMs - this.#heardAtMs;
  }

  get isLost(): boolean {
    return this.silenceMs > this.#core.settings.lostMs;
  }

  get isAwaitingAnswer(): boolean {
    return this.#inFlight !== undefined;
  }

  /** Answering, and within one batch of the commit index. */
  get isCaughtUp(): boolean {
    const { log, state, settings } = this.#core;
    if (this.isLost || this.matchIndex === 0 || this.matchIndex < log.baseIndex) return false;
    return log.bytesBetween(this.matchIndex, state.commitIndex) <= settings.batchBytes;
  }

  receive(reply: Reply): void {
    this.#heardAtMs = this.#core.clockMs;
    if (reply.serial < this.answeredSerial) return;
    this.answeredSerial = reply.serial;
    if (reply.type === 'stored') this.#onStored(reply.index);
    else if (reply.type === 'mismatch') this.#onMismatch(reply);
    else if (this.#transfer?.snapshotId === reply.snapshotId && this.#transfer.number !== reply.number) {
      this.#transfer.number = reply.number;
      this.#proceed();
    }
  }

  send(isHeartbeatDue: boolean): void {
    const { log, clockMs, settings } = this.#core;
    // Only an answer to a later message shows a loss. A dead follower thus gets nothing but heartbeats.
    if (
      this.#inFlight &&
      this.answeredSerial > this.#inFlight.serial &&
      clockMs >= this.#inFlight.resendAtMs
    ) {
      this.#inFlight = undefined;
      this.#resendMs = Math.min(this.#resendMs * 2, settings.maxResendMs);
    }
    if (this.#needsSnapshot || this.#nextIndex <= log.baseIndex) {
      if (!this.#inFlight) this.#sendPiece();
    } else if (!this.#inFlight && this.#nextIndex <= log.lastIndex) {
      this.#sendBatch();
    }
    const isCommitNews = Math.min(this.#source.announcedCommitIndex, this.matchIndex) > this.#sentCommitIndex;
    if (isHeartbeatDue || isCommitNews) this.#sendAppend([], isHeartbeatDue);
  }

  #onStored(index: number): void {
    this.matchIndex = Math.max(this.matchIndex, index);
    this.#nextIndex = Math.max(this.#nextIndex, index + 1);
    if (!this.#inFlight || index < this.#inFlight.lastIndex) return;
    this.#needsSnapshot = false;
    this.#transfer = undefined;
    this.#proceed();
  }

  #onMismatch({ previousIndex, retryIndex }: BodyOf<'mismatch'>): void {
    if (previousIndex !== this.#previousIndex() || this.#transfer) return;
    // The follower has lost what it reported, as it would if its disk were put back from a backup.
    if (previousIndex <= this.matchIndex) this.matchIndex = 0;
    if (retryIndex === undefined) this.#needsSnapshot = true;
    else this.#nextIndex = Math.min(retryIndex, previousIndex);
    this.#proceed();
  }

  #proceed(): void {
    this.#inFlight = undefined;
    this.#resendMs = this.#core.settings.resendMs;
  }

  #previousIndex(): number {
    return Math.max(this.#nextIndex - 1, this.#core.log.baseIndex);
  }

  #sendBatch(): void {
    const { log, settings } = this.#core;
    const entries = log.slice(this.#nextIndex, log.lastIndex, settings.batchBytes);
    this.#transfer = undefined;
    this.#await(this.#sendAppend(entries, true), this.#nextIndex + entries.length - 1);
  }

  #sendAppend(entries: Entry[], wantsReply: boolean): number {
    const previousIndex = this.#previousIndex();
    const previousTerm = this.#core.log.termAt(previousIndex) ?? 0;
    const serial = this.#source.nextSerial();
    const commitIndex = this.#source.announcedCommitIndex;
    this.#sentCommitIndex = Math.min(commitIndex, previousIndex + entries.length);
    const body = { serial, previousIndex, previousTerm, entries, commitIndex, wantsReply };
    this.#core.send(this.#id, { type: 'append', ...body });
    return serial;
  }

  #sendPiece(): void {
    const core = this.#core;
    const { snapshot } = core;
    // One from before a recovery would give the follower back its old vote.
    if (!snapshot || snapshot.epoch !== core.state.lineage?.epoch) return this.#source.compaction.demand();
    if (this.#transfer?.snapshotId !== snapshot.id) {
      this.#transfer = { snapshotId: snapshot.id, number: 0 };
      core.note(`Sending a snapshot of ${formatSize(snapshot.sizeBytes)} to ${core.nameOf(this.#id)}.`);
    }
    const serial = this.#source.nextSerial();
    core.sendPiece(this.#id, { type: 'piece', serial, snapshot, number: this.#transfer.number });
    this.#await(serial, snapshot.index);
  }

  #await(serial: number, lastIndex: number): void {
    this.#inFlight = { serial, lastIndex, resendAtMs: this.#core.clockMs + this.#resendMs };
  }
}
