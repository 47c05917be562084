// `/metrics`, in Prometheus's text format. The names are listed in docs/dashboard.md, and keep their meaning.

import { Counter, Gauge, Registry } from '@prometheus-io/client';
import packageJson from '../../package.json' with { type: 'json' };
import {
  readOverview,
  readVitals,
  status,
  type ClusterOverview,
  type ClusterStatus,
  type Vitals,
} from '../client/cluster-methods.ts';
import { hasEnded, type JobHeading, type JobProgress, type PhaseProgress } from '../jobs/methods.ts';
import type { HttpApp } from '../net/http-app.ts';
import { blockSpace, type Space } from '../sdfs/blocks/methods.ts';
import { readProgress } from './dashboard-routes.ts';
import { unlessUnavailable, type NodeClient } from './node-client.ts';

type Sample = [labels: Record<string, string>, value: number];

/** A metric whose name ends in `_total` is a counter, and any other is a gauge. */
type MetricFamily = [name: string, help: string, samples: number | Sample[]];

const MEMBER_STATES = ['alive', 'suspect', 'failed'];
const ENDED_STATES = ['succeeded', 'failed', 'cancelled'];
const WAIT_REASONS = ['name', 'after', 'limit', 'starting'] as const;

function labelledBy(label: string, values: Record<string, number>): Sample[] {
  return Object.entries(values).map(([value, amount]) => [{ [label]: value }, amount]);
}

function countStates(items: { state: string }[], states: string[]): Sample[] {
  return states.map((state) => [{ state }, items.filter((item) => item.state === state).length]);
}

function processMetrics(): MetricFamily[] {
  const { user, system } = process.cpuUsage();
  return [
    [
      'maplejuice_build_info',
      'The release that this node runs.',
      labelledBy('version', { [packageJson.version]: 1 }),
    ],
    [
      'process_start_time_seconds',
      'When the node started.',
      Math.round(Date.now() / 1000 - process.uptime()),
    ],
    [
      'process_cpu_seconds_total',
      "CPU time of the node, without its tasks' programs.",
      (user + system) / 1e6,
    ],
    [
      'process_resident_memory_bytes',
      "Memory of the node, without its tasks' programs.",
      process.memoryUsage.rss(),
    ],
  ];
}

function taskMetrics({ ended, loopDelay, ...vitals }: Vitals): MetricFamily[] {
  const byEndState = (amountOf: (row: Vitals['ended'][number]) => number): Sample[] =>
    ended.map((row) => [{ phase: row.phase, state: row.state }, amountOf(row)]);
  const input = labelledBy('source', { local: vitals.localInputBytes, remote: vitals.remoteInputBytes });
  return [
    ['maplejuice_threads', 'Attempts that this node can run at once.', vitals.threads],
    ['maplejuice_running_attempts', 'Attempts that run on this node.', vitals.runningAttempts],
    ['maplejuice_used_slots', "The node's threads that those attempts take.", vitals.usedSlots],
    ['maplejuice_longest_attempt_seconds', 'Age of the oldest running attempt.', vitals.longestRunMs / 1000],
    [
      'maplejuice_longest_silence_seconds',
      'Longest that a running attempt has been silent.',
      vitals.longestSilenceMs / 1000,
    ],
    ['maplejuice_attempts_total', 'Attempts that have ended on this node.', byEndState(({ count }) => count)],
    [
      'maplejuice_attempt_seconds_total',
      'Time that those attempts took.',
      byEndState(({ totalMs }) => totalMs / 1000),
    ],
    ['maplejuice_input_bytes_total', 'Input of the maple attempts that succeeded here.', input],
    [
      'maplejuice_event_loop_delay_p99_seconds',
      "The main thread's usual delay in the last minute.",
      loopDelay.p99Ms / 1000,
    ],
    [
      'maplejuice_event_loop_delay_max_seconds',
      "The main thread's longest delay in the last minute.",
      loopDelay.maxMs / 1000,
    ],
    [
      'maplejuice_event_loop_delay_seconds_total',
      "All of the main thread's delays.",
      loopDelay.totalMs / 1000,
    ],
  ];
}

