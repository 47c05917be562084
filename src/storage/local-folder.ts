// A folder as an output on this machine. It is drafted under a hidden name on its own disk, and renamed when it is
// committed.
//
// `--force` may delete only what a job wrote, and the folder holds no list of that. Each file carries the record itself:
// the microseconds of its modification time are a digest of its name within the folder. A file that is added, edited,
// renamed or copied does not have that stamp.

import { hash } from 'node:crypto';
import {
  chmodSync,
  closeSync,
  existsSync,
  futimesSync,
  lstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  realpathSync,
  renameSync,
  rmSync,
  rmdirSync,
  statSync,
  unlinkSync,
  writeFileSync,
  type BigIntStats,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import {
  DraftSync,
  OperationError,
  UsageError,
  cannotWrite,
  causeOf,
  draftBeside,
  errorCode,
  isDiskFull,
  makeDurableFolder,
  printable,
  quote,
  shellWord,
  syncPath,
} from '../base/index.ts';
import type { OutputFile } from '../workers/task.ts';
import { childOf, type Location } from './location.ts';
import {
  SUCCESS_FILE,
  refuseTakenName,
  type FolderDestination,
  type FolderEntry,
  type FolderOptions,
  type Part,
  type Storage,
} from './storage.ts';

const MICROSECONDS = 1_000_000;

/** Files are written with blocking calls, which is much quicker, so a Ctrl-C is looked for after this many. */
const FILES_BETWEEN_PAUSES = 500;

const HADOOP_PART = /^part-\d{5}(\.[a-z\d]+)*$/;

/** It is never 0, which is what a file system or an archive with whole seconds gives every file. */
function stampOf(name: string): number {
  return 1 + (hash('sha256', name.normalize(), 'buffer').readUIntBE(0, 6) % (MICROSECONDS - 1));
}

/** Sets the file's times to the last moment that had the stamp of `name`, which is less than a second ago. */
function stamp(descriptor: number, name: string): void {
  // The half keeps the rounding of the double from changing the microseconds.
  const fraction = (stampOf(name) + 0.5) / MICROSECONDS;
  const time = Math.floor(Date.now() / 1000 - fraction) + fraction;
  try {
    futimesSync(descriptor, time, time);
  } catch {
    // Some mounted file systems cannot set times. The file then counts as the user's, which loses nothing.
  }
}

function hasStamp(name: string, { mtimeNs }: BigIntStats): boolean {
  return Number((mtimeNs / 1000n) % BigInt(MICROSECONDS)) === stampOf(name);
}

/** Lists all but the folders under `root`. It follows no link. */
export function* entriesUnder(root: string): Generator<FolderEntry> {
  const statsOf = (name: string): BigIntStats | undefined =>
    lstatSync(join(root, name), { bigint: true, throwIfNoEntry: false });
  const marker = statsOf(SUCCESS_FILE);
  const isFromJob = (name: string): boolean => {
    const stats = statsOf(name);
    if (!stats?.isFile()) return false;
    if (hasStamp(name, stats)) return true;
    if (name === SUCCESS_FILE) return stats.size === 0n;
    // Some file systems keep no stamps. There a part is known by its name, if it is unchanged since the folder was whole.
    if (marker === undefined || marker.mtimeNs % 1_000_000n !== 0n) return false;
    return HADOOP_PART.test(name) && stats.ctimeNs <= marker.ctimeNs;
  };
  function* walk(prefix: string): Generator<FolderEntry> {
    for (const entry of readdirSync(join(root, prefix), { withFileTypes: true })) {
      const name = prefix + entry.name;
      if (entry.isDirectory()) yield* walk(`${name}/`);
      else yield { name, isFromJob: isFromJob(name) };
    }
  }
  yield* walk('');
}

/** The path with no link in it, also if its last parts are yet to be made. */
export function realPlaceOf(path: string): string {
  if (existsSync(path) || dirname(path) === path) return realpathSync.native(path);
  return join(realPlaceOf(dirname(path)), basename(path));
}

/** What the folder outputs of every storage share: their files are first written to a local folder. */
export abstract class DraftFolder implements FolderDestination {
  readonly draftFolder: string;
  readonly #name: string;
  readonly #hasSuccessFile: boolean;
  readonly #madeFolders = new Set<string>();
  #lastName: string | undefined;
  #fileCount = 0;

  /** `name` is what an error calls the folder. */
  constructor(name: string, draftFolder: string, { format, isShared }: FolderOptions) {
    this.draftFolder = draftFolder;
    this.#name = name;
    this.#hasSuccessFile = format === undefined && !isShared;
  }

  async add(
    part: Part,
    signal: AbortSignal,
    files: string | readonly OutputFile[] = 'part-00000',
  ): Promise<void> {
    const chunks = part[Symbol.asyncIterator]();
    let chunk: Uint8Array = new Uint8Array();
    try {
      for (const [name, sizeBytes] of typeof files === 'string' ? [[files, Infinity] as const] : files) {
        if (++this.#fileCount % FILES_BETWEEN_PAUSES === 0) await setImmediate();
        // Joining to the root first keeps any name inside the draft.
        const inner = join('/', name).slice(1);
        const path = join(this.draftFolder, inner);
        const descriptor = this.#open(path, inner);
        try {
          for (let leftBytes = sizeBytes; leftBytes > 0 && !signal.aborted;) {
            if (chunk.length === 0) {
              const next = await chunks.next();
              if (next.done && sizeBytes === Infinity) break;
              if (next.done) throw new OperationError(`The bytes of ${quote(name)} have been cut short.`);
              chunk = next.value;
            }
            const bytes = chunk.subarray(0, Math.min(leftBytes, chunk.length));
            writeFileSync(descriptor, bytes);
            this.onWritten?.(bytes.length, path);
            chunk = chunk.subarray(bytes.length);
            leftBytes -= bytes.length;
          }
          stamp(descriptor, inner);
        } finally {
          closeSync(descriptor);
        }
        if (signal.aborted) return;
      }
      // A part frees its source once it has been read to its end.
      while (!(await chunks.next()).done);
    } catch (error) {
      throw cannotWrite(this.#name, error);
    } finally {
      await chunks.return?.();
    }
  }

  abstract commit(signal: AbortSignal): Promise<void>;

  close(): Promise<void> {
    rmSync(this.draftFolder, { recursive: true, force: true });
    return Promise.resolve();
  }

  protected onWritten?(bytes: number, path: string): void;

  protected markComplete(): void {
    if (this.#hasSuccessFile) writeFileSync(join(this.draftFolder, SUCCESS_FILE), '');
  }

  #open(path: string, name: string): number {
    const goesOn = name === this.#lastName;
    this.#lastName = name;
    try {
      const folder = dirname(path);
      if (!this.#madeFolders.has(folder)) mkdirSync(folder, { recursive: true });
      this.#madeFolders.add(folder);
      return openSync(path, goesOn ? 'a' : 'wx');
    } catch (error) {
      const code = errorCode(error);
      const start = `Cannot write ${quote(name)} in ${printable(this.#name)}`;
      if (code === 'ENAMETOOLONG') throw new OperationError(`${start}: the name is too long for its disk.`);
      if (code !== 'EEXIST' && code !== 'ENOTDIR') throw error;
      throw new OperationError(
        `${start}: its disk takes that for the name of another of the job's files, as one does that ignores case.`,
      );
    }
  }
}

/** A folder that is replaced whole gets another inode, which neither a mount point nor a shell's own folder can. */
function checkReplaceable({ path }: Location, typed: Location): void {
  if (!existsSync(path)) return;
  const isMountPoint = dirname(path) === path || statSync(path).dev !== statSync(dirname(path)).dev;
  if (!isMountPoint && path !== realpathSync.native('.')) return;
  throw new UsageError(
    `${printable(typed.text)} is ${isMountPoint ? 'a mount point' : 'the current folder'}, so a result cannot take its ` +
      `place in one step. Name a folder inside it, such as ${shellWord(childOf(typed, 'result/').text)}.`,
  );
}

/** Removes the files and then the folders that are empty, so that a file which has come since the last check stays. */
function removeListed(root: string, names: readonly string[]): void {
  for (const name of names) unlinkSync(join(root, name));
  const removeEmpty = (folder: string): void => {
    for (const entry of readdirSync(folder, { withFileTypes: true }))
      if (entry.isDirectory()) removeEmpty(join(folder, entry.name));
    rmdirSync(folder);
  };
  removeEmpty(root);
}

export class LocalFolder extends DraftFolder {
  readonly draftPath: string = this.draftFolder;
  readonly #storage: Storage;
  readonly #target: Location;
  readonly #options: FolderOptions;
  readonly #sync: DraftSync;

  private constructor(storage: Storage, target: Location, draftFolder: string, options: FolderOptions) {
    super(target.text, draftFolder, options);
    this.#storage = storage;
    this.#target = target;
    this.#options = options;
    this.#sync = new DraftSync(draftFolder);
  }

  /** The folders above it are made only at the commit, so the draft lies in the nearest one that exists. */
  static async open(storage: Storage, typed: Location, options: FolderOptions): Promise<LocalFolder> {
    const target = { ...typed, path: realPlaceOf(typed.path) };
    if (options.isResult && !options.isShared) checkReplaceable(target, typed);
    await storage.checkOutput(target, { ...options, isFolder: true });
    let home = options.isShared ? target.path : dirname(target.path);
    while (options.format === undefined && !existsSync(home)) home = dirname(home);
    const draftFolder = draftBeside(join(home, 'draft'));
    try {
      mkdirSync(draftFolder);
    } catch (error) {
      if (!options.isResult || isDiskFull(error)) throw error;
      const isInner = home !== target.path && existsSync(target.path);
      const advice = isInner ? 'Name a folder inside it, or another place.' : 'Choose another place.';
      throw new UsageError(
        `Cannot write ${printable(typed.text)}: no folder can be made in ${printable(home)} (${causeOf(error)}). ${advice}`,
      );
    }
    return new LocalFolder(storage, target, draftFolder, options);
  }

  async commit(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    try {
      this.markComplete();
      await this.#sync.finish();
      if (!signal.aborted) {
        const isMerged = this.#options.isShared && existsSync(this.#target.path);
        return await (isMerged ? this.#moveFiles() : this.#rename());
      }
    } catch (error) {
      throw cannotWrite(this.#target.text, error);
    }
    signal.throwIfAborted();
  }

  protected override onWritten(bytes: number, path: string): void {
    this.#sync.noteWritten(bytes, path);
  }

  #refuseTakenName(names?: string[]): Promise<string[]> {
    return refuseTakenName(this.#storage, this.#target, { ...this.#options, names, isFolder: true });
  }

  /** An old folder is deleted only once the new one's name is on disk. */
  async #rename(): Promise<void> {
    const { path } = this.#target;
    const oldNames = await this.#refuseTakenName();
    const oldStats = statSync(path, { throwIfNoEntry: false });
    if (oldStats) chmodSync(this.draftFolder, oldStats.mode);
    else makeDurableFolder(dirname(path));
    const old = oldStats && readdirSync(path).length > 0 ? `${this.draftFolder}.old` : undefined;
    if (old) renameSync(path, old);
    try {
      renameSync(this.draftFolder, path);
    } catch (error) {
      if (old) renameSync(old, path);
      throw error;
    }
    await syncPath(dirname(path));
    try {
      if (old) removeListed(old, oldNames);
    } catch (error) {
      throw new OperationError(
        `${printable(this.#target.text)} was written, but what is left of the old folder is in ${printable(old ?? '')}: ${causeOf(error)}.`,
      );
    }
  }

  /** Each file takes its name in one step, once all the names have been checked. */
  async #moveFiles(): Promise<void> {
    const { path } = this.#target;
    const names = Array.from(entriesUnder(this.draftFolder), ({ name }) => name);
    await this.#refuseTakenName(names);
    const folders = new Set(names.map((name) => dirname(join(path, name))));
    for (const folder of folders) makeDurableFolder(folder);
    for (const name of names) renameSync(join(this.draftFolder, name), join(path, name));
    await Promise.all([...folders].map(syncPath));
  }
}
