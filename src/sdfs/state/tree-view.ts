// The named files as they were at one moment, for a listing that takes many turns of the event loop. A view reads the
// live index, and copies it only if the tree is about to change while someone still reads.

import type { FileVersion } from '../methods.ts';
import { compareNames } from '../names.ts';
import { fileIdOf, type StoredFile } from './block-table.ts';
import { bisect, type NameIndex } from './name-index.ts';

export interface ViewedFile extends FileVersion {
  isKeyed?: true;
}

function viewedFileOf(file: StoredFile, name: string): ViewedFile {
  const viewed: ViewedFile = {
    id: fileIdOf(file),
    name,
    sizeBytes: file.sizeBytes,
    modifiedMs: file.modifiedMs,
  };
  if (file.keying) viewed.isKeyed = true;
  return viewed;
}

export class TreeView {
  readonly #index: NameIndex<StoredFile>;
  #readerCount = 0;
  #copy: { files: StoredFile[]; names: string[] } | undefined;

  constructor(index: NameIndex<StoredFile>) {
    this.#index = index;
  }

  open(): this {
    this.#readerCount++;
    return this;
  }

  close(): void {
    this.#readerCount--;
  }

  /** The tree calls it before a change. Renames change names in place, and appends change growing files. */
  detach(): void {
    if (this.#readerCount === 0) return;
    const files = this.#index.all();
    const names = files.map((file, at) => {
      if (file.isGrowing) files[at] = { ...file, id: fileIdOf(file) };
      return file.name;
    });
    this.#copy = { files, names };
  }

  get(name: string): ViewedFile | undefined {
    const [file] = this.page(name, name, 1);
    return file?.name === name ? file : undefined;
  }

  /** The first `maxCount` files whose names begin with `prefix`, from `start` on, in byte order. */
  page(prefix: string, start: string, maxCount: number): ViewedFile[] {
    const found: ViewedFile[] = [];
    if (this.#copy === undefined) {
      for (const file of this.#index.withPrefix(prefix, start))
        if (found.push(viewedFileOf(file, file.name)) >= maxCount) break;
      return found;
    }
    const { files, names } = this.#copy;
    const first = bisect(names, (name) => compareNames(name, start) < 0);
    for (let at = first; at < first + maxCount && names[at]?.startsWith(prefix); at++)
      found.push(viewedFileOf(files[at]!, names[at]!));
    return found;
  }
}
