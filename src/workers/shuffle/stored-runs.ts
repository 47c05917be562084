// Reads a cluster's stored runs outside any task, for the client. The caller copies the parts that are needed into a
// sparse local file, each at its own offset, and the merge reads them there as a juice task's would.

import { MIB, type Fold } from '../../base/index.ts';
import { Attempt } from '../attempt.ts';
import { Kernel } from '../kernel/kernel.ts';
import type { KeyRange, Partition, RecordFormat, Run, RunSlice } from '../task.ts';
import { openMerge, type Merge } from './merge.ts';
import { cutRanges } from './ranges.ts';
import { MAX_INDEX_KEY_BYTES, readIndex } from './run-file.ts';
import { rangePartitionsOf } from './slices.ts';

/** This is enough for the widest merge. Only the pages that are used cost memory. */
const MEMORY_BYTES = 160 * MIB;

export interface KeySize {
  key: string;
  /** The total size of the key's lines. */
  sizeBytes: number;
}

/** The blocks that can hold the range's keys. The last one that starts below the range may reach into it. */
function sliceOf(run: Run, { from = '', to }: KeyRange, attempt: Attempt): RunSlice[] {
  const cutFrom = from.slice(0, MAX_INDEX_KEY_BYTES);
  let start = run.start;
  let end = run.start;
  for (const [firstKey, frameBytes] of readIndex(run, attempt)) {
    if (to !== undefined && firstKey >= to) break;
    if (firstKey < cutFrom) start = end;
    end += frameBytes;
  }
  return end > start ? [{ ...run, start, end }] : [];
}

function linesIn(text: Buffer): string[] {
  return text.toString('latin1', 0, text.length - 1).split('\n');
}

function* sizesOfGroups(merge: Merge): Generator<KeySize[]> {
  let last: KeySize | undefined;
  for (let batch = merge.nextGroups(); batch.text.length > 0; batch = merge.nextGroups()) {
    const finished: KeySize[] = [];
    for (const [at, line] of linesIn(batch.text).entries()) {
      const repeatCount = batch.repeatCounts[at]!;
      if (last && repeatCount > 0) {
        last.sizeBytes += repeatCount * (last.key.length + line.length + 1);
      } else if (line !== last?.key) {
        if (last) finished.push(last);
        last = { key: line, sizeBytes: 0 };
      }
    }
    yield finished;
  }
  if (last) yield [last];
}

/** It has one kernel, so only one of its merges can be read at a time. */
export class StoredRuns {
  readonly #kernel = new Kernel();
  readonly #attempt: Attempt;
  readonly #combinedBy: Fold | undefined;
  readonly #separator: string;

  /** A merge of very many runs writes its intermediate passes in `folder`. */
  constructor(folder: string, format: RecordFormat & { combinedBy?: Fold | undefined }, signal: AbortSignal) {
    this.#kernel.reset(format, MEMORY_BYTES);
    this.#attempt = new Attempt(folder, { heartbeat: () => undefined, log: () => undefined, signal });
    this.#combinedBy = format.combinedBy;
    this.#separator = Buffer.from(format.separator).toString('latin1');
  }

  /** Finds the slices that can hold the range's keys. Like `cut`, it needs the runs' indexes to have been copied. */
  select(runs: Run[], range: KeyRange): Partition {
    return { slices: runs.flatMap((run) => sliceOf(run, range, this.#attempt)), range };
  }

  cut(runs: Run[], count: number): Partition[] {
    return rangePartitionsOf(runs, cutRanges(runs, count, this.#attempt));
  }

  /** Gives the lines as a juice program would get them. The caller may keep each chunk. A chunk may be empty. */
  *lines({ slices, range }: Partition): Generator<Buffer> {
    const { from = '', to } = range;
    // The merge takes no bound longer than an index key, so with a longer one the lines are filtered here.
    const isTooLong = Math.max(from.length, to?.length ?? 0) > MAX_INDEX_KEY_BYTES;
    const isWanted = (key: string): boolean => key >= from && (to === undefined || key < to);
    const merge = this.#merge({ slices, range: isTooLong ? {} : range });
    for (const chunk of merge.lines()) {
      const kept = isTooLong && linesIn(chunk).filter((line) => isWanted(this.#keyOf(line)));
      yield kept ? Buffer.from([...kept, ''].join('\n'), 'latin1') : Buffer.from(chunk);
    }
  }

  /** Gives the keys and their sizes in order, some thousands at a time. */
  keys(partition: Partition): Generator<KeySize[]> {
    return sizesOfGroups(this.#merge(partition));
  }

  #merge(partition: Partition): Merge {
    const merge = openMerge(this.#kernel, this.#attempt, partition, MEMORY_BYTES, () => undefined);
    return this.#combinedBy === undefined ? merge : merge.foldBy(this.#combinedBy, 'combine');
  }

  #keyOf(line: string): string {
    const end = this.#separator === '' ? -1 : line.indexOf(this.#separator);
    return end === -1 ? line : line.slice(0, end);
  }
}
