// Recuts the lines of a job that has a Pairing, on their way to and from its programs. To recut a line is to split it
// into key and value where the pairing says, and to join the two again with another separator.

import { formatSize } from '../../base/index.ts';
import { ByteWriter, LF, type Chunks } from '../formats/lines.ts';
import type { Sink } from '../io/sinks.ts';
import { CHUNK_BYTES, MAX_LINE_BYTES } from '../limits.ts';
import { TaskError, type Pairing, type Recut, type TaskResult } from '../task.ts';
import { SortKeyWriter, findSeparator, isUsualCut, needsSortKeys } from './sort-keys.ts';

const TAB = 9;

function hasTabInEachLine(lines: Uint8Array): boolean {
  for (let at = 0; at < lines.length; at++) {
    while (lines[at] !== TAB) if (lines[at++] === LF) return false;
    while (lines[at] !== LF) at++;
  }
  return true;
}

class Recutter {
  readonly #recut: Recut;
  readonly #separator: Buffer;
  readonly #joint: Buffer;
  readonly #sortKeys: SortKeyWriter | undefined;
  readonly #out = new ByteWriter();

  constructor(recut: Recut, sortKeys?: SortKeyWriter) {
    this.#recut = recut;
    this.#separator = Buffer.from(recut.separator);
    this.#joint = Buffer.from(recut.joint);
    this.#sortKeys = sortKeys;
  }

  /** Each chunk is valid until the next is asked for. */
  *recut(chunk: Uint8Array): Generator<Buffer> {
    const lines = Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
    if (this.#sortKeys === undefined && isUsualCut(this.#recut) && hasTabInEachLine(lines)) {
      yield lines;
      return;
    }
    for (let at = 0; at < lines.length;) {
      while (at < lines.length && this.#out.length < CHUNK_BYTES) at = this.#writeLine(lines, at);
      yield this.#out.take();
    }
  }

  /** Rewrites the line at `start` into the output, and returns where the next line starts. */
  #writeLine(lines: Buffer, start: number): number {
    const out = this.#out;
    const outStart = out.length;
    let end = start;
    while (lines[end] !== LF) end++;
    let keyEnd = 0;
    let value = start;
    for (let field = 0; field < this.#recut.keyFields && keyEnd >= 0; field++) {
      keyEnd = findSeparator(lines, value, end, this.#separator);
      value = keyEnd + this.#separator.length;
    }
    if (keyEnd < 0) keyEnd = value = end;
    if (this.#sortKeys !== undefined) {
      this.#sortKeys.write(out, lines, start, keyEnd);
      out.addByte(TAB);
    }
    const { keeps } = this.#recut;
    if (keeps !== 'value') out.add(lines, start, keyEnd);
    out.add(this.#joint);
    out.add(lines, keeps === 'key' ? end : value, end + 1);
    if (out.length - outStart <= MAX_LINE_BYTES) return end + 1;
    throw new TaskError(
      'stop',
      `A line and the fields that it is sorted by are longer than ${formatSize(MAX_LINE_BYTES)} together. Use a shorter key.`,
    );
  }
}

class RecutSink implements Sink {
  readonly #sink: Sink;
  readonly #recutter: Recutter;

  constructor(sink: Sink, recutter: Recutter) {
    this.#sink = sink;
    this.#recutter = recutter;
  }

  addLines(lines: Uint8Array): void {
    for (const chunk of this.#recutter.recut(lines)) this.#sink.addLines(chunk);
  }

  close(): TaskResult {
    return this.#sink.close();
  }
}

/** Wraps a sink so that its lines are recut first. This is for lines that go to the job's result. */
export function withRecut(sink: Sink, recut: Recut | undefined): Sink {
  return recut === undefined ? sink : new RecutSink(sink, new Recutter(recut));
}

/** Wraps a sink whose lines will be sorted. They are recut, and get a sort key in front if the pairing needs one. */
export function withSortKeys(
  sink: Sink,
  pairing: Pairing | undefined,
  role: 'maple' | 'combine',
  partitions: number,
): Sink {
  const recut = pairing?.[role];
  if (recut === undefined || !needsSortKeys(pairing)) return withRecut(sink, recut);
  return new RecutSink(sink, new Recutter(recut, new SortKeyWriter(pairing, partitions)));
}

/** Removes the sort key from the front of each line. It rewrites each chunk in place. */
export function* withoutSortKeys(chunks: Iterable<Buffer>): Generator<Buffer> {
  for (const lines of chunks) {
    let length = 0;
    for (let at = 0; at < lines.length;) {
      while (lines[at++] !== TAB);
      let byte: number;
      do {
        byte = lines[at++] as number;
        lines[length++] = byte;
      } while (byte !== LF);
    }
    yield lines.subarray(0, length);
  }
}

export async function* recutLines(chunks: Chunks, recut: Recut): AsyncGenerator<Buffer> {
  const recutter = new Recutter(recut);
  for await (const chunk of chunks) yield* recutter.recut(chunk);
}
