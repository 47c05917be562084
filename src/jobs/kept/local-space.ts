// Makes kept work give way before a disk fills. Earlier jobs' work goes first, and then the links that the running job
// holds only for a resume.

import { isLowOnSpace } from './local-files.ts';
import type { LocalStore } from './local-store.ts';

const CHECK_INTERVAL_MS = 100;
/** A disk may stay low for other reasons, and then the store is not searched at every check. */
const SEARCH_INTERVAL_MS = 5000;

/** The running job's side of it. */
export interface LinkHolder {
  /** Whether the job has a link to this attempt's output, so that removing another would free nothing. */
  holds(id: string): boolean;
  /** Drops the links that the job can do without. Returns whether there were any. */
  dropSpareLinks(isFull: boolean): boolean;
}

export class SpaceWatch {
  /** It grows whenever something is removed. */
  removalCount = 0;
  readonly #holder: LinkHolder | undefined;
  readonly #store: LocalStore | undefined;
  readonly #scratchFolder: string;
  readonly #timer = setInterval(() => this.check(), CHECK_INTERVAL_MS);
  /** When the store was last searched in vain, by the folder whose disk was low. */
  readonly #searchedMs = new Map<string, number>();

  constructor(store: LocalStore | undefined, scratchFolder: string, holder: LinkHolder | undefined) {
    this.#holder = holder;
    this.#store = store;
    this.#scratchFolder = scratchFolder;
    this.check();
  }

  /** Kept work is only on the disks of the scratch folder and of the store. */
  check(): void {
    const scratch = this.#scratchFolder;
    if (!this.#hasRoomAfterSearch(scratch) && this.#dropSpareLinks(false)) this.#hasRoomAfterSearch(scratch);
    if (this.#store) this.#hasRoomAfterSearch(this.#store.folder);
  }

  /** A task has found the disk full, so all that can go from it does. The free space says nothing of a quota. */
  freeAll(): void {
    this.#dropSpareLinks(true);
    this.#search(this.#scratchFolder, Infinity);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #hasRoomAfterSearch(folder: string): boolean {
    if (!isLowOnSpace(folder)) return true;
    if (performance.now() - (this.#searchedMs.get(folder) ?? -Infinity) < SEARCH_INTERVAL_MS) return false;
    this.#search(folder, 0);
    if (!isLowOnSpace(folder)) return true;
    this.#searchedMs.set(folder, performance.now());
    return false;
  }

  #search(folder: string, wantedBytes: number): void {
    if (this.#store?.makeRoom(folder, (id) => this.#holder?.holds(id) ?? false, wantedBytes))
      this.removalCount++;
  }

  #dropSpareLinks(isFull: boolean): boolean {
    if (!this.#holder?.dropSpareLinks(isFull)) return false;
    this.removalCount++;
    this.#searchedMs.clear();
    return true;
  }
}
