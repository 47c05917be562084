// Writes a task's lines as one file of a result that is a folder.

import { gzipSync } from 'node:zlib';
import { MIB } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { ByteWriter } from '../pairs/byte-writer.ts';
import type { LinesOutput, PartFormat, TaskResult, TaskSettings } from '../task.ts';
import { LineFileSink, type Sink } from './sinks.ts';

/** A gzip file may be several members, and each reader joins them. That lets a task compress as it goes. */
const GZIP_MEMBER_BYTES = 4 * MIB;

class PartSink implements Sink {
  readonly #file: LineFileSink;
  readonly #format: PartFormat;
  readonly #name: string;
  readonly #uncompressed: ByteWriter | undefined;
  #isEmpty = true;

  constructor(file: LineFileSink, format: PartFormat, number: number) {
    this.#file = file;
    this.#format = format;
    this.#name = `part-${String(number).padStart(5, '0')}${format.compression ? '.gz' : ''}`;
    this.#uncompressed = format.compression && new ByteWriter();
  }

  addLines(lines: Uint8Array): void {
    this.#isEmpty &&= lines.length === 0;
    const pending = this.#uncompressed;
    if (pending === undefined) return this.#file.addLines(lines);
    if (pending.length >= GZIP_MEMBER_BYTES) this.#file.addLines(gzipSync(pending.take()));
    pending.add(lines);
  }

  close(): TaskResult {
    if (this.#isEmpty && this.#format.skipsEmpty) return this.#file.close();
    if (this.#uncompressed) this.#file.addLines(gzipSync(this.#uncompressed.take()));
    return { ...this.#file.close(), part: this.#name };
  }
}

export function openLineSink(
  { part }: LinesOutput,
  { taskNumber = 0 }: TaskSettings,
  attempt: Attempt,
): Sink {
  const file = new LineFileSink(attempt);
  return part === undefined ? file : new PartSink(file, part, taskNumber);
}
