// The state that all of Raft's roles share. `Core` keeps its parts in step and collects a step's output, `EntryLog`
// is the Raft log in memory, and `WriteBuffer` tracks what has yet to reach the disk.

import assert from 'node:assert';
import type { Log } from '../base/index.ts';
import type { Applier } from './applier.ts';
import type { Body, Entry, Lineage, Snapshot } from './messages.ts';
import type {
  Change,
  Effects,
  Envelope,
  HardState,
  PieceEnvelope,
  Stored,
  CallResult,
  Write,
} from './protocol.ts';
import type { Settings } from './settings.ts';
import type { RaftPeer } from './types.ts';

export interface ConsensusOptions {
  selfId: string;
  stored: Stored;
  /** It must already be restored from the stored snapshot, if there is one. */
  applier: Applier;
  settings: Settings;
  /** Returns a number from 0 up to 1. */
  random(): number;
  nameOf(id: string): string;
}

/** Limits the messages that wait for a stuck disk. Dropping the oldest is safe, because any message may be lost. */
const MAX_HELD_MESSAGES = 256;

export class Core {
  readonly selfId: string;
  readonly settings: Settings;
  readonly applier: Applier;
  readonly writeBuffer: WriteBuffer;
  readonly state: HardState;
  readonly random: () => number;
  readonly nameOf: (id: string) => string;
  log: EntryLog;
  snapshot: Snapshot | undefined;
  peers = new Map<string, RaftPeer>();
  /**
   * The time for which this node has run. It stands still while the process is stalled, so that no peer is timed out
   * for that.
   */
  clockMs = 0;
  #messages: Envelope[] = [];
  #pieces: PieceEnvelope[] = [];
  #outcomes: Effects['outcomes'] = [];
  #logLines: Effects['logLines'] = [];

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
    this.writeBuffer = new WriteBuffer(this.log.lastIndex, this.state.commitIndex);
  }

  get voters(): string[] {
    return this.state.isFilled ? this.log.configuration.voters : [];
  }

  get otherVoters(): string[] {
    return this.voters.filter((id) => id !== this.selfId);
  }

  /** A node that is not in the list of peers yet counts as live and willing to lead. */
  peer(id: string): RaftPeer {
    return this.peers.get(id) ?? { id, rank: 0, isLive: true, mayVote: true, mayLead: true };
  }

  hasMajority(isCounted: (id: string) => boolean, voters = this.voters): boolean {
    return voters.filter(isCounted).length * 2 > voters.length;
  }

  /** Messages are held back until the change is on disk. The commit index needs no such wait, so it uses `commitTo`. */
  changeState(change: Partial<HardState>): void {
    Object.assign(this.state, change);
    this.writeBuffer.noteStateChange();
  }

  append(entry: Entry): number {
    this.log.append(entry);
    this.writeBuffer.addEntry(this.log.lastIndex, entry);
    return this.log.lastIndex;
  }

  truncateFrom(index: number): void {
    assert(index > this.state.commitIndex, 'A committed entry would be overwritten.');
    this.log.truncateFrom(index);
    this.writeBuffer.truncateFrom(index);
  }

  commitTo(index: number): void {
    this.state.commitIndex = Math.max(this.state.commitIndex, index);
  }

  send(to: string, body: Body): void {
    if (!this.writeBuffer.isStateDurable && this.#messages.length >= MAX_HELD_MESSAGES)
      this.#messages.shift();
    this.#messages.push({ to, message: { ...this.#head(), body } });
  }

  sendPiece(to: string, body: PieceEnvelope['message']['body']): void {
    this.#pieces.push({ to, message: { ...this.#head(), body } });
  }

  settle(callId: number, callResult: CallResult): void {
    this.#outcomes.push({ callId, ...callResult });
  }

  logLine(text: string, level: keyof Log = 'info'): void {
    this.#logLines.push({ level, text });
  }

  takeOutput(): Omit<Effects, 'write' | 'wakeAfterMs'> {
    // A term or a vote that a crash could undo must not be seen by anybody.
    const maySend = this.writeBuffer.isStateDurable;
    return {
      messages: maySend ? this.#messages.splice(0) : [],
      pieces: maySend ? this.#pieces.splice(0) : [],
      outcomes: this.#outcomes.splice(0),
      logLines: this.#logLines.splice(0),
    };
  }

  #head(): { lineage: Lineage; term: number } {
    const { lineage, term } = this.state;
    assert(lineage, 'A replica outside any group has nobody to write to.');
    return { lineage, term };
  }
}

