// A scratch file for bytes that an attempt has fetched. Several fetches may fill it at once, each its own part.

import { open, type FileHandle } from 'node:fs/promises';
import { checkReserve } from '../../workers/index.ts';

export class Spool {
  readonly path: string;
  readonly #reserveBytes: number;
  #file: Promise<FileHandle> | undefined;
  #sizeBytes = 0;

  constructor(path: string, reserveBytes: number) {
    this.path = path;
    this.#reserveBytes = reserveBytes;
  }

  /** Sets aside the next part, and returns where it starts. */
  claim(sizeBytes: number): number {
    return (this.#sizeBytes += sizeBytes) - sizeBytes;
  }

  async write(bytes: Buffer, offset: number): Promise<void> {
    const file = await (this.#file ??= open(this.path, 'wx'));
    for (let done = 0; done < bytes.length;)
      done += (await file.write(bytes, done, bytes.length - done, offset + done)).bytesWritten;
    checkReserve(this.path, this.#reserveBytes);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await (await this.#file?.catch(() => undefined))?.close();
  }
}
