// `maplejuice cache`: shows or removes the work that is kept for `--resume` and `--incremental`. It loads a cluster's code
// only if it is asked about a cluster.

import {
  OperationError,
  formatCount,
  formatPeriod,
  formatSize,
  printable,
  userName,
} from '../../base/index.ts';
import type { KeptEntry, KeptListing, KeptTotals } from '../../jobs/kept/listing.ts';
import { LocalStore } from '../../jobs/kept/local-store.ts';
import type { ClusterFlags, Invocation } from '../command-entry.ts';
import { alignColumns, printLine, report, reportDone } from '../terminal.ts';
import { localTime } from './listing.ts';
import { namesCluster } from './run.ts';

interface CacheFlags extends ClusterFlags {
  clear?: boolean;
  local?: boolean;
}

function tableOf(entries: KeptEntry[]): string[] {
  const hasJobs = entries.some(({ job }) => job !== undefined);
  const rows = entries.map((entry) => [
    ...(hasJobs ? [entry.job ?? '-'] : []),
    `--${entry.kind}`,
    String(entry.tasks),
    formatSize(entry.sizeBytes),
    localTime(entry.usedMs),
    entry.isRunning ? 'still runs' : localTime(entry.expiresMs),
    entry.command,
  ]);
  const headings = [...(hasJobs ? ['JOB'] : []), 'FOR', 'TASKS', 'SIZE', 'USED', 'EXPIRES', 'COMMAND'];
  return alignColumns([headings, ...rows]);
}

function describeTotals({ tasks, sizeBytes }: KeptTotals): string {
  return `${formatCount(tasks, 'task')} (${formatSize(sizeBytes)})`;
}

async function printListing(flags: CacheFlags, listing: KeptListing): Promise<void> {
  const { entries, limits, folder } = listing;
  const place = folder === undefined ? 'on the cluster' : `in ${folder}`;
  if (entries.length === 0 && !flags.json) return printLine(printable(`No work is kept ${place}.`));
  const bound = limits.sizeBytes === undefined ? '' : `, beyond ${formatSize(limits.sizeBytes)},`;
  await report(flags, listing, [
    ...tableOf(entries),
    '',
    `Kept ${place}: ${describeTotals(listing)}.`,
    `Work is dropped ${formatPeriod(limits.ageMs)} after its last use${bound} and when space is low.`,
  ]);
}

function printCleared(flags: CacheFlags, totals: KeptTotals): Promise<void> {
  const sentence =
    totals.tasks === 0 ? 'There was no kept work to remove.' : `Removed ${describeTotals(totals)}.`;
  return reportDone(flags, totals, sentence);
}

async function onCluster(invocation: Invocation<CacheFlags>): Promise<void> {
  const { withCluster } = await import('../connection.ts');
  const { clearKept, listKept } = await import('../../jobs/methods.ts');
  const user = userName();
  await withCluster(invocation, async ({ cluster, flags }) => {
    if (flags.clear) await printCleared(flags, await cluster.call(clearKept, { user }));
    else await printListing(flags, await cluster.call(listKept, { user }));
  });
}

export async function cache(invocation: Invocation<CacheFlags>): Promise<void> {
  const { flags } = invocation;
  if (namesCluster(flags, [])) return onCluster(invocation);
  const store = LocalStore.open();
  if (typeof store === 'string')
    throw new OperationError(`No work can be kept, because ${store}. Name a folder in MAPLEJUICE_CACHE.`);
  if (!flags.clear) return printListing(flags, store.list());
  const totals = store.clear();
  if (store.list().entries.some(({ isRunning, usedMs }) => !isRunning && usedMs < performance.timeOrigin))
    throw new OperationError(`Cannot remove all of the work in ${store.folder}. Is that folder read-only?`);
  await printCleared(flags, totals);
}
