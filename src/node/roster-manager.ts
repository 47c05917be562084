// The master's work on the roster: it admits nodes, decommissions them, removes dead ones, and hands over its role.

import { OperationError } from '../base/index.ts';
import { HOW_TO_MERGE, identify } from '../client/cluster-methods.ts';
import { isLive } from '../membership/member.ts';
import { RpcError, isRpcError } from '../net/method.ts';
import type { RunningSdfs } from '../sdfs/context.ts';
import type { Admission } from './data-folder.ts';
import { refuseDuplicateId } from './discovery.ts';
import { noMaster, type ClusterMember, type LocalMember, type MasterCalls } from './local-member.ts';
import { admit, decommission, handOver } from './peer-methods.ts';

export const MAX_MEMBERS = 256;
const REACHABLE_TIMEOUT_MS = 3000;
const SWEEP_INTERVAL_MS = 5000;
/** A dead member is listed this long, unless a new node takes its address. It may still return later. */
const DEAD_LISTED_MS = 24 * 3600_000;

/** The master calls a newcomer back, because a member that the others cannot reach would be marked failed at once. */
async function checkReachable({ node }: LocalMember, id: string, address: string): Promise<void> {
  try {
    await node.rpc.call({ id, address }, identify, {}, { timeoutMs: REACHABLE_TIMEOUT_MS });
  } catch (error) {
    if (!isRpcError(error, 'unreachable', 'wrong-node', 'wrong-secret')) throw error;
    throw new OperationError(
      `The master, ${node.address}, cannot reach this node at ${address}. ` +
        'Give --bind or --advertise an address that it can reach, and open the port for TCP and UDP.',
    );
  }
}

async function admitNode(
  self: LocalMember,
  id: string,
  address: string,
  ownClusterId?: string,
): Promise<Admission> {
  const { clusterId } = self.admission;
  const { roster } = self.state;
  if ((ownClusterId ?? clusterId) !== clusterId)
    throw new RpcError('other-cluster', 'That is another cluster.');
  const isNew = !roster.get(id);
  if (isNew && self.view.members().filter(isLive).length >= MAX_MEMBERS) {
    throw new OperationError(`A cluster has ${MAX_MEMBERS} members at most.`);
  }
  await refuseDuplicateId(self.node, { id, address }, roster.get(id)?.address);
  await checkReachable(self, id, address);
  self.view.noteAddress({ id, address });
  // One copy is enough here. A newcomer takes no entries before it has its answer, so waiting for its copy would
  // never end.
  await self.commit({ type: 'roster.admit', id, address, timeMs: Date.now() }, undefined, 1);
  const entry = roster.get(id);
  if (!entry) throw noMaster('it changed during the request');
  if (isNew) self.node.log.info(`Admitted ${address} as member ${entry.number}.`);
  const peers = self.view
    .members()
    .map((peer) => ({ id: peer.id, number: peer.number, address: peer.address }));
  return { clusterId, number: entry.number, joinedMs: entry.joinedMs, peers };
}

async function decommissionNode(self: LocalMember, sdfs: RunningSdfs, id: string): Promise<boolean> {
  await self.asMaster(() => self.raft.confirmLeadership());
  const member = self.view.get(id);
  if (!member) return true;
  const hasSuccessor = self.view
    .members()
    .some((other) => other.id !== id && isLive(other) && !other.isLeaving);
  const obstacle = hasSuccessor
    ? await sdfs.leaveObstacle(id)
    : 'No other live member could take over its files, or what `trash` lists.';
  if (member.isLeaving === (obstacle !== undefined)) {
    await self.commit({ type: 'roster.mark-leaving', id, isLeaving: obstacle === undefined });
  }
  if (obstacle !== undefined) {
    const advice =
      self.view.members().length === 1 || self.otherClusters.length > 0 ? ` ${HOW_TO_MERGE}` : '';
    throw new RpcError('cannot-leave', `${member.address} stays a member. ${obstacle}${advice}`);
  }
  if (!member.isLeaving || !sdfs.drained(id) || self.status.voters.includes(id)) return false;
  await self.commit({ type: 'roster.remove', id });
  self.node.log.info(`${member.address} has handed over everything, and is a member no more.`);
  return true;
}

/** Chooses the live member with the highest number. A voter is preferred, since it needs no change of voters first. */
function chooseSuccessor(self: LocalMember): ClusterMember | undefined {
  const able = self.view
    .members()
    .filter(({ id, state, isLeaving }) => id !== self.id && state === 'alive' && !isLeaving);
  return able.findLast(({ id }) => self.status.voters.includes(id)) ?? able.at(-1);
}

async function handOverTo(self: LocalMember, to: string | undefined): Promise<string> {
  const successor = to === undefined ? chooseSuccessor(self) : self.view.get(to);
  if (!successor) throw new OperationError('No other live member could be master. Join one first.');
  if (successor.isLeaving)
    throw new OperationError(`${successor.address} is leaving, so it cannot be master.`);
  if (successor.id !== self.id) await self.asMaster(() => self.raft.transferLeadership(successor.id));
  return successor.address;
}

async function removeDeadMembers(self: LocalMember, sdfs: RunningSdfs): Promise<void> {
  const members = self.view.members();
  for (const { id, address, state, sinceMs, isLeaving } of members.filter((member) => !isLive(member))) {
    const isReplaced = members.some((other) => other.address === address && isLive(other));
    const isExpected =
      state === 'failed' && !isLeaving && !isReplaced && Date.now() - sinceMs < DEAD_LISTED_MS;
    // A member is kept while the namespace lists replicas on it, because its return could still save a file.
    if (isExpected || !sdfs.drained(id) || self.status.voters.includes(id)) continue;
    await self.commit({ type: 'roster.remove', id });
    self.node.log.info(`Removed the failed member that was at ${address}.`);
  }
}

export function startRosterManager(self: LocalMember, master: MasterCalls, sdfs: RunningSdfs): void {
  master.handle(admit, ({ id, address, clusterId }) => admitNode(self, id, address, clusterId));
  master.handle(decommission, ({ id }) => decommissionNode(self, sdfs, id));
  master.handle(handOver, ({ to }) => handOverTo(self, to));
  self.repeat(SWEEP_INTERVAL_MS, async () => {
    self.view.forgetExpired();
    if (self.isMaster) await removeDeadMembers(self, sdfs);
  });
}
