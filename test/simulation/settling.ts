// What must come true once the faults have stopped.

import { isLive } from '../../src/membership/member.ts';
import type { ClusterState } from '../../src/node/cluster-state.ts';
import { voterCountFor } from '../../src/raft/voter-policy.ts';
import { uncompacted } from './append-load.ts';
import { leftoversOfJobs } from './executor-checks.ts';
import type { Machine } from './machine.ts';
import { overdue } from './trash-checks.ts';
import { world, type Failure } from './world.ts';

function disagreement(machines: Machine[]) {
  const outsider = machines.find(({ member }) => !member);
  if (outsider) return `${outsider.host} is no member.`;
  const listOf = ({ member }: Machine) =>
    member!.view
      .members()
      .map(({ address, state, isLeaving }) => `${address} ${state}${isLeaving ? ' leaving' : ''}`)
      .join(', ');
  const [first] = machines;
  const different = machines.find((machine) => listOf(machine) !== listOf(first));
  if (different)
    return `${first.host} lists ${listOf(first)}, and ${different.host} lists ${listOf(different)}.`;
  const { view, master, status } = first.member!;
  if (!master || machines.some(({ member }) => member!.master?.id !== master.id))
    return 'They have no common master.';
  const live = view.members().filter(isLive);
  const isRight = ({ id, state, isLeaving }) =>
    state === 'alive' && !isLeaving && machines.some(({ member }) => member!.id === id);
  if (live.length !== machines.length || !live.every(isRight))
    return `${machines.length} nodes run, and they list ${listOf(first)}.`;
  const voterCount = live.filter(({ id }) => status.voters.includes(id)).length;
  if (2 * voterCount <= status.voters.length) return 'The master has no majority, and has yet to notice.';
  if (voterCount < voterCountFor(live.length)) return `Only ${voterCount} of ${live.length} nodes vote.`;
  const lagging = machines.find(
    ({ member }) => member!.status.appliedIndex !== status.appliedIndex || !member!.isQuiescent,
  );
  return (
    lagging &&
    `${lagging.host} is at entry ${lagging.member!.status.appliedIndex}, and ${first.host} at ${status.appliedIndex}.`
  );
}

function missingReplica(machines: Machine[], { namespace }: ClusterState) {
  for (const { holderIds, replicas, blocks } of namespace.blocks.groups()) {
    const holders = machines.filter(({ member }) => holderIds.includes(member!.id));
    if (holders.length === 0 && !world.isWithinPromise) continue;
    for (const { id, file } of blocks) {
      const soundCount = holders.filter(({ disk }) => disk.hasSound(id)).length;
      if (soundCount !== holders.length || soundCount !== Math.min(replicas, machines.length))
        return `${id} of "${file.name}" is listed on ${holders.map(({ host }) => host)}, and sound on ${soundCount} of them.`;
    }
  }
}

function garbage(machines: Machine[], { namespace, jobs }: ClusterState) {
  const { uploads, retired, holds, blocks } = namespace;
  if (uploads.open.size > 0) return `Upload ${[...uploads.open.keys()]} is open.`;
  if (retired.size > 0) return `The deleted file ${[...retired.keys()]} has its blocks.`;
  if (holds.pinnedCount > 0) return 'A job still has pins.';
  if (holds.objectTotal.fileCount > 0 && jobs.kept.jobs.size === 0) return 'A job still has objects.';
  for (const { host, disk, member } of machines) {
    const isLastResort = (id: string) => !world.isWithinPromise && blocks.corruptOn.has(id);
    const stray = [...disk.blocks.keys()].find((id) => !blocks.holds(member!.id, id) && !isLastResort(id));
    if (stray)
      return `${host} has ${stray}, which is ${namespace.statusOfBlock(stray)} and not listed on it.`;
  }
  return machines.map(leftoversOfJobs).find(Boolean);
}

/** Returns the first check that does not hold yet. */
export function findUnsettled(): Failure | undefined {
  const machines = world.machines.filter(({ isRetired }) => !isRetired);
  const state = machines[0].member?.state;
  const disagreeing = disagreement(machines);
  world.sharingChecks.checkServed(!disagreeing);
  const checks = {
    'lists agree': () => disagreeing,
    'replicas are restored': () => missingReplica(machines, state!),
    'jobs finish': () =>
      !state!.jobs.isIdle &&
      `${[...state!.jobs.running.keys(), ...state!.jobs.queued.keys()].join()} has not ended.`,
    'files are compacted': () => uncompacted(state!.namespace, machines.length),
    'garbage is gone': () => garbage(machines, state!),
    'old versions go': () => overdue(state!.namespace),
  };
  for (const [check, findProblem] of Object.entries(checks)) {
    const message = findProblem();
    if (message) return { check, message };
  }
}

/** Nodes that have applied the same log, by whatever mix of entries and snapshots, must hold the same. */
export function checkStatesAgree() {
  const members = world.machines.filter(({ member }) => member);
  const [first, ...others] = members.map(({ member }) => [...member!.state.snapshot()].join('\n'));
  const different = others.findIndex((snapshot) => snapshot !== first);
  if (different >= 0)
    world.fail(
      'states agree',
      `${members[0].host} holds\n${first}\nand ${members[different + 1].host} holds\n${others[different]}`,
    );
}
