// Keeps the user told while a cluster has a job: its place in the queue, progress on a terminal, and retries.

import { formatCount, formatSize, printable, quote, shellWord } from '../../base/index.ts';
import { followJob } from '../../client/index.ts';
import {
  cancelJob,
  releaseResult,
  type JobHeading,
  type JobView,
  type PrefixMatch,
} from '../../jobs/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import type { Progress } from '../progress-bar.ts';
import { printRetry } from '../run/messages.ts';
import { colour, isTerminal, printLine, printWarning } from '../terminal.ts';

const BAR_INTERVAL_MS = 200;
const NOTICE_INTERVAL_MS = 1000;
const CANCEL_MAX_WAIT_MS = 5000;

interface Bar {
  show(view: JobView): void;
  clear(): void;
  close(): void;
}

async function startBar(): Promise<Bar> {
  const { ProgressBar } = await import('../progress-bar.ts');
  const { progressOf } = await import('../run/progress.ts');
  let current: Progress | undefined;
  const bar = new ProgressBar(() => current);
  return {
    show: ({ progress }) => {
      const next = progress?.totalBytes ? progressOf(progress, performance.now()) : undefined;
      current = next && next.label === current?.label ? { ...next, startedMs: current.startedMs } : next;
    },
    clear: () => bar.clear(),
    close: () => bar.close(),
  };
}

export function describeMatch({ source, count, names }: PrefixMatch): string {
  const more = count > names.length ? `, and ${count - names.length} more` : '';
  return `${quote(source)} begins the names of ${formatCount(count, 'file')}: ${names.join(', ')}${more}.`;
}

function noticesOf({ id, jobsAhead = 0, matches = [] }: JobView): [topic: string, text: string][] {
  const notices = matches.map((match): [string, string] => [`match ${match.source}`, describeMatch(match)]);
  return jobsAhead > 0 ? [['queue', `${id} is queued behind ${formatCount(jobsAhead, 'job')}.`]] : notices;
}

/** `isOwn` says that this command submitted the job. */
export async function watchUntilEnd(
  { cluster, flags, signal }: ClusterInvocation,
  id: string,
  isOwn: boolean,
): Promise<JobView> {
  const isQuiet = Boolean(flags.quiet || flags.json);
  const bar = isTerminal && !isQuiet ? await startBar() : undefined;
  const toldTopics = new Set<string>();
  const tell = (print: () => void): void => {
    bar?.clear();
    if (!isQuiet) print();
  };
  try {
    return await followJob(cluster, id, {
      signal,
      intervalMs: bar ? BAR_INTERVAL_MS : NOTICE_INTERVAL_MS,
      isReached: isOwn,
      onView: (view) => {
        bar?.show(view);
        for (const [topic, text] of noticesOf(view)) {
          if (!toldTopics.has(topic)) tell(() => printLine(printable(text)));
          toldTopics.add(topic);
        }
      },
      onRetry: ({ task, attempt, node }) => tell(() => printRetry(task, attempt, node)),
      onOutage: () => tell(() => printLine(colour.yellow('The cluster does not answer. Waiting for it...'))),
    });
  } finally {
    bar?.close();
  }
}

/** The command that takes a job up again. With an `output`, it also fetches the result. */
export function waitCommand({ cluster, flags }: ClusterInvocation, id: string, output?: string): string {
  const fetching = output === undefined ? [] : ['-o', output, ...(flags.force ? ['--force'] : [])];
  const secret = typeof flags.secretFile === 'string' ? ['--secret-file', flags.secretFile] : [];
  return ['maplejuice', 'wait', id, ...fetching, '--node', cluster.addresses.join(), ...secret]
    .map(shellWord)
    .join(' ');
}

/** In this machine's time zone. Swedish writes it as ISO 8601 does. */
export function localTime(timeMs: number): string {
  return new Date(timeMs).toLocaleString('sv');
}

export function describeKeptResult(
  invocation: ClusterInvocation,
  { id, keptResult }: JobHeading,
): string | undefined {
  if (keptResult === undefined) return undefined;
  const { sizeBytes, expiresMs } = keptResult;
  return `The result of ${id} (${formatSize(sizeBytes)}) waits until ${localTime(expiresMs)}. To fetch it: ${waitCommand(invocation, id, 'OUTPUT')}`;
}

/** For a command that was interrupted, whose own signal has aborted. */
export async function abandonJob(
  { cluster }: ClusterInvocation,
  id: string,
  keepsOutput: boolean,
): Promise<void> {
  const signal = AbortSignal.timeout(CANCEL_MAX_WAIT_MS);
  try {
    const { state } = await cluster.call(cancelJob, { id }, { signal });
    if (state !== 'succeeded') return;
    if (keepsOutput) printWarning(`${id} had succeeded already, so its output stays.`);
    else await cluster.call(releaseResult, { id }, { signal });
  } catch {
    printWarning(`The cluster did not answer, so ${id} may go on. To stop it: maplejuice cancel ${id}`);
  }
}
