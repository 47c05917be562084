// `--sort-values-by`: orders each key's values just before a program reads them. The runs stay as they are, so kept work
// and a PREFIX suit any order. The kernel does the sorting, within the task's memory, however many values a key has.

import { rmSync } from 'node:fs';
import type { Attempt } from '../attempt.ts';
import { ByteWriter, LF } from '../formats/lines.ts';
import type { Sink } from '../io/sinks.ts';
import type { Kernel } from '../kernel/kernel.ts';
import { CHUNK_BYTES } from '../limits.ts';
import { openMerge, type Merge } from '../shuffle/merge.ts';
import { TableSink, UnsortedRunSink } from '../shuffle/run-file.ts';
import { findSeparator } from '../shuffle/sort-keys.ts';
import type { Run, TaskSettings } from '../task.ts';
import { LineKeys } from './line-keys.ts';
import { checkKeyedLength } from './result-order.ts';

const KEY_NUMBER_BYTES = 5;
const [LOWER_A, UPPER_A] = [0x61, 0x41];

/** A sort key must not hold the job's separator, so each of its bytes is written as two of 16 letters that lack it. */
function addLetters(out: ByteWriter, { buffer: bytes, length }: ByteWriter, separator: Buffer): void {
  const letter = (separator[0] as number) >= LOWER_A ? UPPER_A : LOWER_A;
  out.reserve(2 * length);
  const { buffer } = out;
  for (let at = 0, to = out.length; at < length; at++) {
    buffer[to++] = letter + ((bytes[at] as number) >> 4);
    buffer[to++] = letter + ((bytes[at] as number) & 15);
  }
  out.length += 2 * length;
}

function isSame(known: ByteWriter, bytes: Buffer, start: number, end: number): boolean {
  if (known.length !== end - start) return false;
  for (let at = start; at < end; at++) if (bytes[at] !== known.buffer[at - start]) return false;
  return true;
}

/** Puts a new key before each line: the number of its own key in the merge, and then the sort key of its value. */
function addKeys(merge: Merge, keys: LineKeys, separator: Buffer, sink: Sink): void {
  const [out, sortKey, currentKey] = [new ByteWriter(), new ByteWriter(), new ByteWriter()];
  let keyNumber = 0;
  for (const lines of merge.lines()) {
    for (let at = 0; at < lines.length;) {
      const end = lines.indexOf(LF, at);
      const found = findSeparator(lines, at, end, separator);
      const keyEnd = found < 0 ? end : found;
      if (keyNumber === 0 || !isSame(currentKey, lines, at, keyEnd)) {
        currentKey.length = 0;
        currentKey.add(lines, at, keyEnd);
        sortKey.buffer.writeUIntBE(++keyNumber, 0, KEY_NUMBER_BYTES);
      }
      sortKey.length = KEY_NUMBER_BYTES;
      keys.write(sortKey, lines, Math.min(keyEnd + separator.length, end), end);
      const outStart = out.length;
      addLetters(out, sortKey, separator);
      out.add(separator);
      out.add(lines, at, end + 1);
      checkKeyedLength(out.length - outStart);
      if (out.length >= CHUNK_BYTES) sink.addLines(out.take());
      at = end + 1;
    }
  }
  if (out.length > 0) sink.addLines(out.take());
}

function removeKeys(merge: Merge, separator: Buffer, sink: Sink): void {
  for (const lines of merge.lines()) {
    let length = 0;
    for (let at = 0; at < lines.length;) {
      const start = lines.indexOf(separator[0] as number, at) + separator.length;
      at = lines.indexOf(LF, start) + 1;
      lines.copyWithin(length, start, at);
      length += at - start;
    }
    sink.addLines(lines.subarray(0, length));
  }
}

/** Reads a merge to its end, and returns one of the same lines in their new order. Open any RunFile after this. */
export function orderValues(
  merge: Merge,
  { valueOrder: ordering, memoryBytes }: TaskSettings,
  kernel: Kernel,
  attempt: Attempt,
): { merge: Merge; valueFields?: boolean[] } {
  if (ordering === undefined) return { merge };
  const keys = new LineKeys(ordering);
  const mergeOf = (slices: Run[] = []): Merge =>
    openMerge(kernel, attempt, { slices, range: {} }, memoryBytes, () => attempt.noteActivity());
  const separator = Buffer.from(ordering.separator);
  const table = new TableSink(kernel, attempt, 'values-by-field', 0);
  addKeys(merge, keys, separator, table);
  const { runs = [] } = table.close();
  const sorted = mergeOf(runs);
  const ordered = new UnsortedRunSink(kernel, attempt, 'values-in-order');
  removeKeys(sorted, separator, ordered);
  if (runs[0]) rmSync(runs[0].path);
  return { merge: mergeOf(ordered.close().runs), valueFields: keys.found };
}
