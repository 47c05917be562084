// What the file commands share: a transfer's progress bar, warnings and question, the words for files and versions,
// and the report of `--dry-run`.

import {
  formatCount,
  formatPeriod,
  formatSize,
  printable,
  readWholeNumber,
  shellWord,
} from '../../base/index.ts';
import type { PlannedChange } from '../../client/files/deletion.ts';
import { slicesOf } from '../../sdfs/batches.ts';
import type { FileCount, RecentWrites, RemovalInfo } from '../../sdfs/methods.ts';
import type { TransferProgress } from '../../sdfs/transfer/transfer.ts';
import type { ClusterFlags, ClusterInvocation, OutputFlags } from '../command-entry.ts';
import { confirm } from '../confirm.ts';
import type { Progress, ProgressBar } from '../progress-bar.ts';
import { formatJson, isTerminal, printLine, printWarning, writeOutput } from '../terminal.ts';

const CONFIRMATION_TIMEOUT_MS = 30_000;
/** This is long because a large folder is changed in steps, and the answer comes after the last. */
export const FOLDER_TIMEOUT_MS = 60_000;

/** The options of the file commands. Each command defines only some of them. */
export interface FileFlags extends ClusterFlags {
  change?: string;
  delete?: boolean;
  depth?: string;
  dryRun?: boolean;
  empty?: boolean;
  fileVersion?: string;
  force?: boolean;
  glob?: boolean;
  keys?: boolean;
  purge?: boolean;
  replicas?: string;
  stale?: boolean;
  trashTime?: string;
  trashVersions?: string;
}

export type FileInvocation = ClusterInvocation<FileFlags>;

export interface Display {
  signal: AbortSignal;
  onProgress: (progress: TransferProgress) => void;
  onWarning: (message: string) => void;
  confirmOverwrite: (recent: RecentWrites) => Promise<boolean>;
}

export function describeFiles({ fileCount, sizeBytes }: FileCount): string {
  return `${formatCount(fileCount, 'file')} (${formatSize(sizeBytes)})`;
}

export function describeOldVersions({ fileCount, sizeBytes }: FileCount): string {
  return `${formatCount(fileCount, 'old version')} (${formatSize(sizeBytes)})`;
}

export function shownTime(timeMs: number): string {
  return new Date(timeMs).toISOString().replace(/\.\d+/, '');
}

export function describeRemoval({ reason, atMs, by, remainingMs }: RemovalInfo): string {
  return `${reason} ${shownTime(atMs)} by ${by}, ${formatPeriod(remainingMs)} left`;
}

/** Returns the command that undoes a change. Without `changeId` it undoes the last deletion under that name. */
export function restoreCommand(name: string, changeId?: string): string {
  const word = shellWord(name.startsWith('-') ? `./${name}` : name || '/');
  return `maplejuice restore ${word}${changeId === undefined ? '' : ` --change ${changeId}`}`;
}

export function versionOf({ fileVersion }: { fileVersion?: string }): number | undefined {
  return fileVersion === undefined
    ? undefined
    : readWholeNumber('--file-version', fileVersion, 1, Number.MAX_SAFE_INTEGER);
}

function overwriteQuestion({ count, name, ageMs }: RecentWrites): string {
  const others = count > 1 ? `, and ${formatCount(count - 1, 'other file')} in the last minute` : '';
  return `${name} was written ${Math.round(ageMs / 1000)} s ago${others}. Overwrite?`;
}

export async function withDisplay<Result>(
  label: string,
  signal: AbortSignal,
  transfer: (display: Display) => Promise<Result>,
): Promise<Result> {
  let startedMs = performance.now();
  let latest: Progress | undefined;
  let isAsking = false;
  const bar: ProgressBar | undefined = isTerminal
    ? new (await import('../progress-bar.ts')).ProgressBar(() => (isAsking ? undefined : latest))
    : undefined;
  try {
    return await transfer({
      signal,
      onProgress: ({ doneBytes, totalBytes, doneFiles, totalFiles }) => {
        const count = totalFiles > 1 ? `${doneFiles}/${totalFiles} files` : undefined;
        latest = { label, doneBytes, totalBytes, startedMs, count };
      },
      onWarning: (message) => {
        bar?.clear();
        printWarning(message);
      },
      confirmOverwrite: async (recent) => {
        const askedMs = performance.now();
        isAsking = true;
        bar?.clear();
        const isConfirmed = await confirm(overwriteQuestion(recent), CONFIRMATION_TIMEOUT_MS, signal);
        isAsking = false;
        startedMs += performance.now() - askedMs;
        return isConfirmed;
      },
    });
  } finally {
    bar?.close();
  }
}

const CHANGES_PER_WRITE = 2000;
const ACTION_WIDTH = 'replace'.length;

/**
 * Prints a line for each planned change, or one JSON object. `result` is what the real command would print under
 * `--json`, and `sentence` says the same for people.
 */
export async function reportDryRun(
  flags: OutputFlags,
  changes: PlannedChange[],
  result: object,
  sentence: string,
): Promise<void> {
  if (flags.json) {
    const rows = changes.map(({ action, name, sizeBytes }) => ({ action, name, size: sizeBytes }));
    return writeOutput(`${formatJson({ ...result, dryRun: true, changes: rows })}\n`);
  }
  for (const slice of slicesOf(changes, CHANGES_PER_WRITE)) {
    const lines = slice.map(({ action, name }) => `${action.padEnd(ACTION_WIDTH)}  ${printable(name)}\n`);
    await writeOutput(lines.join(''));
  }
  printLine(printable(`${sentence} Nothing was changed.`));
}
