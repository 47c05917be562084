// Writes what was fetched to the local disk. A file is written as a draft, under a hidden name beside its target, and
// is renamed when it is whole and on disk.

import {
  chmodSync,
  closeSync,
  createWriteStream,
  lstatSync,
  mkdirSync,
  openSync,
  realpathSync,
  renameSync,
  rmSync,
  utimesSync,
  writeFileSync,
  type Stats,
  type WriteStream,
} from 'node:fs';
import { join } from 'node:path';
import { addAbortSignal } from 'node:stream';
import { finished } from 'node:stream/promises';
import {
  DraftSync,
  MIB,
  OperationError,
  cannotWrite,
  draftBeside,
  errorCode,
  isDiskFull,
  makeDurableFolder,
  printable,
  quote,
  syncPath,
  unlessAborted,
} from '../../base/index.ts';
import { freeBuffer } from '../../net/buffers.ts';
import type { FileAttributes } from '../../sdfs/methods.ts';
import { foldersAbove } from '../../sdfs/names.ts';
import { LocalFileError, PERMISSION_BITS } from '../../sdfs/transfer/local-source.ts';

/** Fetching goes on while this much waits for the disk. */
const WRITE_BEHIND_BYTES = 8 * MIB;
/** A draft must be readable by its owner, because it is opened for reading to be fsynced. */
const OWNER_READS = 0o400;
const OWNER_WRITES = 0o200;
/** Some file systems, such as FAT and many network shares, keep no modes or times. */
const CANNOT_SET = ['EPERM', 'ENOTSUP', 'ENOSYS'];
/** Times are set as fractions of a second, which could otherwise be rounded down into the millisecond before. */
const ROUNDING_MARGIN_MS = 0.0005;

/** A full disk is not a `LocalFileError`, because it would fail every other file too. */
export function cannotSave(path: string, error: unknown): OperationError {
  return cannotWrite(path, error, isDiskFull(error) ? OperationError : LocalFileError);
}

