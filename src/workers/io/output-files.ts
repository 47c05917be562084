// Writes several files of a result, one after another, into a task's one file of lines. So a task holds one descriptor,
// and is stored, kept and fetched like any other, however many files it makes.

import { KIB, MIB } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import type { FileWriter } from '../files.ts';
import { COMPRESSORS, type Compress } from '../formats/compress.ts';
import { ByteWriter } from '../formats/lines.ts';
import type { OutputCompression, OutputFile, TaskResult } from '../task.ts';

/** A gzip member or a zstd frame ends after exactly this much, so its bytes do not depend on how they were given. */
export const MEMBER_BYTES = 4 * MIB;
/** Less than this is gathered before it is written, so that small files do not cost a system call each. */
const BATCH_BYTES = 64 * KIB;

export class OutputFiles {
  readonly #file: FileWriter;
  readonly #compress: Compress | undefined;
  readonly #member = new ByteWriter();
  readonly #batch = new ByteWriter();
  readonly #files: OutputFile[] = [];
  #current: OutputFile | undefined;
  /** Even a file with no bytes gets a member, because an empty file is not a valid compressed file. */
  #needsMember = false;

  /** Each task's stretch of a compressed file is valid by itself, and so are several stretches joined. */
  constructor(attempt: Attempt, compression?: OutputCompression) {
    this.#file = attempt.createFile('lines');
    this.#compress = compression && COMPRESSORS[compression]();
  }

  /** Ends the current file, and starts another. A file that gets no bytes is still made. */
  start(name: string): void {
    this.resume(name);
    this.#needsMember = true;
  }

  /** Goes on with a file that an earlier task has started. */
  resume(name: string): void {
    this.endMember();
    this.#current = [name, 0];
    this.#files.push(this.#current);
  }

  /** Adds to the current file. The caller may reuse `bytes` afterwards. */
  write(bytes: Uint8Array): void {
    if (this.#compress === undefined) return this.#store(bytes);
    for (let at = 0; at < bytes.length;) {
      if (this.#member.length === MEMBER_BYTES) this.endMember();
      const end = Math.min(bytes.length, at + MEMBER_BYTES - this.#member.length);
      this.#member.add(bytes, at, end);
      at = end;
    }
  }

  close(): Required<Pick<TaskResult, 'lines' | 'files'>> {
    this.endMember();
    this.#file.write(this.#batch.take());
    this.#file.close();
    return { lines: { path: this.#file.path, start: 0, end: this.#file.sizeBytes }, files: this.#files };
  }

  /** Compresses what the current file has been given since its last member. */
  endMember(): void {
    if (this.#compress !== undefined && (this.#needsMember || this.#member.length > 0))
      this.#store(this.#compress(this.#member.take(), true));
    this.#needsMember = false;
  }

  #store(bytes: Uint8Array): void {
    (this.#current as OutputFile)[1] += bytes.length;
    if (this.#batch.length + bytes.length >= BATCH_BYTES) this.#file.write(this.#batch.take());
    if (bytes.length >= BATCH_BYTES) this.#file.write(bytes);
    else this.#batch.add(bytes);
  }
}
