// The files that have names, and the rules on which names can be written. A folder exists while some file's
// name begins with it. No name is both a file and a folder, so any folder can be written to a disk.

import { formatCount, quote } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import type { FileCount, RecentWrites, Refusal } from '../methods.ts';
import { MAX_NAME_BYTES, folderPrefix, foldersAbove, notAFolder } from '../names.ts';
import type { StoredFile } from './block-table.ts';
import { NameIndex } from './name-index.ts';
import { TreeView } from './tree-view.ts';

const OVERWRITE_WINDOW_MS = 60_000;
/** Renaming many more files at once would hold back every node's heartbeats until the nodes count as failed. */
const MAX_RENAMED_FILES = 1_000_000;

export function refusal(code: Refusal, message: string, data?: unknown): RpcError {
  return new RpcError(code, message, { data });
}

export function countOf(files: readonly StoredFile[]): FileCount {
  return { fileCount: files.length, sizeBytes: files.reduce((sum, file) => sum + file.sizeBytes, 0) };
}

function recentlyWritten(recent: RecentWrites): RpcError {
  const others = recent.count > 1 ? `, and ${recent.count - 1} more in the last minute` : '';
  const fact = `${quote(recent.name)} was written ${Math.round(recent.ageMs / 1000)} s ago${others}`;
  return refusal('recently-written', `${fact}. Pass --force to overwrite.`, recent);
}

/** Throws unless the files' names are short enough with `to` in place of their beginning `from`. */
export function checkNewNames(files: readonly StoredFile[], from: string, to: string): void {
  const maxOldNameBytes = MAX_NAME_BYTES - Buffer.byteLength(to) + Buffer.byteLength(from);
  // A UTF-16 unit takes three bytes at most, so few names need measuring.
  const tooLong = files.find(
    ({ name }) => name.length * 3 > maxOldNameBytes && Buffer.byteLength(name) > maxOldNameBytes,
  );
  if (!tooLong) return;
  const cause = `The new name of ${quote(tooLong.name)} would be over ${MAX_NAME_BYTES} bytes long`;
  throw refusal('bad-name', `${cause}. Choose a shorter one.`);
}

export class FileTree {
  readonly #index = new NameIndex<StoredFile>();
  readonly #total = { fileCount: 0, sizeBytes: 0 };
  /** Those who have opened a view since the last change share this one. */
  #view: TreeView | undefined;

  get total(): Readonly<FileCount> {
    return this.#total;
  }

  get(name: string): StoredFile | undefined {
    return this.#index.get(name);
  }

  require(name: string): StoredFile {
    const file = this.get(name);
    if (file) return file;
    const message = this.isFolder(name)
      ? `${quote(name)} is a folder. Name a file in it, or use getdir or deletedir.`
      : `There is no file ${quote(name)} in SDFS. \`ls\` shows what there is.`;
    throw refusal('not-found', message);
  }

  /** Returns the folder's files in byte order, or the first `maxCount` of them. Throws if there are none. */
  requireFolder(folder: string, maxCount?: number): StoredFile[] {
    const files = this.#index.allWithPrefix(folderPrefix(folder), maxCount);
    if (files.length > 0) return files;
    throw notAFolder(folder, this.get(folder) !== undefined);
  }

  isFolder(name: string): boolean {
    return !this.withPrefix(folderPrefix(name)).next().done;
  }

  /** Yields the files in byte order, from `start` on. The tree must not change during the iteration. */
  withPrefix(prefix: string, start?: string): Generator<StoredFile> {
    return this.#index.withPrefix(prefix, start);
  }

  all(): StoredFile[] {
    return this.#index.all();
  }

  /** The files as they are now, whatever changes later. The caller must close the view. */
  openView(): TreeView {
    this.#view ??= new TreeView(this.#index);
    return this.#view.open();
  }

