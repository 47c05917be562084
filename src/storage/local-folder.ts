// A folder as an output on this machine. It is drafted under a hidden name on its own disk, and renamed when it is
// committed.
//
// `--force` may delete only what a job wrote, and the folder holds no list of that. Each file carries the record itself:
// the microseconds of its modification time are a digest of its name and of a salt, and the salt is the last three
// digits of the time of `_SUCCESS`. A file that is added, edited, renamed or moved in from another result lacks that stamp.

import { hash, randomInt } from 'node:crypto';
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
  statSync,
  writeFileSync,
  type BigIntStats,
} from 'node:fs';
import { rename, rmdir, unlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import {
  DraftSync,
  MIB,
  OperationError,
  UsageError,
  allOf,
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
  holdsInput,
  isWithin,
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

/** Only such a file is fsynced while the job runs. Small ones reach the disk much sooner all together. */
const LARGE_FILE_BYTES = MIB;

const FILES_AT_ONCE = 16;

const HADOOP_PART = /^part-\d{5}(\.[a-z\d]+)*$/;

/** Times are set in whole microseconds, and a salt is one of those within a millisecond. */
const SALTS = 1000;

function stampOf(name: string, salt: number): number {
  return hash('sha256', `${salt}/${name.normalize()}`, 'buffer').readUIntBE(0, 6) % MICROSECONDS;
}

/** Sets the file's times to the last moment whose microseconds left `remainder` when divided by `period`. */
function stamp(descriptor: number, remainder: number, period: number): void {
  const now = (Date.now() + 1) * 1000;
  // The half keeps the rounding of the double from changing the microseconds.
  const seconds = (now - ((now - remainder) % period) + 0.5) / MICROSECONDS;
  try {
    futimesSync(descriptor, seconds, seconds);
  } catch {
    // Some mounted file systems cannot set times. The file then counts as the user's, which loses nothing.
  }
}

function remainderOf({ mtimeNs }: BigIntStats, period: number): number {
  return Number((mtimeNs / 1000n) % BigInt(period));
}

/** Lists all but the folders under `root`. It follows no link. */
export function* entriesUnder(root: string): Generator<FolderEntry> {
  const statsOf = (name: string): BigIntStats | undefined =>
    lstatSync(join(root, name), { bigint: true, throwIfNoEntry: false });
  const marker = statsOf(SUCCESS_FILE);
  const isFromJob = (name: string): boolean => {
    const stats = statsOf(name);
    if (marker === undefined || !stats?.isFile()) return false;
    if (name === SUCCESS_FILE) return stats.size === 0n;
    const salt = remainderOf(marker, SALTS);
    if (salt !== 0) return remainderOf(stats, MICROSECONDS) === stampOf(name, salt);
    // The file system keeps no stamps. A part is then known by its name, if it is unchanged since the folder was whole.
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
function realPlaceOf(path: string): string {
  if (existsSync(path) || dirname(path) === path) return realpathSync.native(path);
  return join(realPlaceOf(dirname(path)), basename(path));
}

/** What the folder outputs of every storage share: their files are first written to a local folder. */
export abstract class DraftFolder implements FolderDestination {
  readonly draftFolder: string;
  readonly #name: string;
  readonly #hasSuccessFile: boolean;
  readonly #madeFolders = new Set<string>();
  readonly #salt = randomInt(1, SALTS);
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
            if (sizeBytes >= LARGE_FILE_BYTES) this.onWritten?.(bytes.length, path);
            chunk = chunk.subarray(bytes.length);
            leftBytes -= bytes.length;
          }
          if (this.#hasSuccessFile) stamp(descriptor, stampOf(inner, this.#salt), MICROSECONDS);
        } finally {
          closeSync(descriptor);
        }
        if (signal.aborted) return;
      }
      // A part frees its source once it has been read to its end.
      let restBytes = chunk.length;
      for (let next = await chunks.next(); !next.done; next = await chunks.next())
        restBytes += next.value.length;
      if (restBytes > 0 && files.length > 0) throw new Error('A task wrote more bytes than its files have');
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
    if (!this.#hasSuccessFile) return;
    this.#lastName = undefined;
    const descriptor = this.#open(join(this.draftFolder, SUCCESS_FILE), SUCCESS_FILE);
    stamp(descriptor, this.#salt, SALTS);
    closeSync(descriptor);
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

/** A name that is a link counts both where it lies and where it leads. */
function liesIn(path: string, folder: string): boolean {
  try {
    const own = join(realPlaceOf(dirname(path)), basename(path));
    return isWithin(own, folder) || isWithin(realPlaceOf(path), folder);
  } catch {
    // A pipe has no path, and whoever opens a path that cannot be followed says why.
    return false;
  }
}

function checkHoldsNothingOfJob({ path: folder, text }: Location, options: FolderOptions): void {
  const { inputs = [], otherOutputs = {}, isShared } = options;
  for (const input of existsSync(folder) ? inputs : []) {
    if (input.scheme === 'local' && liesIn(input.path === '-' ? '/dev/stdin' : input.path, folder))
      throw holdsInput(text, input.text);
  }
  for (const [option, path] of isShared ? [] : Object.entries(otherOutputs)) {
    if (path === undefined || !liesIn(path, folder)) continue;
    throw new UsageError(
      `${option} names ${printable(path)}, and ${printable(text)} is to hold only the result. Name a place outside it.`,
    );
  }
}

/** Freeing an old file's space waits for the disk, so that is done for several files at once. */
async function forEachName(names: readonly string[], work: (name: string) => Promise<void>): Promise<void> {
  const left = names.values();
  const workOn = async (): Promise<void> => {
    for (const name of left) await work(name);
  };
  await allOf(Array.from({ length: FILES_AT_ONCE }, workOn));
}

/** Removes the files and then the folders that are empty, so that a file which has come since the last check stays. */
async function removeListed(root: string, names: readonly string[]): Promise<void> {
  await forEachName(names, (name) => unlink(join(root, name)));
  const removeEmpty = async (folder: string): Promise<void> => {
    const inner = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isDirectory());
    await forEachName(
      inner.map(({ name }) => join(folder, name)),
      removeEmpty,
    );
    await rmdir(folder);
  };
  await removeEmpty(root);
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

  /** The folders above a result are made only at the commit, so its draft lies in the nearest one that exists. */
  static async open(storage: Storage, typed: Location, options: FolderOptions): Promise<LocalFolder> {
    const target = { ...typed, path: realPlaceOf(typed.path) };
    checkHoldsNothingOfJob(target, options);
    if (options.isResult && !options.isShared) checkReplaceable(target, typed);
    await storage.checkOutput(target, { ...options, isFolder: true });
    let home = options.isShared ? target.path : dirname(target.path);
    if (options.isResult) while (!existsSync(home)) home = dirname(home);
    else if (options.format === undefined) makeDurableFolder(home);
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
      if (!signal.aborted) return await (this.#options.isShared ? this.#moveFiles() : this.#rename());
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
      if (old) await removeListed(old, oldNames);
    } catch (error) {
      throw new OperationError(
        `${printable(this.#target.text)} was written, but what is left of the old folder is in ${printable(old ?? '')}: ${causeOf(error)}.`,
      );
    }
  }

  /** Each file takes its name in one step, once all the names have been checked. A new folder takes one for them all. */
  async #moveFiles(): Promise<void> {
    const { path } = this.#target;
    makeDurableFolder(dirname(path));
    if (!existsSync(path)) {
      renameSync(this.draftFolder, path);
      return syncPath(dirname(path));
    }
    const names = Array.from(entriesUnder(this.draftFolder), ({ name }) => name);
    await this.#refuseTakenName(names);
    const folders = new Set(names.map((name) => dirname(join(path, name))));
    for (const folder of folders) makeDurableFolder(folder);
    await forEachName(names, (name) => rename(join(this.draftFolder, name), join(path, name)));
    await forEachName([...folders], syncPath);
  }
}
