// Replaces the applied part of the Raft log with a snapshot. Each write takes one piece of it, so that neither the
// thread nor the disk is held for long.

import assert from 'node:assert';
import { formatSize } from '../base/index.ts';
import type { Core } from './core.ts';
import type { Snapshot } from './messages.ts';

/** The log may grow to this many times its limit while a follower still needs it. */
const MAX_POSTPONEMENT = 4;

export class Compaction {
  readonly #core: Core;
  #draft: { snapshot: Snapshot; pieces: Iterator<string, void> } | undefined;
  #isNeededByFollower = false;
  /** Each request waits for a snapshot that reaches its index. The oldest comes first. */
  readonly #requests: { callId: number; index: number }[] = [];

  constructor(core: Core) {
    this.#core = core;
  }

  get nextSnapshotId(): number {
    return (this.#core.snapshot?.id ?? 0) + 1;
  }

  /** Asks for a snapshot of the current epoch, however short the log is. */
  requestForFollower(): void {
    this.#isNeededByFollower = true;
  }

  /** The call is answered once a snapshot of all that is applied now is on disk. */
  request(callId: number): void {
    this.#requests.push({ callId, index: this.#core.applier.appliedIndex });
  }

  abandon(): void {
    this.#draft = undefined;
  }

  /**
   * Compaction is put off for a follower that is catching up, which would have to start again if its snapshot or
   * entries went.
   */
  advance(isFollowerCatchingUp: boolean): void {
    this.#answerRequests();
    if (!this.#draft && this.#isDue(isFollowerCatchingUp)) this.#start();
    const { writeBuffer } = this.#core;
    if (!this.#draft || writeBuffer.hasUnwrittenPiece) return;
    const { snapshot, pieces } = this.#draft;
    const { value: text, done } = pieces.next();
    if (done) return this.#finish(snapshot);
    writeBuffer.add({ type: 'piece', snapshotId: snapshot.id, number: snapshot.pieceCount++, text });
    snapshot.sizeBytes += Buffer.byteLength(text);
  }

  #answerRequests(): void {
    const core = this.#core;
    if (core.writeBuffer.hasUnwrittenSnapshot) return;
    while (this.#requests[0] && this.#requests[0].index <= (core.snapshot?.index ?? 0)) {
      core.settle(this.#requests[0].callId, { result: undefined });
      this.#requests.shift();
    }
  }

  #isDue(isFollowerCatchingUp: boolean): boolean {
    const { log, snapshot, settings, applier, state } = this.#core;
    const { epoch } = log.configurationAt(applier.appliedIndex);
    if (!state.isFilled || epoch !== state.lineage?.epoch) return false;
    if (this.#isNeededByFollower && snapshot?.epoch !== epoch) return true;
    if (this.#requests.some(({ index }) => index > (snapshot?.index ?? 0))) return true;
    // The limit grows with the state, so that at most two bytes of snapshot are written for each byte of log.
    const limitBytes = Math.max(settings.compactionBytes, (snapshot?.sizeBytes ?? 0) / 2);
    const appliedBytes = log.bytesBetween(snapshot?.index ?? 0, applier.appliedIndex);
    return appliedBytes > limitBytes * (isFollowerCatchingUp ? MAX_POSTPONEMENT : 1);
  }

  #start(): void {
    const { log, applier } = this.#core;
    const index = applier.appliedIndex;
    const term = log.termAt(index);
    assert(term !== undefined, 'The last applied entry is not in the log.');
    const { voters, epoch } = log.configurationAt(index);
    const snapshot = { id: this.nextSnapshotId, index, term, epoch, voters, pieceCount: 0, sizeBytes: 0 };
    this.#draft = { snapshot, pieces: applier.capture() };
    this.#isNeededByFollower = false;
  }

  #finish(snapshot: Snapshot): void {
    const core = this.#core;
    this.#draft = undefined;
    core.snapshot = snapshot;
    core.writeBuffer.add({ type: 'snapshot', snapshot });
    core.log.compact(snapshot.index, core.settings.retainedBytes);
    core.logLine(`Saved a snapshot of ${formatSize(snapshot.sizeBytes)}, up to entry ${snapshot.index}.`);
  }
}
