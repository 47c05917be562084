// The master expires the trash: it advances the trash's clock and chooses the versions that go. It also writes to the
// node log who deleted, replaced or restored what.

import { formatCount, formatSize, printable, quote, type BackgroundTasks } from '../../base/index.ts';
import type { SdfsContext } from '../context.ts';
import type { FileCount } from '../methods.ts';
import { inBatches } from '../batches.ts';
import type { StoredFile } from '../state/block-table.ts';
import { countOf } from '../state/file-tree.ts';
import type { OldVersion, Trash } from '../state/trash.ts';
import { surplusOf, type FileEvent } from '../state/versioning.ts';

const CHECK_EVERY_MS = 500;
/** Each step of the clock costs a Raft entry, and a change of master loses the step that was under way. */
const MAX_CLOCK_STEP_MS = 600_000;
const CLOCK_STEPS_PER_LIFE = 20;
const MAX_DROPPED_AT_ONCE = 5000;
const MAX_LOGGED_NAMES = 10;

function formatFiles({ fileCount, sizeBytes }: FileCount, noun: string): string {
  return `${formatCount(fileCount, noun)} (${formatSize(sizeBytes)})`;
}

function namesOf(files: readonly StoredFile[]): string {
  const names = new Set(files.slice(0, MAX_LOGGED_NAMES).map(({ name }) => quote(name)));
  return [...names].join(', ') + (files.length > MAX_LOGGED_NAMES ? ' and more' : '');
}

function clockStepOf({ header }: Trash): number {
  return Math.min(MAX_CLOCK_STEP_MS, Math.floor(header.retention.keepMs / CLOCK_STEPS_PER_LIFE) + 1);
}

export class TrashExpiry {
  readonly #context: SdfsContext;
  readonly #nowMs: () => number;
  readonly #maxCount: number;
  /** When the current step of the clock began. It is unset while the clock stands still. */
  #stepStartMs: number | undefined;
  /** No name is known to have more old versions than this. Names need checking only when the setting is lowered. */
  #checkedMaxVersions = Infinity;

  constructor(context: SdfsContext, background: BackgroundTasks, nowMs: () => number, maxCount: number) {
    this.#context = context;
    this.#nowMs = nowMs;
    this.#maxCount = maxCount;
    background.repeat('drop old versions', () => this.#step());
  }

  logEvent({ verb, by, files, folder }: FileEvent): void {
    const place = folder === undefined ? '' : ` in ${quote(folder || '/')}`;
    this.#context.log.info(
      `${printable(by)} ${verb} ${formatFiles(countOf(files), 'file')}${place}: ${namesOf(files)}.`,
    );
  }

  /**
   * Drops the versions for good. `cause` continues "Dropped from the trash" in the node log, as a warning if
   * `isEarly`.
   */
  async drop(versions: readonly OldVersion[], cause: string, isEarly: boolean): Promise<void> {
    const files = versions.map(({ file }) => file);
    const dropped = { fileCount: 0, sizeBytes: 0 };
    const chosen = versions.map(({ history, removal }): [string, number] => [history.name, removal.serial]);
    for (const batch of inBatches(chosen, MAX_DROPPED_AT_ONCE)) {
      const result = await this.#context.commit({ type: 'sdfs.drop-versions', versions: batch });
      if ('refusal' in result) continue;
      dropped.fileCount += result.fileCount ?? 0;
      dropped.sizeBytes += result.sizeBytes ?? 0;
    }
    if (dropped.fileCount === 0) return;
    this.#context.log[isEarly ? 'warn' : 'info'](
      `Dropped from the trash ${cause}, ${formatFiles(dropped, 'old version')}: ${namesOf(files)}.`,
    );
  }

  async #step(): Promise<number> {
    if (!this.#context.isCurrent()) return CHECK_EVERY_MS;
    await this.#advanceClock();
    if (!this.#choose()) return CHECK_EVERY_MS;
    // A new master may not have applied the latest change of the settings yet.
    await this.#context.confirmMaster();
    const choice = this.#choose();
    if (choice) await this.drop(choice.versions, choice.cause, choice.isEarly);
    return 0;
  }

  async #advanceClock(): Promise<void> {
    const { trash } = this.#context.namespace;
    if (trash.total.fileCount === 0) {
      this.#stepStartMs = undefined;
      return;
    }
    if (this.#stepStartMs === undefined) {
      // An earlier master's last step may not have been applied yet, and no time may be counted twice.
      await this.#context.confirmMaster();
      this.#stepStartMs = this.#nowMs();
    }
    const elapsedMs = Math.floor(this.#nowMs() - this.#stepStartMs);
    if (elapsedMs < clockStepOf(trash)) return;
    // The entry may be applied even if the commit fails, so its time is not counted again.
    this.#stepStartMs = undefined;
    await this.#context.commit({ type: 'sdfs.advance-clock', elapsedMs });
    // Time that passes while an entry is in flight is left out, so no version is charged for time before its removal.
    this.#stepStartMs = this.#nowMs();
  }

  #choose(): { versions: OldVersion[]; cause: string; isEarly: boolean } | undefined {
    const { trash } = this.#context.namespace;
    const { retention, clockMs } = trash.header;
    const expired: OldVersion[] = [];
    for (const version of trash.oldestFirst().take(MAX_DROPPED_AT_ONCE)) {
      if (clockMs - version.removal.clockMs < retention.keepMs) break;
      expired.push(version);
    }
    if (expired.length > 0) return { versions: expired, cause: 'as their time is over', isEarly: false };
    if (retention.maxVersions < this.#checkedMaxVersions) {
      const versions = trash
        .withPrefix('')
        .flatMap((history) => surplusOf(history, retention.maxVersions))
        .take(MAX_DROPPED_AT_ONCE)
        .toArray();
      if (versions.length > 0)
        return { versions, cause: `to keep ${retention.maxVersions} for each name`, isEarly: false };
    }
    this.#checkedMaxVersions = retention.maxVersions;
    const excessCount = Math.min(trash.total.fileCount - this.#maxCount, MAX_DROPPED_AT_ONCE);
    if (excessCount <= 0) return undefined;
    const cause = `before their time, as the nodes' memory allows ${formatCount(this.#maxCount, 'old version')}`;
    return { versions: trash.oldestFirst().take(excessCount).toArray(), cause, isEarly: true };
  }
}
