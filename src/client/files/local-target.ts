// Writes what was fetched to the local disk. A file grows under a hidden name beside its target, and is
// renamed when it is whole.

import {
  chmodSync,
  createWriteStream,
  lstatSync,
  openSync,
  renameSync,
  rmSync,
  writeFileSync,
  type Stats,
  type WriteStream,
} from 'node:fs';
import { addAbortSignal } from 'node:stream';
import { finished } from 'node:stream/promises';
import {
  MIB,
  OperationError,
  cannotWrite,
  draftBeside,
  errorCode,
  isDiskFull,
  printable,
  unlessAborted,
} from '../../base/index.ts';
import { freeBuffer } from '../../net/index.ts';
import { LocalFileError } from '../../sdfs/index.ts';

/** Fetching goes on while this much waits for the disk. */
const WRITE_BEHIND_BYTES = 8 * MIB;
const PERMISSION_BITS = 0o777;

/** A full disk is not one file's fault: it would fail every other too. */
export function cannotSave(path: string, error: unknown): OperationError {
  return cannotWrite(path, error, isDiskFull(error) ? OperationError : LocalFileError);
}

/** As `pipeline`, but each piece is freed the moment it is written. */
async function pour(bytes: AsyncIterable<Buffer>, file: WriteStream, signal: AbortSignal): Promise<void> {
  const ended = finished(addAbortSignal(signal, file));
  const fill = async (): Promise<void> => {
    let wake = (): void => undefined;
    for await (const piece of bytes) {
      if (file.destroyed) return;
      file.write(piece, (error) => {
        if (!error) freeBuffer(piece);
        wake();
      });
      // 'drain' comes only when all is written, so the disk and the network would take turns.
      while (file.writableLength >= WRITE_BEHIND_BYTES && !file.destroyed)
        await new Promise<void>((resolve) => (wake = resolve));
    }
    file.end();
  };
  await Promise.all([ended, fill().catch((error: unknown) => file.destroy(error as Error))]);
}

/** A device or a pipe is written to as the bytes come. A reader such as `head` may close it early. */
export async function writeThrough(
  path: string,
  bytes: AsyncIterable<Buffer>,
  signal: AbortSignal,
): Promise<void> {
  try {
    await unlessAborted(pour(bytes, createWriteStream(path), signal), signal);
  } catch (error) {
    signal.throwIfAborted();
    if (errorCode(error) !== 'EPIPE') throw cannotSave(path, error);
  }
}

function oldFileAt(path: string): Stats | undefined {
  const old = lstatSync(path, { throwIfNoEntry: false });
  if (old?.isDirectory()) throw new LocalFileError(`Cannot write ${printable(path)}: it is a folder.`);
  return old?.isFile() ? old : undefined;
}

/** What is at `path` is replaced, never written through: a link there leads nowhere else. */
export async function writeWhole(
  path: string,
  bytes: Buffer | AsyncIterable<Buffer>,
  signal: AbortSignal,
): Promise<void> {
  const draft = draftBeside(path);
  let isDrafted = false;
  try {
    const old = oldFileAt(path);
    const mode = old && old.mode & PERMISSION_BITS;
    // Without the fsync, a power cut could lose the old file and the new one both.
    const options = { mode, flush: old !== undefined };
    if (Buffer.isBuffer(bytes)) {
      isDrafted = true;
      writeFileSync(draft, bytes, { ...options, flag: 'wx' });
    } else {
      const fd = openSync(draft, 'wx', mode);
      isDrafted = true;
      await pour(bytes, createWriteStream(draft, { ...options, fd }), signal);
    }
    if (mode !== undefined) chmodSync(draft, mode);
    signal.throwIfAborted();
    renameSync(draft, path);
  } catch (error) {
    if (isDrafted) rmSync(draft, { force: true });
    signal.throwIfAborted();
    throw cannotSave(path, error);
  }
}