function diskMetrics({ stored, freeBytes, totalBytes, isFull }: Space): MetricFamily[] {
  return [
    ['maplejuice_stored_bytes', 'Size of the replicas on this node.', stored.sizeBytes],
    ['maplejuice_stored_blocks', 'Replicas on this node.', stored.blockCount],
    ['maplejuice_disk_free_bytes', 'Space that replicas may still take.', freeBytes],
    ['maplejuice_disk_size_bytes', "Size of the data folder's disk.", totalBytes],
    ['maplejuice_disk_full', 'Whether this node lacks room for new blocks.', Number(isFull)],
  ];
}

function clusterMetrics(
  { master, members, survivableFailures }: ClusterStatus,
  overview: ClusterOverview,
): MetricFamily[] {
  const { health, jobs } = overview;
  return [
    ['maplejuice_is_master', 'Whether this node is the master.', Number(overview.isMaster)],
    ['maplejuice_master_changes_total', 'Masters that this node has seen take over.', overview.masterChanges],
    [
      'maplejuice_unapplied_entries',
      'Committed log entries that this node has yet to apply.',
      overview.unappliedEntries,
    ],
    ['maplejuice_cluster_has_master', 'Whether this node knows a live master.', Number(master !== null)],
    ['maplejuice_cluster_election_term', 'Grows with every election.', overview.term],
    ['maplejuice_cluster_members', 'Members, by state.', countStates(members, MEMBER_STATES)],
    [
      'maplejuice_cluster_survivable_failures',
      'Failures at once that writes would survive.',
      survivableFailures,
    ],
    ['maplejuice_cluster_files', 'Files in SDFS.', health.fileCount],
    ['maplejuice_cluster_file_bytes', 'Size of those files, each counted once.', health.sizeBytes],
    ['maplejuice_cluster_trash_files', 'Deleted and replaced files that are kept.', health.trash.fileCount],
    [
      'maplejuice_cluster_trash_bytes',
      'Size of those old versions, each counted once.',
      health.trash.sizeBytes,
    ],
    ['maplejuice_cluster_kept_bytes', 'Work kept for --resume and --incremental.', overview.keptBytes],
    ['maplejuice_cluster_blocks', 'Blocks in SDFS.', health.blockCount],
    ['maplejuice_cluster_missing_blocks', 'Blocks that no live node holds.', health.missing],
    [
      'maplejuice_cluster_under_replicated_blocks',
      'Blocks with too few live replicas.',
      health.underReplicated,
    ],
    ...queueMetrics(jobs),
  ];
}

function secondsSince(timeMs: number): number {
  return Math.max(0, Date.now() - timeMs) / 1000;
}

/** A job that has several waits counts under the last, which usually ends last. */
function waitReasonOf({ waitsFor, runningLimit }: JobHeading): (typeof WAIT_REASONS)[number] {
  const wait = waitsFor?.at(-1);
  if (wait) return wait.name === undefined ? 'after' : 'name';
  return runningLimit === undefined ? 'starting' : 'limit';
}

function queueMetrics(jobs: JobHeading[]): MetricFamily[] {
  const queued = jobs.filter(({ state }) => state === 'queued');
  const byReason = (amountOf: (waiting: JobHeading[]) => number): Sample[] =>
    WAIT_REASONS.map((reason) => [
      { reason },
      amountOf(queued.filter((job) => waitReasonOf(job) === reason)),
    ]);
  const longestWait = ([oldest]: JobHeading[]): number => (oldest ? secondsSince(oldest.submittedMs) : 0);
  const lastEnds = ENDED_STATES.map((state): Sample => {
    const timesMs = jobs.map((job) => (job.state === state ? (job.endedMs ?? 0) : 0));
    return [{ state }, Math.max(0, ...timesMs) / 1000];
  });
  return [
    ['maplejuice_cluster_jobs', 'Jobs that have not ended.', countStates(jobs, ['queued', 'running'])],
    ['maplejuice_cluster_queued_jobs', 'Queued jobs, by why they wait.', byReason(({ length }) => length)],
    ['maplejuice_cluster_longest_queued_seconds', 'Age of the oldest of them, or 0.', byReason(longestWait)],
    ['maplejuice_cluster_last_job_end_timestamp_seconds', 'When a job last ended so, or 0.', lastEnds],
  ];
}

/**
 * Only a job that has not ended has series, so the limits of the queue bound their number. The label is `job_id`,
 * because Prometheus gives every series a `job` of its own.
 */
