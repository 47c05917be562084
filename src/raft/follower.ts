// Following one leader for one term: taking its entries and snapshots, and reporting what is on disk.

import { formatSize } from '../base/index.ts';
import type { PieceRestoration } from './applier.ts';
import type { Compaction } from './compaction.ts';
import type { Core } from './core.ts';
import { EntryLog } from './entry-log.ts';
import { requireKnownKind, type BodyOf, type Snapshot } from './messages.ts';

interface Transfer {
  snapshot: Snapshot;
  restoration: PieceRestoration;
  nextNumber: number;
}

export class Follower {
  readonly leaderId: string;
  readonly term: number;
  readonly #core: Core;
  readonly #compaction: Compaction;
  #serial = 0;
  /** The log is known to equal the leader's up to here. */
  #verifiedIndex = 0;
  #reportedIndex = 0;
  #owesReply = false;
  #transfer: Transfer | undefined;
  #owesPieceRequest = false;

  constructor(core: Core, compaction: Compaction, leaderId: string) {
    this.#core = core;
    this.#compaction = compaction;
    this.leaderId = leaderId;
    this.term = core.state.term;
  }

  get isReceivingSnapshot(): boolean {
    return this.#transfer !== undefined;
  }

  append({ serial, previousIndex, previousTerm, entries, commitIndex, wantsReply }: BodyOf<'append'>): void {
    const core = this.#core;
    this.#serial = Math.max(this.#serial, serial);
    if (!this.#holds(previousIndex, previousTerm)) return this.#reportMismatch(previousIndex);
    let index = previousIndex;
    for (const entry of entries) {
      // A late or repeated message must not cut off what came after it.
      if (this.#holds(++index, entry.term)) continue;
      // An entry of an unknown kind may change the voters before it is committed, so it is not even stored.
      requireKnownKind(entry);
      if (index <= core.log.lastIndex) core.truncateFrom(index);
      core.append(entry);
    }
    // New entries are answered when they are on disk.
    if (wantsReply && (entries.length === 0 || index <= this.#reportedIndex)) this.#owesReply = true;
    this.#verifyTo(index);
    core.commitTo(Math.min(commitIndex, this.#verifiedIndex));
  }

  takePiece({ serial, snapshot, number, text }: BodyOf<'piece'>): void {
    const core = this.#core;
    this.#serial = Math.max(this.#serial, serial);
    if (this.#holds(snapshot.index, snapshot.term)) {
      this.#verifyTo(snapshot.index);
      this.#owesReply = true;
      return;
    }
    if (this.#transfer && this.#transfer.snapshot.id > snapshot.id) return;
    if (this.#transfer?.snapshot.id !== snapshot.id) {
      this.#compaction.abandon();
      this.#transfer = { snapshot, restoration: core.applier.startRestore(), nextNumber: 0 };
    }
    const transfer = this.#transfer;
    this.#owesPieceRequest = true;
    if (number !== transfer.nextNumber) return;
    const snapshotId = this.#compaction.nextSnapshotId;
    core.journal.add({ type: 'piece', snapshotId, number, text });
    transfer.restoration.add(text);
    if (++transfer.nextNumber === snapshot.pieceCount)
      this.#install({ ...snapshot, id: snapshotId }, transfer);
  }

  /** Sends what this step's messages and finished writes call for. */
  reply(): void {
    const core = this.#core;
    const serial = this.#serial;
    const index = Math.min(this.#verifiedIndex, core.journal.durableIndex);
    if (this.#owesReply || index > this.#reportedIndex)
      core.send(this.leaderId, { type: 'stored', serial, index });
    this.#owesReply = false;
    this.#reportedIndex = index;
    if (this.#transfer && this.#owesPieceRequest && !core.journal.hasUnwrittenPiece) {
      const { snapshot, nextNumber } = this.#transfer;
      core.send(this.leaderId, { type: 'piece-wanted', serial, snapshotId: snapshot.id, number: nextNumber });
      this.#owesPieceRequest = false;
    }
  }

  /** What is compacted was committed, so every leader of this epoch has the same. */
  #holds(index: number, term: number): boolean {
    const { log, state } = this.#core;
    return state.isFilled && (index < log.baseIndex || log.termAt(index) === term);
  }

  #verifyTo(index: number): void {
    this.#verifiedIndex = Math.max(this.#verifiedIndex, index);
    if (this.#transfer && this.#transfer.snapshot.index <= index) this.#transfer = undefined;
  }

  #reportMismatch(previousIndex: number): void {
    const { log, state } = this.#core;
    const retryIndex = (previousIndex > log.lastIndex ? log.lastIndex : state.commitIndex) + 1;
    this.#core.send(this.leaderId, {
      type: 'mismatch',
      serial: this.#serial,
      previousIndex,
      retryIndex: state.isFilled ? retryIndex : undefined,
    });
  }

  #install(snapshot: Snapshot, { restoration }: Transfer): void {
    const core = this.#core;
    restoration.finish(snapshot);
    core.snapshot = snapshot;
    core.log = new EntryLog(snapshot);
    core.journal.truncateFrom(1);
    core.journal.add({ type: 'snapshot', snapshot });
    core.changeState({ isFilled: true, commitIndex: snapshot.index });
    this.#verifyTo(snapshot.index);
    const size = formatSize(snapshot.sizeBytes);
    core.note(
      `Installed a snapshot of ${size}, up to entry ${snapshot.index}, from ${core.nameOf(this.leaderId)}.`,
    );
  }
}
