// Deletes any number of files so that one `restore` undoes it, and refuses the deletions that are likely to be slips.

import { randomUUID } from 'node:crypto';
import { realpathSync } from 'node:fs';
import { UsageError, printable, quote } from '../../base/index.ts';
import {
  actorOf,
  deleteFiles,
  folderName,
  folderPrefix,
  inBatches,
  type Cluster,
  type Deleted,
  type FileCount,
} from '../../sdfs/index.ts';
import type { Comparison } from './put-folder.ts';

/** Every node's main thread waits while one request is applied. */
const NAMES_PER_REQUEST = 10_000;

/** What a command would do to one stored name. `update` changes only the mode or the time, and `purge` drops an old version. */
export interface PlannedChange {
  action: 'store' | 'replace' | 'update' | 'delete' | 'purge';
  name: string;
  sizeBytes: number;
}

export function countOf(files: readonly { sizeBytes: number }[]): FileCount {
  return { fileCount: files.length, sizeBytes: files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0) };
}

export function sumOf(a: FileCount, b: FileCount): FileCount {
  return { fileCount: a.fileCount + b.fileCount, sizeBytes: a.sizeBytes + b.sizeBytes };
}

export class Deletion {
  total: Deleted = countOf([]);
  readonly id = randomUUID();
  readonly #cluster: Cluster;
  readonly #signal: AbortSignal | undefined;
  readonly #purge: boolean;

  constructor(cluster: Cluster, signal: AbortSignal | undefined, purge = false) {
    this.#cluster = cluster;
    this.#signal = signal;
    this.#purge = purge;
  }

  /** A file that is gone by now is no failure. */
  async add(files: readonly { name: string }[]): Promise<void> {
    const common = {
      ignoreMissing: true,
      deletionId: this.id,
      purge: this.#purge,
      by: actorOf(this.#cluster),
    };
    for (const names of inBatches(
      files.map(({ name }) => name),
      NAMES_PER_REQUEST,
    )) {
      const request = { ...common, requestId: randomUUID(), names };
      const deleted = await this.#cluster.call(deleteFiles, request, { signal: this.#signal });
      const purged = deleted.purged && sumOf(deleted.purged, this.total.purged ?? countOf([]));
      this.total = {
        ...sumOf(this.total, deleted),
        isKept: this.total.isKept || deleted.isKept,
        purged: purged ?? this.total.purged,
      };
    }
  }
}

export function refuseSlip(cause: string): never {
  throw new UsageError(`${cause} If you mean it, pass --force.`);
}

function isLocalRoot(path: string): boolean {
  try {
    return realpathSync(path) === '/';
  } catch {
    // Reading the folder then reports the cause.
    return false;
  }
}

/** With their variables not set, `"$SRC/"` and `"$A/$B"` are the root. */
export function checkRoots(path: string, prefix: string, deletes: boolean): void {
  if (isLocalRoot(path))
    refuseSlip(`${printable(path)} is the root of this machine. Is a shell variable not set?`);
  if (deletes && folderName(prefix) === '')
    refuseSlip(
      `--delete on the root of SDFS would delete every file in the cluster that is not in ${printable(path)}.`,
    );
}

/** Refuses a `putdir --delete` whose folder looks unmounted, or whose PREFIX looks as if it lacks a part. */
export function checkDeleteIsIntended(
  path: string,
  prefix: string,
  { changed, identical, gone }: Comparison,
): void {
  const folder = folderName(prefix);
  const files = [...changed, ...identical];
  const isVisible = ({ name }: { name: string }): boolean =>
    !name.startsWith('.', folderPrefix(folder).length);
  const effect = `so --delete would empty ${quote(folder)}`;
  if (files.length === 0)
    refuseSlip(`${printable(path)} is empty or has no file that can be read, ${effect}. Is it mounted?`);
  if (!files.some(isVisible) && gone.some(isVisible))
    refuseSlip(`${printable(path)} has only hidden files, ${effect} of all others. Is it mounted?`);
  const keepsAny = identical.length > 0 || changed.some(({ isReplacing }) => isReplacing);
  if (/\/(\/|$)/.test(prefix) && gone.length > 0 && !keepsAny) {
    const cause = `${printable(path)} has none of the files in ${quote(prefix)}, so --delete would delete them all`;
    refuseSlip(`${cause}. Is a shell variable after a / not set?`);
  }
}
