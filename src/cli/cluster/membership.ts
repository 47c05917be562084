// The commands that show or change a node's place in its cluster.

import {
  becomeMaster,
  becomeWorker,
  found,
  identify,
  join,
  leave,
  members,
  type ListedMember,
  type Outcome,
} from '../../client/index.ts';
import { normalizeAddress, type Method } from '../../net/index.ts';
import { alignColumns, report } from '../output.ts';
import { printLine } from '../terminal.ts';
import type { ClusterInvocation } from './entry.ts';

/** A change may have to wait out an election, or try several addresses. */
export const CHANGE_TIMEOUT_MS = 120_000;
const SLOW_LEAVE_MS = 2000;

async function change<Request>(
  { cluster, flags }: ClusterInvocation,
  method: Method<Request, Outcome>,
  request: Request,
  timeoutMs = CHANGE_TIMEOUT_MS,
): Promise<void> {
  const outcome = await cluster.callNode(method, request, { timeoutMs });
  await report(flags, outcome, [outcome.message]);
}

export function foundCluster(invocation: ClusterInvocation): Promise<void> {
  return change(invocation, found, {});
}

export function joinCluster(invocation: ClusterInvocation): Promise<void> {
  const [address] = invocation.operands.map(normalizeAddress);
  return change(invocation, join, { address });
}

export async function leaveCluster(invocation: ClusterInvocation): Promise<void> {
  // The handover has no time limit, so a node that is frozen has to be found out first.
  await invocation.cluster.callNode(identify, {});
  const notice = setTimeout(() => {
    if (!invocation.flags.json) printLine('Handing over. The node carries on with it if you press Ctrl-C.');
  }, SLOW_LEAVE_MS);
  await change(invocation, leave, {}, 0).finally(() => clearTimeout(notice));
}

export function makeMaster(invocation: ClusterInvocation): Promise<void> {
  return change(invocation, becomeMaster, {});
}

export function makeWorker(invocation: ClusterInvocation): Promise<void> {
  return change(invocation, becomeWorker, {});
}

export async function showId({ cluster, flags }: ClusterInvocation): Promise<void> {
  const description = await cluster.callNode(identify, {});
  await report(flags, description, [description.id]);
}

export function roleOf({ master, voter, leaving }: ListedMember): string {
  const role = master ? 'master' : voter ? 'voter' : 'worker';
  return leaving ? `${role}, leaving` : role;
}

export async function listMembers({ cluster, flags }: ClusterInvocation): Promise<void> {
  const listed = await cluster.callNode(members, {});
  const rows = listed.map((member) => [
    member.address,
    member.state,
    member.state === 'left' ? '-' : roleOf(member),
    member.id,
  ]);
  await report(flags, listed, alignColumns([['ADDRESS', 'STATE', 'ROLE', 'ID'], ...rows]));
}
