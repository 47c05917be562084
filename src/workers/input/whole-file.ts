// Reads a file for `mapleFile`: decoded as any input is, but not cut into lines, and never refused for its kind.

import { causeOf } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { CHUNK_BYTES } from '../limits.ts';
import { TaskError } from '../task-error.ts';
import type { InputFile } from '../task.ts';
import { decode } from './decode.ts';
import { formatOf } from './formats.ts';

export class WholeFileReader {
  readonly #attempt: Attempt;
  readonly #buffer = Buffer.allocUnsafe(CHUNK_BYTES);

  constructor(attempt: Attempt) {
    this.#attempt = attempt;
  }

  /** A small file costs one read, which also tells its format. Each chunk is valid until the next is asked for. */
  async *chunksOf(listed: InputFile, encoding: string | undefined): AsyncGenerator<Buffer> {
    const { name, path, sizeBytes } = listed;
    const head = this.#read(listed, 0);
    const file: InputFile = { name, path, sizeBytes, ...formatOf(head, encoding) };
    for await (const chunk of decode(file, this.#stored(file, head), true)) {
      this.#attempt.pulse();
      if (chunk.length > 0) yield chunk;
    }
  }

  *#stored(file: InputFile, head: Buffer): Generator<Buffer> {
    yield head.subarray(file.textStart);
    for (let at = head.length; at < file.sizeBytes; at += CHUNK_BYTES) yield this.#read(file, at);
  }

  #read({ name, path, sizeBytes }: InputFile, position: number): Buffer {
    const chunk = this.#buffer.subarray(0, sizeBytes - position);
    let length;
    try {
      length = this.#attempt.readInput(path, chunk, position);
    } catch (error) {
      throw error instanceof TaskError
        ? error
        : new TaskError('retry', `Cannot read ${name}: ${causeOf(error)}.`);
    }
    if (length < chunk.length) throw new TaskError('retry', `${name} got shorter while the job ran.`);
    this.#attempt.advance(length);
    return chunk;
  }
}
