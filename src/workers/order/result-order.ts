// The task code of `--order-by` and `--limit`. A stage of its own orders the result: its maple puts a sort key and a
// TAB before each line, the shuffle sorts by that and keeps ties in order, and its juice takes the key off again.

import { MIB, formatSize } from '../../base/index.ts';
import { ByteWriter, LF, type Chunks } from '../formats/lines.ts';
import type { Sink } from '../io/sinks.ts';
import { CHUNK_BYTES, MAX_LINE_BYTES } from '../limits.ts';
import { TaskError, type LineLimit, type Ordering, type TaskResult } from '../task.ts';
import { LineKeys } from './line-keys.ts';
import { describeMissingField } from './notation.ts';

const [TAB, ZERO, ONE, OPEN_BRACE] = [0x09, 0x30, 0x31, 0x7b];
/** Every sort key starts with this, so that the empty key is left for the notes of which fields were found. */
const KEY_START = 0x6b;

const MAX_EXCERPT_BYTES = 200;

/** A field that no line has is a slip, but no one task can tell. So each notes what it has found, for the first juice. */
function noteOf({ found }: LineKeys): Buffer {
  return Buffer.from(`\t${found.map(Number).join('')}\n`);
}

export function checkKeyedLength(bytes: number): void {
  if (bytes <= MAX_LINE_BYTES) return;
  throw new TaskError(
    'stop',
    `A line and the fields that it is ordered by are longer than ${formatSize(MAX_LINE_BYTES)} together. Order by shorter fields.`,
  );
}

export async function addSortKeys(ordering: Ordering, chunks: Chunks, sink: Sink): Promise<void> {
  const keys = new LineKeys(ordering);
  const out = new ByteWriter();
  for await (const lines of chunks) {
    for (let at = 0; at < lines.length;) {
      const end = lines.indexOf(LF, at);
      const outStart = out.length;
      out.addByte(KEY_START);
      keys.write(out, lines, at, end);
      out.addByte(TAB);
      out.add(lines, at, end + 1);
      checkKeyedLength(out.length - outStart);
      if (out.length >= CHUNK_BYTES) sink.addLines(out.take());
      at = end + 1;
    }
  }
  if (out.length > 0) sink.addLines(out.take());
  if (ordering.fields.length > 0) sink.addLines(noteOf(keys));
}

/** It rewrites each chunk in place. */
export function* removeSortKeys(ordering: Ordering, chunks: Iterable<Buffer>): Generator<Buffer> {
  let missing: Set<number> | undefined;
  const checkFields = (line?: string): void => {
    const [index = -1] = missing ?? [];
    const field = ordering.fields[index]?.field;
    if (field !== undefined)
      throw new TaskError('stop', describeMissingField('--order-by', field, ordering.separator, line));
    missing = undefined;
  };
  for (const lines of chunks) {
    let length = 0;
    for (let at = 0; at < lines.length;) {
      const start = lines.indexOf(TAB, at) + 1;
      const end = lines.indexOf(LF, start) + 1;
      if (start === at + 1) {
        missing ??= new Set(ordering.fields.keys());
        for (const index of missing) if (lines[start + index] === ONE) missing.delete(index);
      } else {
        if (missing) checkFields(lines.toString('utf8', start, Math.min(end - 1, start + MAX_EXCERPT_BYTES)));
        lines.copyWithin(length, start, end);
        length += end - start;
      }
      at = end;
    }
    if (length > 0) yield lines.subarray(0, length);
  }
  checkFields();
}

class FirstLinesSink implements Sink {
  readonly #sink: Sink;
  #linesLeft: number;

  constructor(sink: Sink, count: number) {
    this.#sink = sink;
    this.#linesLeft = count;
  }

  addLines(lines: Uint8Array): void {
    let end = 0;
    for (; end < lines.length && this.#linesLeft > 0; this.#linesLeft--) end = lines.indexOf(LF, end) + 1;
    if (end > 0) this.#sink.addLines(lines.subarray(0, end));
  }

  close(): TaskResult {
    return this.#sink.close();
  }
}

/** Lines that cannot be dropped yet are passed on when they take more memory than this. */
const MAX_HELD_BYTES = 8 * MIB;
const HELD_BYTES_PER_LINE = 100;
const MIN_SPARE_LINES = 1000;

/** Both are strings of one character a byte. */
interface HeldLine {
  key: string;
  line: string;
}

/** Up to this many digits, a double holds a whole number exactly. */
const MAX_EXACT_DIGITS = 15;

/** The field of a line if that is plainly a count, and otherwise NaN. `position` counts from 1. */
function countIn(lines: Buffer, at: number, position: number, separator: number): number {
  for (let passed = 1; passed < position; at++) {
    if (lines[at] === LF) return NaN;
    if (lines[at] === separator) passed++;
  }
  const start = at;
  let count = 0;
  for (
    let digit = (lines[at] as number) - ZERO;
    digit >= 0 && digit <= 9;
    digit = (lines[++at] as number) - ZERO
  )
    count = 10 * count + digit;
  const isWholeField = lines[at] === LF || lines[at] === separator;
  return isWholeField && at > start && at - start <= MAX_EXACT_DIGITS ? count : NaN;
}

/**
 * Drops lines that cannot be among the first `count` once they are ordered, so that a list of the top few sorts next to
 * nothing. It may pass on more than those, and it keeps the order of lines that tie.
 */
class TopLinesSink implements Sink {
  readonly #sink: Sink;
  readonly #count: number;
  readonly #keys: LineKeys;
  readonly #key = new ByteWriter();
  #held: HeldLine[] = [];
  #heldBytes = 0;
  /** At least `count` lines have this key or a lower one. */
  #bound: Buffer | undefined;
  /** Most lists go by a count. It tells most lines from the bound at a fifth of the cost of their sort keys. */
  readonly #countField: { position: number; separator: number; sign: number } | undefined;
  #boundCount = NaN;

