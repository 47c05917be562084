// Gathers the cluster's page from every member.

import { formatDuration } from '../base/index.ts';
import { readOutlook, readVitals, status, type ListedMember } from '../client/index.ts';
import { hasEnded } from '../jobs/index.ts';
import { blockSpace } from '../sdfs/index.ts';
import { unlessUnavailable, type OwnNode } from './own-node.ts';
import type { ClusterEvent, ClusterView, JobHeading, MemberView } from './views.ts';

const MAX_EVENTS = 30;
const MEMBER_SILENCE_MS = 1500;

async function viewMember({ rpc }: OwnNode, member: ListedMember): Promise<MemberView> {
  if (member.state !== 'alive') return member;
  const peer = { id: member.nodeId, address: member.address };
  const options = { timeoutMs: MEMBER_SILENCE_MS };
  const [vitals, space] = await Promise.all([
    unlessUnavailable(rpc.call(peer, readVitals, {}, options)),
    unlessUnavailable(rpc.call(peer, blockSpace, {}, options)),
  ]);
  return { ...member, vitals, space };
}

function latestEventOf({ id: job, state, startedMs, endedMs }: JobHeading): ClusterEvent[] {
  const timeMs = endedMs ?? startedMs;
  if (timeMs === undefined) return [];
  const verb = state === 'cancelled' ? 'was cancelled' : state;
  const after = startedMs === undefined ? '' : ` after ${formatDuration(Math.max(0, timeMs - startedMs))}`;
  const message = state === 'running' ? 'has started.' : `${verb}${after}.`;
  return [{ timeMs, level: state === 'failed' ? 'error' : 'info', job, message }];
}

export async function viewCluster(node: OwnNode): Promise<ClusterView> {
  const [{ master, survivableFailures, members }, { health, jobs, events }] = await Promise.all([
    node.shared(status, {}),
    node.shared(readOutlook, {}),
  ]);
  return {
    master,
    survivableFailures,
    members: await Promise.all(members.map((member) => viewMember(node, member))),
    health,
    unfinishedJobs: jobs.filter((job) => !hasEnded(job)),
    events: [...events, ...jobs.flatMap(latestEventOf)]
      .sort((a, b) => a.timeMs - b.timeMs)
      .slice(-MAX_EVENTS)
      .reverse(),
  };
}
