// Who holds which files. A held file keeps its blocks when it loses its name, and is then an object.

import type { FileCount } from '../methods.ts';
import { fileIdOf, type StoredFile } from './block-table.ts';
import { NameIndex } from './name-index.ts';

export class HoldTable {
  /** Each owner's ids are in the order in which it took them. */
  readonly #idsByOwner = new Map<string, Set<string>>();
  readonly #ownerCounts = new Map<string, number>();
  /** In the order of their ids, so that `fsck` can go through them a page at a time. */
  readonly #objects = new NameIndex<{ name: string; file: StoredFile }>();
  readonly #objectTotal = { fileCount: 0, sizeBytes: 0 };

  get objectTotal(): Readonly<FileCount> {
    return this.#objectTotal;
  }

  /** The held files that still have their names. */
  get pinnedCount(): number {
    return this.#ownerCounts.size - this.#objectTotal.fileCount;
  }

  owners(): string[] {
    return [...this.#idsByOwner.keys()];
  }

  idsOf(owner: string): string[] {
    return [...(this.#idsByOwner.get(owner) ?? [])];
  }

  holds(owner: string, id: string): boolean {
    return this.#idsByOwner.get(owner)?.has(id) ?? false;
  }

  ownerCountOf(id: string): number {
    return this.#ownerCounts.get(id) ?? 0;
  }

  add(owner: string, id: string): void {
    if (this.holds(owner, id)) return;
    this.#idsByOwner.set(owner, (this.#idsByOwner.get(owner) ?? new Set<string>()).add(id));
    this.#ownerCounts.set(id, this.ownerCountOf(id) + 1);
  }

  /** Gives back the object, if this was the last hold on one. */
  remove(owner: string, id: string): StoredFile | undefined {
    const ids = this.#idsByOwner.get(owner);
    if (!ids?.delete(id)) return undefined;
    if (ids.size === 0) this.#idsByOwner.delete(owner);
    const count = this.ownerCountOf(id) - 1;
    if (count > 0) return void this.#ownerCounts.set(id, count);
    this.#ownerCounts.delete(id);
    const entry = this.#objects.get(id);
    if (!entry) return undefined;
    this.#objects.remove(entry);
    this.#count(entry.file, -1);
    return entry.file;
  }

  object(id: string): StoredFile | undefined {
    return this.#objects.get(id)?.file;
  }

  /** From that id on. Change nothing while iterating. */
  *objects(firstId = ''): Generator<StoredFile> {
    for (const { file } of this.#objects.withPrefix('', firstId)) yield file;
  }

  addObject(file: StoredFile): void {
    this.#objects.add({ name: fileIdOf(file), file });
    this.#count(file, 1);
  }

  #count({ sizeBytes }: StoredFile, sign: 1 | -1): void {
    this.#objectTotal.fileCount += sign;
    this.#objectTotal.sizeBytes += sign * sizeBytes;
  }
}
