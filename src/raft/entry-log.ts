// The entries since the last compaction, in memory, and the voters and epoch that they imply.

import assert from 'node:assert';
import type { Entry, Snapshot } from './messages.ts';

/** Covers an entry's other fields as JSON, and its objects in memory. */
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

export class EntryLog {
  /** The last entry that is no longer held. */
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