/** An allowance for an entry's other fields as JSON, and for its objects in memory. */
const ENTRY_OVERHEAD_BYTES = 128;

/** Who votes, and in which epoch, from an index on. */
export interface Configuration {
  index: number;
  voters: string[];
  epoch: number;
}

const NO_CONFIGURATION: Configuration = { index: 0, voters: [], epoch: 0 };

function sizeOf(entry: Entry): number {
  const text = entry.kind === 'command' ? entry.json + (entry.requestId ?? '') : '';
  return ENTRY_OVERHEAD_BYTES + Buffer.byteLength(text);
}

/** The entries since the last compaction, in memory, and the voters and epoch that they imply. */
export class EntryLog {
  /** The last entry that compaction has dropped. */
  #base: { index: number; term: number; endBytes: number };
  /** `endBytes` is a running total, so that any range's size is a subtraction. */
  #slots: { entry: Entry; endBytes: number }[] = [];
  #configurations: Configuration[];

  constructor(snapshot?: Snapshot) {
    const { index, voters, epoch } = snapshot ?? NO_CONFIGURATION;
    this.#base = { index, term: snapshot?.term ?? 0, endBytes: 0 };
    this.#configurations = [{ index, voters, epoch }];
  }

  get baseIndex(): number {
    return this.#base.index;
  }

  get lastIndex(): number {
    return this.#base.index + this.#slots.length;
  }

  get lastTerm(): number {
    return this.#slots.at(-1)?.entry.term ?? this.#base.term;
  }

  /** A configuration counts from when it is appended, committed or not. */
  get configuration(): Configuration {
    return this.configurationAt(this.lastIndex);
  }

  configurationAt(index: number): Configuration {
    return this.#configurations.findLast((each) => each.index <= index) ?? NO_CONFIGURATION;
  }

  termAt(index: number): number | undefined {
    return index === this.#base.index ? this.#base.term : this.#slotAt(index)?.entry.term;
  }

  /** Entries from `firstIndex` to `lastIndex` at most, that fit in `maxBytes`. The first always fits. */
  slice(firstIndex: number, lastIndex: number, maxBytes: number): Entry[] {
    const entries: Entry[] = [];
    for (let index = firstIndex; index <= lastIndex; index++) {
      const slot = this.#slotAt(index);
      assert(slot, 'An entry that is not in the log was asked for.');
      if (entries.length > 0 && this.bytesBetween(firstIndex - 1, index) > maxBytes) break;
      entries.push(slot.entry);
    }
    return entries;
  }

  /** The size of the entries after `afterIndex`, up to and including `lastIndex`. */
  bytesBetween(afterIndex: number, lastIndex: number): number {
    return this.#endBytesAt(lastIndex) - this.#endBytesAt(afterIndex);
  }

  append(entry: Entry): void {
    this.#slots.push({ entry, endBytes: this.#endBytesAt(this.lastIndex) + sizeOf(entry) });
    if (entry.kind !== 'voters' && entry.kind !== 'epoch') return;
    const epoch = entry.kind === 'epoch' ? entry.epoch : this.configuration.epoch;
    this.#configurations.push({ index: this.lastIndex, voters: entry.voters, epoch });
  }

  truncateFrom(index: number): void {
    this.#slots.length = index - this.#base.index - 1;
    this.#configurations = this.#configurations.filter((each) => each.index < index);
  }

  /** Forgets the entries up to `index`, except for the last `retainedBytes` of them. */
  compact(index: number, retainedBytes: number): void {
    let baseIndex = index;
    while (baseIndex > this.baseIndex && this.bytesBetween(baseIndex - 1, index) <= retainedBytes)
      baseIndex--;
    const slot = this.#slotAt(baseIndex);
    if (!slot) return;
    const oldest = this.configurationAt(baseIndex);
    this.#configurations = this.#configurations.filter((each) => each.index >= oldest.index);
    this.#slots = this.#slots.slice(baseIndex - this.baseIndex);
    this.#base = { index: baseIndex, term: slot.entry.term, endBytes: slot.endBytes };
  }

  #slotAt(index: number): { entry: Entry; endBytes: number } | undefined {
    return this.#slots[index - this.#base.index - 1];
  }

  #endBytesAt(index: number): number {
    return (this.#slotAt(index) ?? this.#base).endBytes;
  }
}

/** Gathers changes into one write at a time, and knows which of them are on disk. */
export class WriteBuffer {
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
