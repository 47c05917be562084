// `maplejuice status`: a cluster's health at a glance.

import { formatCount, formatSize, printable } from '../../base/index.ts';
import {
  HOW_TO_MERGE,
  describeOtherClusters,
  status,
  type ClusterStatus,
} from '../../client/cluster-methods.ts';
import { ELECTION_MAX_WAIT_MS } from '../../client/connection.ts';
import { hasEnded, listJobs, type JobHeading } from '../../jobs/methods.ts';
import { RpcError, isRpcError } from '../../net/method.ts';
import { retry } from '../../net/retry.ts';
import { describeFull, storeStatus } from '../../sdfs/methods.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { jobTable } from '../jobs/listing.ts';
import { alignColumns, printLine, report } from '../terminal.ts';
import { roleOf } from './members.ts';

const QUEUE_TIMEOUT_MS = 5000;
const SILENCE_MS = 10_000;
const POLL_INTERVAL_MS = 200;
const MAX_QUEUED_SHOWN = 10;
const FULL_ADVICE = 'Writes go on while most of their replicas have room.';

type StoreStatus = NonNullable<typeof storeStatus.response>;

/** Calls wait for a node that is still looking for its cluster, so the user is told the reason before that wait. */
async function explainIfNotJoined({ cluster, signal }: ClusterInvocation): Promise<void> {
  try {
    await cluster.rpc.call({ address: cluster.address }, status, {}, { signal, timeoutMs: SILENCE_MS });
  } catch (error) {
    if (!isRpcError(error, 'no-master')) throw error;
    printLine(`${printable(error.message)} Waiting...`);
  }
}

async function statusAfterElection(invocation: ClusterInvocation): Promise<ClusterStatus> {
  const { cluster, flags, signal } = invocation;
  if (!flags.json) await explainIfNotJoined(invocation);
  const deadlineMs = performance.now() + ELECTION_MAX_WAIT_MS;
  const ask = (): Promise<ClusterStatus> => cluster.callNode(status, {});
  const hasMaster = ({ master }: ClusterStatus): boolean => master !== null;
  const first = await ask();
  if (hasMaster(first)) return first;
  if (!flags.json) printLine('There is no master. Waiting for an election...');
  const maxWaitMs = deadlineMs - performance.now();
  return retry({ maxWaitMs, signal, intervalMs: POLL_INTERVAL_MS, until: hasMaster }, ask);
}

function describeMembers({ members }: ClusterStatus): string {
  const byState = Map.groupBy(members, ({ state }) => state);
  return [...byState].map(([state, group]) => `${group.length} ${state}`).join(', ');
}

function describeSurvival({ master, survivableFailures }: ClusterStatus): string {
  if (master === null) return 'writes have stopped';
  if (survivableFailures === 0) return 'no failure: the loss of one node can stop writes';
  return `${formatCount(survivableFailures, 'failure')} at once, with writes going on`;
}

function describeReplicas({ missing, underReplicated, fewestReplicas }: StoreStatus): string {
  const troubles = [
    ...(missing > 0 ? [`${formatCount(missing, 'block')} on no live node`] : []),
    ...(underReplicated > 0 ? [`${formatCount(underReplicated, 'block')} with too few`] : []),
  ];
  if (troubles.length > 0) return troubles.join(', ');
  return fewestReplicas === null ? 'nothing is stored' : `at least ${fewestReplicas} of every block`;
}

function describeQueue(jobs: JobHeading[] | null): string {
  if (jobs === null) return 'not known, as no master answers';
  const running = jobs.filter(({ state }) => state === 'running');
  const queuedCount = jobs.length - running.length;
  const parts =
    running.length > 1
      ? [`${running.length} are running`]
      : running.map(({ id, description }) => `${id} is running (${description})`);
  return [...parts, ...(queuedCount > 0 ? [`${queuedCount} queued`] : [])].join(', ') || 'none is running';
}

function jobLines(jobs: JobHeading[] | null): string[] {
  if (!jobs?.length) return [];
  const running = jobs.filter(({ state }) => state === 'running');
  const queued = jobs.filter(({ state }) => state === 'queued');
  const moreCount = queued.length - MAX_QUEUED_SHOWN;
  return [
    '',
    ...jobTable([...running, ...queued.slice(0, MAX_QUEUED_SHOWN)]),
    ...(moreCount > 0 ? [`To see ${formatCount(moreCount, 'more queued job')}, run jobs.`] : []),
  ];
}

/** The queue is asked for only once, because a master that has just failed must not hold up the rest of the report. */
async function readQueue({ cluster, signal }: ClusterInvocation): Promise<JobHeading[] | null> {
  try {
    const jobs = await cluster.rpc.call(
      { address: cluster.address },
      listJobs,
      {},
      { signal, timeoutMs: QUEUE_TIMEOUT_MS },
    );
    return jobs.filter((job) => !hasEnded(job));
  } catch (error) {
    if (isRpcError(error, 'no-master', 'unreachable')) return null;
    throw error;
  }
}

function summaryRows(cluster: ClusterStatus, storage: StoreStatus, jobs: JobHeading[] | null): string[][] {
  const full = storage.nodes.filter(({ isFull }) => isFull);
  const asideBytes = storage.nodes.reduce((total, { aside }) => total + (aside?.sizeBytes ?? 0), 0);
  return [
    ['Master', cluster.master ?? 'none'],
    ['Members', describeMembers(cluster)],
    ['Survives', describeSurvival(cluster)],
    ['Files', `${storage.fileCount} (${formatSize(storage.sizeBytes)})`],
    ...(storage.scratch.fileCount > 0 ? [['Job scratch', formatSize(storage.scratch.sizeBytes)]] : []),
    ...(storage.keptBytes ? [['Kept work', formatSize(storage.keptBytes)]] : []),
    ['Replicas', describeReplicas(storage)],
    ...(full.length > 0 ? [['Space', `${describeFull(full)}. ${FULL_ADVICE}`]] : []),
    ['Jobs', describeQueue(jobs)],
    ...(asideBytes > 0 ? [['Set aside', `${formatSize(asideBytes)}; recover --release deletes it`]] : []),
  ];
}

function nodeRows({ members }: ClusterStatus, { nodes }: StoreStatus): string[][] {
  const size = (bytes: number | undefined): string => (bytes === undefined ? '-' : formatSize(bytes));
  const rows = members
    .filter(({ state }) => state !== 'left')
    .map((member) => {
      const space = nodes.find(({ id }) => id === member.nodeId);
      return [
        member.address,
        member.state,
        roleOf(member),
        size(space?.stored.sizeBytes),
        `${size(space?.freeBytes)}${space?.isFull ? ' (full)' : ''}`,
      ];
    });
  return [['ADDRESS', 'STATE', 'ROLE', 'STORED', 'FREE'], ...rows];
}

export async function showStatus(invocation: ClusterInvocation): Promise<void> {
  const cluster = await statusAfterElection(invocation);
  const storage = await invocation.cluster.callNode(storeStatus, {});
  const jobs = cluster.master === null ? null : await readQueue(invocation);
  await report(invocation.flags, { ...cluster, storage, jobs }, [
    ...alignColumns(summaryRows(cluster, storage, jobs)),
    '',
    ...alignColumns(nodeRows(cluster, storage)),
    ...jobLines(jobs),
    ...(cluster.otherClusters.length > 0
      ? ['', describeOtherClusters(cluster.otherClusters), HOW_TO_MERGE]
      : []),
  ]);
  if (cluster.master === null) {
    throw new RpcError(
      'no-master',
      'The cluster has no master. Start its failed nodes again or, if they are lost for good, run recover.',
    );
  }
}
