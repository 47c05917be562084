// Makes local files last through a power cut. A draft is fsynced before it is renamed, so that its name never stands
// for missing data. Its folder is fsynced afterwards, so that the name lasts too.

import {
  closeSync,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { open, readdir } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { OperationError, UsageError, causeOf, errorCode } from './errors.ts';
import { MIB } from './format.ts';
import { Semaphore } from './concurrency.ts';

/** Some file systems cannot fsync a folder, and a folder that may be written but not read cannot be opened. */
const CANNOT_SYNC = ['EINVAL', 'ENOTSUP', 'ENOSYS', 'EBADF', 'EPERM', 'EACCES'];

/** Fsyncs run several at once, because they then share one commit of the file system's journal. */
const syncs = new Semaphore(16);

/** For more files than this, one flush of their file system takes far less time than an fsync of each. */
const MANY_FILES = 2000;

/** A background fsync starts once this much has been written since the last. */
const BACKGROUND_BYTES = 8 * MIB;

function throwUnlessUnsupported(error: unknown): void {
  if (!CANNOT_SYNC.includes(errorCode(error) ?? '')) throw error;
}

/** Fsyncs a file, or the names in a folder. */
export function syncPath(path: string): Promise<void> {
  return syncs
    .run(async () => {
      await using file = await open(path);
      await file.sync();
    })
    .catch(throwUnlessUnsupported);
}

/** The blocking form of `syncPath`. */
export function syncPathNow(path: string): void {
  let descriptor;
  try {
    descriptor = openSync(path, 'r');
    fsyncSync(descriptor);
  } catch (error) {
    throwUnlessUnsupported(error);
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}

/**
 * Flushes the whole file system that holds `path`, and resolves with whether it could. Node has no `syncfs`, and only
 * the `sync` of Linux waits for the disk.
 */
async function syncFileSystem(path: string): Promise<boolean> {
  if (process.platform !== 'linux') return false;
  const { execFile } = await import('node:child_process');
  return new Promise((settle) => execFile('sync', ['-f', resolve(path)], (error) => settle(error === null)));
}

/** Fsyncs a file, or a folder and all that is in it. */
export async function syncTree(root: string): Promise<void> {
  const names = statSync(root).isDirectory() ? await readdir(root, { recursive: true }) : [];
  if (names.length > MANY_FILES && (await syncFileSystem(root))) return;
  for (let start = 0; start < names.length; start += MANY_FILES)
    await Promise.all(names.slice(start, start + MANY_FILES).map((name) => syncPath(join(root, name))));
  await syncPath(root);
}

/**
 * Makes a folder and those above it that are missing, each with a name that lasts. Node's own recursive `mkdir`
 * reports a read-only file system as a missing file.
 */
export function makeDurableFolder(path: string, mode?: number): void {
  const parent = dirname(path);
  if (parent !== path && !existsSync(parent)) makeDurableFolder(parent, mode);
  try {
    mkdirSync(path, mode);
  } catch (error) {
    if (existsSync(path) && statSync(path).isDirectory()) return;
    throw error;
  }
  syncPathNow(parent);
}

/** Fsyncs a draft while it grows, so that little is left to wait for at the end. The draft is a file or a folder. */
export class DraftSync {
  readonly #draft: string;
  readonly #unsyncedFiles = new Set<string>();
  #unsyncedBytes = 0;
  #running: Promise<unknown> | undefined;

  constructor(draft: string) {
    this.#draft = draft;
  }

  noteWritten(bytes: number, file: string = this.#draft): void {
    this.#unsyncedFiles.add(file);
    this.#unsyncedBytes += bytes;
    if (this.#running || this.#unsyncedBytes < BACKGROUND_BYTES) return;
    this.#running = Promise.all([...this.#unsyncedFiles].map(syncPath));
    this.#unsyncedFiles.clear();
    this.#unsyncedBytes = 0;
    // A failed fsync stays for `finish` to throw, because the system reports a lost write only once.
    this.#running.then(
      () => {
        this.#running = undefined;
      },
      () => undefined,
    );
  }

  /** The whole draft is on disk when this resolves. */
  async finish(): Promise<void> {
    await this.#running;
    await syncTree(this.#draft);
  }
}

// A record file is the small JSON file that says which server a data folder belongs to, and in which format it is.

/** It refuses a format newer than `format`, and checks nothing else. */
export function readRecordFile(path: string, format: number, unreadable: (cause: string) => Error): unknown {
  let stored: { format?: unknown } | null;
  try {
    stored = JSON.parse(readFileSync(path, 'utf8').trim()) as typeof stored;
  } catch (error) {
    throw unreadable(causeOf(error));
  }
  if (!Number.isInteger(stored?.format) || Number(stored?.format) <= format) return stored;
  throw new UsageError(
    `${dirname(path)} was written by a newer MapleJuice. Run that release or a later one.`,
  );
}

/** A crash leaves the old record or the new one. Once this returns, a power cut leaves the new one. */
export function writeRecordFile(path: string, record: object): void {
  const draft = `${path}.new`;
  try {
    writeFileSync(draft, `${JSON.stringify(record, undefined, 2)}\n`, { flush: true });
    renameSync(draft, path);
    syncPathNow(dirname(path));
  } catch (error) {
    throw new OperationError(`Cannot write ${path}: ${causeOf(error)}.`);
  }
}