/** Works as `pipeline` does, but frees each buffer the moment it is written. */
async function pipeToFile(
  bytes: AsyncIterable<Buffer>,
  file: WriteStream,
  signal: AbortSignal,
): Promise<void> {
  const ended = finished(addAbortSignal(signal, file));
  const fill = async (): Promise<void> => {
    let wake = (): void => undefined;
    for await (const buffer of bytes) {
      if (file.destroyed) return;
      file.write(buffer, (error) => {
        if (!error) freeBuffer(buffer);
        wake();
      });
      // 'drain' comes only when all is written, so waiting for it would make the disk and the network take turns.
      while (file.writableLength >= WRITE_BEHIND_BYTES && !file.destroyed) {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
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
    await unlessAborted(pipeToFile(bytes, createWriteStream(path), signal), signal);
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

function writeAndClose(fd: number, bytes: Buffer): void {
  try {
    writeFileSync(fd, bytes);
  } finally {
    closeSync(fd);
  }
}

async function* withSyncProgress(bytes: AsyncIterable<Buffer>, sync: DraftSync): AsyncGenerator<Buffer> {
  for await (const buffer of bytes) {
    sync.noteWritten(buffer.length);
    yield buffer;
  }
}

/**
 * SDFS does not enforce modes, so a stored mode must not keep a job from reading and writing its own copy. The default
 * is not the umask's, because a bundle must have the same digest on whichever machine it is made.
 */
export function attributesForJob({ mode = 0o644 }: FileAttributes = {}): FileAttributes {
  return { mode: mode | OWNER_READS | OWNER_WRITES };
}

function ifSupported(set: () => void): void {
  try {
    set();
  } catch (error) {
    if (!CANNOT_SET.includes(errorCode(error) ?? '')) throw error;
  }
}

function setTime(path: string, mtimeMs: number): void {
  const seconds = (mtimeMs + (mtimeMs % 1000 === 0 ? 0 : ROUNDING_MARGIN_MS)) / 1000;
  // The time goes as text, because Node takes a negative number, but not a negative numeral, to mean the present.
  ifSupported(() => utimesSync(path, new Date(), String(seconds)));
}

/** Fsyncs a draft and gives it its name, or else removes it. The name lasts once `syncNames` has been called. */
export type Publish = () => Promise<void>;

/**
 * What is at `path` will be replaced, never written through: a link there leads nowhere else. Publishing is a step of
 * its own, because small files reach the disk much sooner if many are written before any is fsynced.
 *
 * With no mode given, the file takes that of the file it replaces. The draft never allows others more than that.
 */
export async function writeDraft(
  path: string,
  bytes: Buffer | AsyncIterable<Buffer>,
  signal: AbortSignal,
  attributes: FileAttributes = {},
): Promise<Publish> {
  const draft = draftBeside(path);
  const sync = new DraftSync(draft);
  let isDrafted = false;
  let mode: number | undefined;
  const giveUp = (error: unknown): never => {
    if (isDrafted) rmSync(draft, { force: true });
    signal.throwIfAborted();
    throw cannotSave(path, error);
  };
  const setMode = (bits: number): void => ifSupported(() => chmodSync(draft, bits));
  const publish = async (): Promise<void> => {
    signal.throwIfAborted();
    if (attributes.mtimeMs !== undefined) setTime(draft, attributes.mtimeMs);
    // The mode is set before the fsync so that it lasts, unless it would keep the draft from being opened.
    if (mode !== undefined) setMode(mode | OWNER_READS);
    await sync.finish();
    if (mode !== undefined && !(mode & OWNER_READS)) setMode(mode);
    signal.throwIfAborted();
    renameSync(draft, path);
  };
  try {
    const old = oldFileAt(path);
    const bits = attributes.mode ?? old?.mode;
    mode = bits === undefined ? undefined : bits & PERMISSION_BITS;
    const fd = openSync(draft, 'wx', mode === undefined ? undefined : mode | OWNER_READS);
    isDrafted = true;
    if (Buffer.isBuffer(bytes)) writeAndClose(fd, bytes);
    else await pipeToFile(withSyncProgress(bytes, sync), createWriteStream(draft, { fd }), signal);
  } catch (error) {
    giveUp(error);
  }
  return () => publish().catch(giveUp);
}

/** Makes the names that were published in this folder last through a power cut. */
export async function syncNames(folder: string): Promise<void> {
  try {
    await syncPath(folder);
  } catch (error) {
    throw cannotSave(`into ${folder}`, error);
  }
}

/** Gives the paths below a local folder, and makes sure that each really is below it. */
export class ConfinedFolder {
  readonly #root: string;
  /** The folder of the previous file. Names come in order, so most files share it and need no new check. */
  #checkedFolder: string | undefined;
  readonly #usedFolders = new Set<string>(['']);

  /** The user named `root`, so it may be a link. Nothing below it may. */
  constructor(root: string) {
    try {
      makeDurableFolder(root);
      this.#root = realpathSync.native(root);
    } catch (error) {
      throw cannotSave(root, error);
    }
  }

  /**
   * Returns a file's path, and makes its folders. The name is checked again here, since a bad one could escape the
   * root.
   */
  pathFor(relativeName: string): string {
    if (relativeName.split('/').some((part) => ['', '.', '..'].includes(part))) {
      throw new LocalFileError(`${quote(relativeName)} would lead out of ${printable(this.#root)}.`);
    }
    const folders = [...foldersAbove(relativeName)];
    if (folders.at(-1) !== this.#checkedFolder) folders.forEach((folder) => this.#makeFolder(folder));
    this.#checkedFolder = folders.at(-1);
    return join(this.#root, relativeName);
  }

  /** Makes the names of all that was written here last through a power cut. */
  async syncNames(): Promise<void> {
    await Promise.all([...this.#usedFolders].map((folder) => syncNames(join(this.#root, folder))));
  }

  #makeFolder(folder: string): void {
    const path = join(this.#root, folder);
    try {
      const stats = lstatSync(path, { throwIfNoEntry: false });
      if (!stats) mkdirSync(path);
      else if (stats.isSymbolicLink()) throw new Error('it is a link, which could lead elsewhere');
      else if (!stats.isDirectory()) throw new Error('it is not a folder');
      this.#usedFolders.add(folder);
    } catch (error) {
      throw cannotSave(`into ${path}`, error);
    }
  }
}
