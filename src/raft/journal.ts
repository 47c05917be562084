// Gathers changes into one write at a time, and knows which of them are on disk.

import type { Entry } from './messages.ts';
import type { Change, HardState, Write } from './protocol.ts';

export class Journal {
  /** The log is fsynced up to here. */
  durableIndex: number;
  #changes: Change[] = [];
  #isStateChanged = false;
  #inFlight: { lastIndex: number; hasState: boolean; hasPiece: boolean; hasSnapshot: boolean } | undefined;
  #savedCommitIndex: number;

  constructor(lastIndex: number, commitIndex: number) {
    this.durableIndex = lastIndex;
    this.#savedCommitIndex = commitIndex;
  }

  /** Whether the epoch, term and vote that are in memory would survive a crash. */
  get isStateDurable(): boolean {
    return !this.#isStateChanged && !this.#inFlight?.hasState;
  }

  get hasUnwrittenPiece(): boolean {
    return this.#inFlight?.hasPiece === true || this.#changes.some(({ type }) => type === 'piece');
  }

  get hasUnwrittenSnapshot(): boolean {
    return this.#inFlight?.hasSnapshot === true || this.#changes.some(({ type }) => type === 'snapshot');
  }

  get savedCommitIndex(): number {
    return this.#savedCommitIndex;
  }

  noteStateChange(): void {
    this.#isStateChanged = true;
  }

  add(change: Change): void {
    this.#changes.push(change);
  }

  addEntry(index: number, entry: Entry): void {
    const last = this.#changes.at(-1);
    if (last?.type === 'entries' && last.firstIndex + last.entries.length === index) last.entries.push(entry);
    else this.add({ type: 'entries', firstIndex: index, entries: [entry] });
  }

  truncateFrom(index: number): void {
    this.add({ type: 'entries', firstIndex: index, entries: [] });
    this.durableIndex = Math.min(this.durableIndex, index - 1);
    // The write under way holds the entries that were just dropped, not those that will replace them.
    if (this.#inFlight) this.#inFlight.lastIndex = Math.min(this.#inFlight.lastIndex, index - 1);
  }

  /** The next write, if there is a reason for one and none is under way. */
  takeWrite(state: HardState, lastIndex: number, isCommitDue: boolean): Write | undefined {
    if (this.#inFlight || !(this.#isStateChanged || this.#changes.length > 0 || isCommitDue))
      return undefined;
    this.#inFlight = {
      lastIndex,
      hasState: this.#isStateChanged,
      hasPiece: this.hasUnwrittenPiece,
      hasSnapshot: this.hasUnwrittenSnapshot,
    };
    this.#isStateChanged = false;
    this.#savedCommitIndex = state.commitIndex;
    return { state: { ...state }, changes: this.#changes.splice(0) };
  }

  finishWrite(): void {
    this.durableIndex = this.#inFlight?.lastIndex ?? this.durableIndex;
    this.#inFlight = undefined;
  }
}
