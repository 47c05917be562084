// The files that were deleted or replaced and are still kept, by name and by age. An old version belongs to
// the name that it had, and a rename leaves it there.

import type { CommandOf } from './commands.ts';
import type { FileCount, Retention } from '../methods.ts';
import type { StoredFile } from './block-table.ts';
import { NameIndex } from './name-index.ts';

/** A Raft log that never set the retention is replayed with these values, so they are part of the stored format. */
const FIRST_RETENTION: Retention = { keepMs: 7 * 24 * 3_600_000, maxVersions: 5 };

/** Describes the deletion or replacement that one Raft entry made. */
export interface Removal {
  /** The serial rises by one with each removal. */
  readonly serial: number;
  /** The removal's age counts from this reading of the trash's clock. */
  readonly clockMs: number;
  /** Set once the step of the clock in which the removal was made has ended. */
  readonly isAging?: true;
  /** The master's time of day. It is only shown to users, and expiry does not depend on it. */
  readonly atMs: number;
  readonly by: string;
  /** All the entries of one deletion share this id. A replacement has none. */
  readonly deletionId?: string | undefined;
  /**
   * All the replacements of one `putdir`, `cp` or `restore` share this id. A `putdir` gives its deletion the same one.
   */
  readonly changeId?: string | undefined;
}

/** The id that `restore --change` takes. */
export function changeIdOf({ deletionId, changeId }: Removal): string | undefined {
  return deletionId ?? changeId;
}

export interface OldVersion {
  readonly file: StoredFile;
  removal: Removal;
  readonly history: History;
  earlier: OldVersion | undefined;
  later: OldVersion | undefined;
}

export interface History {
  readonly name: string;
  /** The versions are oldest first, and there is always at least one. */
  versions: OldVersion[];
}

/** A snapshot stores this as it is, so its fields are a stored format. */
export interface TrashHeader {
  retention: Retention;
  /**
   * The total time for which masters have seen the trash hold something. A wrong time of day cannot expire anything.
   */
  clockMs: number;
  lastSerial: number;
}

export function numberOf(file: StoredFile): number {
  return file.version ?? 1;
}

export class Trash {
  header: TrashHeader = { retention: FIRST_RETENTION, clockMs: 0, lastSerial: 0 };
  readonly #histories = new NameIndex<History>();
  readonly #total = { fileCount: 0, sizeBytes: 0 };
  #oldest: OldVersion | undefined;
  #newest: OldVersion | undefined;

  get total(): Readonly<FileCount> {
    return this.#total;
  }

  /** Adds one step to the clock. The step began before the latest removals, so it does not count towards their age. */
  advanceClock(elapsedMs: number): void {
    const clockMs = this.header.clockMs + elapsedMs;
    this.header.clockMs = clockMs;
    let aging: Removal | undefined;
    for (let version = this.#newest; version && !version.removal.isAging; version = version.earlier) {
      // The removal is replaced and not changed, because a snapshot may still be reading it.
      if (aging?.serial !== version.removal.serial) aging = { ...version.removal, clockMs, isAging: true };
      version.removal = aging;
    }
  }

  setRetention({ keepMs, maxVersions }: CommandOf<'sdfs.set-retention'>['retention']): void {
    const old = this.header.retention;
    this.header.retention = { keepMs: keepMs ?? old.keepMs, maxVersions: maxVersions ?? old.maxVersions };
  }

  /** Returns the name's old versions, oldest first. */
  versionsOf(name: string): readonly OldVersion[] {
    return this.#histories.get(name)?.versions ?? [];
  }

  /** Yields the histories in byte order, from `start` on. The trash must not change during the iteration. */
  withPrefix(prefix: string, start?: string): Generator<History> {
    return this.#histories.withPrefix(prefix, start);
  }

  /** Looks up many names quickly. They must be asked for in byte order, with no change in between. */
  finder(): (name: string) => History | undefined {
    return this.#histories.finder();
  }

  /** The trash must not change during the iteration. */
  *oldestFirst(): Generator<OldVersion> {
    for (let version = this.#oldest; version; version = version.later) yield version;
  }

  /** The files must be in the byte order of their names. */
  add(files: readonly StoredFile[], removal: Removal): OldVersion[] {
    const find = this.finder();
    const fresh: History[] = [];
    const added = files.map((file) => {
      const known = find(file.name);
      const history = known ?? { name: file.name, versions: [] };
      const version: OldVersion = { file, removal, history, earlier: this.#newest, later: undefined };
      history.versions = known ? known.versions.concat(version) : [version];
      if (!known) fresh.push(history);
      if (this.#newest) this.#newest.later = version;
      this.#newest = version;
      this.#oldest ??= version;
      this.#count(file, 1);
      return version;
    });
    this.#histories.addAll(fresh);
    return added;
  }

  /** This is quickest when the versions are in the byte order of their names. */
  remove(versions: readonly OldVersion[]): void {
    const emptied: History[] = [];
    for (const version of versions) {
      const { history, earlier, later } = version;
      if (history.versions.length === 1) emptied.push(history);
      else history.versions = history.versions.filter((other) => other !== version);
      if (earlier) earlier.later = later;
      else this.#oldest = later;
      if (later) later.earlier = earlier;
      else this.#newest = earlier;
      this.#count(version.file, -1);
    }
    this.#histories.removeAll(emptied);
  }

  #count({ sizeBytes }: StoredFile, sign: 1 | -1): void {
    this.#total.fileCount += sign;
    this.#total.sizeBytes += sign * sizeBytes;
  }
}