  constructor(sink: Sink, count: number, ordering: Ordering) {
    this.#sink = sink;
    this.#count = count;
    this.#keys = new LineKeys(ordering);
    const [first] = ordering.fields;
    const separator = /^[^\d\P{ASCII}]$/u.exec(ordering.separator || '\t')?.[0].charCodeAt(0);
    const position = first?.column ?? first?.field;
    if (first?.isNumeric && typeof position === 'number' && separator !== undefined)
      this.#countField = { position, separator, sign: first.isReversed ? -1 : 1 };
  }

  /** It is negated if the order is descending. */
  #countOf(lines: Buffer, at: number): number {
    const field = this.#countField;
    if (field === undefined || lines[at] === OPEN_BRACE) return NaN;
    return field.sign * countIn(lines, at, field.position, field.separator);
  }

  addLines(chunk: Uint8Array): void {
    const lines = Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
    const keys = this.#keys;
    const key = this.#key;
    for (let at = 0, end = 0; at < lines.length; at = ++end) {
      while (lines[end] !== LF) end++;
      const { foundCount } = keys;
      if (this.#countOf(lines, at) > this.#boundCount && foundCount === keys.found.length) continue;
      key.length = 0;
      keys.write(key, lines, at, end);
      if (keys.foundCount > foundCount) {
        // The first line that has a field always stays, or else the field could seem to be missing from all.
        this.#passOn();
        this.#sink.addLines(lines.subarray(at, end + 1));
      } else if (this.#isBelowBound()) {
        this.#hold(key.buffer.toString('latin1', 0, key.length), lines.toString('latin1', at, end + 1));
      }
    }
  }

  close(): TaskResult {
    this.#passOn();
    return this.#sink.close();
  }

  #isBelowBound(): boolean {
    const bound = this.#bound;
    if (bound === undefined) return true;
    const { buffer, length } = this.#key;
    // No key is the start of another, so two that differ do so within both.
    for (let at = 0; at < length; at++)
      if (buffer[at] !== bound[at]) return (buffer[at] as number) < (bound[at] as number);
    return false;
  }

  #hold(key: string, line: string): void {
    this.#held.push({ key, line });
    this.#heldBytes += key.length + line.length + HELD_BYTES_PER_LINE;
    if (this.#heldBytes > MAX_HELD_BYTES) this.#passOn();
    else if (this.#held.length > 2 * this.#count + MIN_SPARE_LINES) this.#trim();
  }

  #trim(): void {
    if (this.#held.length <= this.#count) return;
    this.#held.sort((a, b) => (a.key < b.key ? -1 : Number(a.key > b.key)));
    for (const { key, line } of this.#held.splice(this.#count))
      this.#heldBytes -= key.length + line.length + HELD_BYTES_PER_LINE;
    const { key, line } = this.#held.at(-1) ?? { key: '\0', line: '\n' };
    this.#bound = Buffer.from(key, 'latin1');
    this.#boundCount = this.#countOf(Buffer.from(line, 'latin1'), 0);
  }

  #passOn(): void {
    this.#trim();
    if (this.#held.length > 0)
      this.#sink.addLines(Buffer.from(this.#held.map(({ line }) => line).join(''), 'latin1'));
    this.#held = [];
    this.#heldBytes = 0;
  }
}

/** Above this, the lines that a task would have to hold do not fit, so it could drop none. */
const MAX_TOP_LINES = MAX_HELD_BYTES / HELD_BYTES_PER_LINE;

export function limiting(sink: Sink, limit: LineLimit | undefined): Sink {
  if (limit === undefined) return sink;
  const { count, ordering } = limit;
  if (ordering === undefined) return new FirstLinesSink(sink, count);
  return count > MAX_TOP_LINES ? sink : new TopLinesSink(sink, count, ordering);
}
