// A member's answers to `ml`, `status`, `master` and `worker`.

import { OperationError } from '../base/index.ts';
import * as methods from '../client/cluster-methods.ts';
import { isRpcError } from '../net/method.ts';
import type { LocalMember, MasterCalls } from './local-member.ts';
import { handOver } from './peer-methods.ts';

const HAND_OVER_TIMEOUT_MS = 5000;

export function displayId(address: string, joinedMs: number): string {
  return `${address}@${new Date(joinedMs).toISOString()}`;
}

function listMembers({ view, master, status }: LocalMember): methods.ListedMember[] {
  return view.listed().map(({ id, address, joinedMs, state, isLeaving }) => ({
    id: displayId(address, joinedMs),
    nodeId: id,
    address,
    state,
    master: id === master?.id,
    voter: status.voters.includes(id),
    leaving: isLeaving,
  }));
}

function listContacts({ admission, id, status, view }: LocalMember): methods.Contacts {
  const members = view
    .listed()
    .map(({ address, state, joinedMs }) => ({ address, isAlive: state === 'alive', joinedMs }));
  return { clusterId: admission.clusterId, epoch: status.epoch, nodeId: id, members };
}

function describeCluster(self: LocalMember): methods.ClusterStatus {
  const { epoch, voters } = self.status;
  const liveVoters = voters.filter((id) => self.view.get(id)?.state === 'alive');
  const spareVoters = liveVoters.length - (Math.floor(voters.length / 2) + 1);
  return {
    clusterId: self.admission.clusterId,
    epoch,
    master: self.master?.address ?? null,
    members: listMembers(self),
    survivableFailures: self.master ? Math.max(spareVoters, 0) : 0,
    otherClusters: self.otherClusters,
  };
}

/** The handover itself can cut off the old master's answer, so this waits for the outcome and not for the answer. */
async function changeMaster(
  self: LocalMember,
  asked: Promise<unknown>,
  isDone: () => boolean,
): Promise<void> {
  const hadMaster = self.master !== undefined;
  await asked.catch((error: unknown) => {
    if (!hadMaster || !isRpcError(error, 'no-master')) throw error;
  });
  if (await self.waitUntil(isDone, HAND_OVER_TIMEOUT_MS)) return;
  throw new OperationError('The master did not change in time. See `status`, and try again.');
}

export function serveMemberCommands(self: LocalMember, master: MasterCalls): void {
  const { router, id, node } = self;
  router.handle(methods.members, () => listMembers(self));
  router.handle(methods.contacts, () => listContacts(self));
  router.handle(methods.status, () => describeCluster(self));
  router.handle(methods.becomeMaster, async () => {
    if (self.isMaster) return { changed: false, message: `${node.address} is the master already.` };
    await changeMaster(self, master.call(handOver, { to: id }), () => self.isMaster);
    return { changed: true, message: `${node.address} is the master now.` };
  });
  router.handle(methods.becomeWorker, async () => {
    if (!self.isMaster) return { changed: false, message: `${node.address} is a worker already.` };
    await changeMaster(self, master.call(handOver, {}), () => !self.isMaster && self.master !== undefined);
    return {
      changed: true,
      message: `${node.address} is a worker now, and ${self.master?.address} the master.`,
    };
  });
}
