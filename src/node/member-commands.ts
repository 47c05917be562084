// A member's answers to `ml`, `status`, `master` and `worker`.

import { OperationError } from '../base/index.ts';
import * as methods from '../client/index.ts';
import { isRpcError } from '../net/index.ts';
import type { MasterCalls, Seat } from './local-member.ts';
import { handOver } from './peer-methods.ts';

const HAND_OVER_TIMEOUT_MS = 5000;

export function displayId(address: string, joinedMs: number): string {
  return `${address}@${new Date(joinedMs).toISOString()}`;
}

function listMembers({ view, master, status }: Seat): methods.ListedMember[] {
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

function listContacts({ admission, id, status, view }: Seat): methods.Contacts {
  const members = view
    .listed()
    .map(({ address, state, joinedMs }) => ({ address, isAlive: state === 'alive', joinedMs }));
  return { clusterId: admission.clusterId, epoch: status.epoch, nodeId: id, members };
}

function describeCluster(seat: Seat): methods.ClusterStatus {
  const { epoch, voters } = seat.status;
  const liveVoters = voters.filter((id) => seat.view.get(id)?.state === 'alive');
  const spareVoters = liveVoters.length - (Math.floor(voters.length / 2) + 1);
  return {
    clusterId: seat.admission.clusterId,
    epoch,
    master: seat.master?.address ?? null,
    members: listMembers(seat),
    survivableFailures: seat.master ? Math.max(spareVoters, 0) : 0,
    otherClusters: seat.otherClusters,
  };
}

/** The old master's answer can be lost to the very change that it reports, so the outcome is what counts. */
async function changeMaster(seat: Seat, asked: Promise<unknown>, isDone: () => boolean): Promise<void> {
  const hadMaster = seat.master !== undefined;
  await asked.catch((error: unknown) => {
    if (!hadMaster || !isRpcError(error, 'no-master')) throw error;
  });
  if (await seat.waitUntil(isDone, HAND_OVER_TIMEOUT_MS)) return;
  throw new OperationError('The master did not change in time. See `status`, and try again.');
}

export function serveMemberCommands(seat: Seat, master: MasterCalls): void {
  const { router, id, node } = seat;
  router.handle(methods.members, () => listMembers(seat));
  router.handle(methods.contacts, () => listContacts(seat));
  router.handle(methods.status, () => describeCluster(seat));
  router.handle(methods.becomeMaster, async () => {
    if (seat.isMaster) return { changed: false, message: `${node.address} is the master already.` };
    await changeMaster(seat, master.call(handOver, { to: id }), () => seat.isMaster);
    return { changed: true, message: `${node.address} is the master now.` };
  });
  router.handle(methods.becomeWorker, async () => {
    if (!seat.isMaster) return { changed: false, message: `${node.address} is a worker already.` };
    await changeMaster(seat, master.call(handOver, {}), () => !seat.isMaster && seat.master !== undefined);
    return {
      changed: true,
      message: `${node.address} is a worker now, and ${seat.master?.address} the master.`,
    };
  });
}