function jobMetrics(jobs: JobHeading[]): MetricFamily[] {
  const open = jobs.filter((job) => !hasEnded(job));
  const infos = open.map(({ id, name = '', user = '', host = '', priority = 'normal' }): Sample => [
    { job_id: id, name, user, host, priority },
    1,
  ]);
  const waits = open
    .filter(({ state }) => state === 'queued')
    .map((job): Sample => {
      const { job: awaited = '', name = '' } = job.waitsFor?.at(-1) ?? {};
      const labels = { job_id: job.id, reason: waitReasonOf(job), waits_for: awaited, sdfs_name: name };
      return [labels, secondsSince(job.submittedMs)];
    });
  const ages = open.flatMap(({ id, startedMs }): Sample[] =>
    startedMs === undefined ? [] : [[{ job_id: id }, secondsSince(startedMs)]],
  );
  return [
    ['maplejuice_job_info', 'The label, submitter and priority of a job that has not ended.', infos],
    ['maplejuice_job_queued_seconds', 'Age of a queued job, with what it waits for.', waits],
    ['maplejuice_job_running_seconds', 'Time since a running job started.', ages],
  ];
}

function progressMetrics(running: JobProgress[]): MetricFamily[] {
  const byJob = (amountOf: (job: JobProgress) => number): Sample[] =>
    running.map((job) => [{ job_id: job.id }, amountOf(job)]);
  const byPhase = (amountOf: (phase: PhaseProgress) => number): Sample[] =>
    running.flatMap(({ id, progress }): Sample[] =>
      progress ? [[{ job_id: id, phase: progress.kind }, amountOf(progress)]] : [],
    );
  return [
    [
      'maplejuice_job_slots',
      'Slots that a running job holds.',
      byJob(({ progress }) => progress?.slots.held ?? 0),
    ],
    [
      'maplejuice_job_retries',
      'Its attempts that failed and were tried again.',
      byJob(({ retryCount }) => retryCount),
    ],
    ['maplejuice_job_tasks', 'Tasks of its present phase.', byPhase(({ taskCount }) => taskCount)],
    ['maplejuice_job_done_tasks', 'Those that are done.', byPhase(({ doneTasks }) => doneTasks)],
    ['maplejuice_job_input_bytes', 'Input of its present phase.', byPhase(({ totalBytes }) => totalBytes)],
    [
      'maplejuice_job_done_bytes',
      'The part that has been read or reused.',
      byPhase(({ doneBytes }) => doneBytes),
    ],
    [
      'maplejuice_job_reused_bytes',
      'The part that has been reused.',
      byPhase(({ reused }) => reused?.bytes ?? 0),
    ],
  ];
}

/** The figures are kept by other threads, so each scrape fills a registry of its own. */
function registryOf(families: MetricFamily[]): Registry {
  const registry = new Registry();
  for (const [name, help, given] of families) {
    const samples: Sample[] = typeof given === 'number' ? [[{}, given]] : given;
    const [first] = samples;
    if (!first) continue;
    const settings = { name, help, labelNames: Object.keys(first[0]), registers: [registry] };
    const metric = name.endsWith('_total') ? new Counter(settings) : new Gauge(settings);
    for (const [labels, value] of samples) metric.inc(labels, value);
  }
  return registry;
}

export function serveMetrics(app: HttpApp, node: NodeClient): void {
  app.get('/metrics', async (_request, reply) => {
    const [vitals, space, cluster, overview] = await Promise.all([
      unlessUnavailable(node.callShared(readVitals, {})),
      unlessUnavailable(node.callShared(blockSpace, {})),
      unlessUnavailable(node.callShared(status, {})),
      unlessUnavailable(node.callShared(readOverview, {})),
    ]);
    const jobs = overview?.isMaster ? overview.jobs : [];
    const running = await readProgress(node, jobs);
    const isReady = Boolean(cluster?.master && overview?.isCurrent);
    const registry = registryOf([
      ...processMetrics(),
      ['maplejuice_ready', 'Whether /readyz succeeds.', Number(isReady)],
      ...(vitals ? taskMetrics(vitals) : []),
      ...(space ? diskMetrics(space) : []),
      ...(cluster && overview ? clusterMetrics(cluster, overview) : []),
      ...jobMetrics(jobs),
      ...progressMetrics([...running.values()]),
    ]);
    return reply.type(registry.contentType).send(await registry.metrics());
  });
}