  #detachView(): void {
    this.#view?.detach();
    this.#view = undefined;
  }

  /** Stores the file under its name, and returns the file that it replaces. */
  put(file: StoredFile): StoredFile | undefined {
    const replaced = this.get(file.name);
    if (replaced) this.remove(replaced);
    this.addAll([file]);
    return replaced;
  }

  remove(file: StoredFile): void {
    this.removeAll([file]);
  }

  /** The names must be free, and in byte order. */
  addAll(files: readonly StoredFile[]): void {
    this.#detachView();
    this.#index.addAll(files);
    this.#total.fileCount += files.length;
    this.#total.sizeBytes += countOf(files).sizeBytes;
  }

  removeAll(files: readonly StoredFile[]): void {
    this.#detachView();
    this.#index.removeAll(files);
    this.#total.fileCount -= files.length;
    this.#total.sizeBytes -= countOf(files).sizeBytes;
  }

  /** Returns a faster `get` for many names. They must be asked for in byte order, with no change in between. */
  finder(): (name: string) => StoredFile | undefined {
    return this.#index.finder();
  }

  /** Returns a test of whether `checkNameIsUsable` would pass. Names must be asked for as `finder` requires. */
  nameChecker(): (name: string) => boolean {
    const seek = this.#index.seeker();
    let parent = { prefix: '', isUsable: true };
    return (name) => {
      const prefix = name.slice(0, name.lastIndexOf('/') + 1);
      if (prefix !== parent.prefix)
        parent = { prefix, isUsable: !foldersAbove(name).some((folder) => this.get(folder)) };
      return parent.isUsable && !(seek(name)?.name.startsWith(name) && this.isFolder(name));
    };
  }

  /** Throws unless these names can all be written together. */
  checkWrite(names: readonly string[], force: boolean, nowMs: number): void {
    const written = new Set(names);
    if (written.size < names.length) throw refusal('bad-request', 'The request names a file twice.');
    let recent: RecentWrites | undefined;
    for (const name of names) {
      this.checkNameIsUsable(name, written);
      const file = force ? undefined : this.get(name);
      // An earlier master's clock may have been ahead of this one's.
      const ageMs = file ? Math.abs(nowMs - file.modifiedMs) : Infinity;
      if (ageMs < OVERWRITE_WINDOW_MS) (recent ??= { count: 0, name, ageMs }).count++;
    }
    if (recent) throw recentlyWritten(recent);
  }

  /** Moves a file or a whole folder, or throws and moves nothing. */
  rename(
    from: string,
    to: string,
    force: boolean,
    maxCount = MAX_RENAMED_FILES,
  ): { moved: StoredFile[]; replaced?: StoredFile } {
    const file = this.get(from);
    const moved = file ? [file] : this.requireFolder(from, maxCount + 1);
    if (from === to) return { moved };
    if (moved.length > maxCount) {
      const cause = `${quote(from)} has more than ${formatCount(maxCount, 'file')}`;
      throw refusal(
        'bad-request',
        `${cause}, which is the most that one rename moves. Rename its folders one by one.`,
      );
    }
    if (to.startsWith(folderPrefix(from))) {
      throw refusal('name-taken', `${quote(from)} cannot be moved into itself. Choose another name.`);
    }
    this.checkNameIsUsable(to);
    if (this.get(to) && !(file && force)) {
      const wayOut = file ? ', or pass --force to replace it' : '';
      throw refusal('name-taken', `${quote(to)} already exists. Choose another name${wayOut}.`);
    }
    checkNewNames(moved, from, to);
    if (!file) {
      this.#detachView();
      this.#index.replacePrefix(folderPrefix(from), folderPrefix(to));
      return { moved };
    }
    this.remove(file);
    file.name = to;
    return { moved, replaced: this.put(file) };
  }

  checkNameIsUsable(name: string, alsoFiles?: ReadonlySet<string>): void {
    if (this.isFolder(name)) {
      throw refusal('name-taken', `${quote(name)} is a folder. Choose another name, or deletedir it first.`);
    }
    for (const folder of foldersAbove(name)) {
      if (!this.get(folder) && !alsoFiles?.has(folder)) continue;
      const cause = `${quote(folder)} is a file, so it cannot be the folder of ${quote(name)}`;
      throw refusal('name-taken', `${cause}. Choose another name, or delete it first.`);
    }
  }
}
