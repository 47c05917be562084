// The commands that show or change a cluster's members and master, `recover`, and the commands that give access to a
// node's HTTP port.

import { formatCount, formatSize } from '../../base/index.ts';
import {
  becomeMaster,
  becomeWorker,
  found,
  identify,
  join,
  leave,
  members,
  planRecovery,
  recover,
  type ListedMember,
  type Outcome,
  type RecoveryPlan,
} from '../../client/cluster-methods.ts';
import { formatAddress, isLoopback, normalizeAddress, parseAddress } from '../../net/address.ts';
import { httpTokens } from '../../net/http-app.ts';
import type { Method } from '../../net/method.ts';
import { releaseAside } from '../../sdfs/methods.ts';
import type { ClusterFlags, ClusterInvocation } from '../command-entry.ts';
import { getConsent } from '../confirm.ts';
import { alignColumns, printLine, printWarning, report } from '../terminal.ts';

interface MemberFlags extends ClusterFlags {
  /** `recover` has these two. */
  release?: boolean;
  force?: boolean;
  /** `token` has this. */
  write?: boolean;
}

/** A change may have to wait out an election, or try several addresses. */
const CHANGE_TIMEOUT_MS = 120_000;
const SLOW_LEAVE_MS = 2000;

async function change<Request>(
  { cluster, flags }: ClusterInvocation<MemberFlags>,
  method: Method<Request, Outcome>,
  request: Request,
  timeoutMs = CHANGE_TIMEOUT_MS,
): Promise<void> {
  const outcome = await cluster.callNode(method, request, { timeoutMs });
  await report(flags, outcome, [outcome.message]);
}

export function foundCluster(invocation: ClusterInvocation<MemberFlags>): Promise<void> {
  return change(invocation, found, {});
}

export function joinCluster(invocation: ClusterInvocation<MemberFlags>): Promise<void> {
  const [address] = invocation.operands.map(normalizeAddress);
  return change(invocation, join, { address });
}

export async function leaveCluster(invocation: ClusterInvocation<MemberFlags>): Promise<void> {
  // The handover has no time limit, so a call with a limit must first show that the node is not frozen.
  await invocation.cluster.callNode(identify, {});
  const notice = setTimeout(() => {
    if (!invocation.flags.json) printLine('Handing over. The node carries on with it if you press Ctrl-C.');
  }, SLOW_LEAVE_MS);
  await change(invocation, leave, {}, 0).finally(() => clearTimeout(notice));
}

export function makeMaster(invocation: ClusterInvocation<MemberFlags>): Promise<void> {
  return change(invocation, becomeMaster, {});
}

export function makeWorker(invocation: ClusterInvocation<MemberFlags>): Promise<void> {
  return change(invocation, becomeWorker, {});
}

export async function showId({ cluster, flags }: ClusterInvocation<MemberFlags>): Promise<void> {
  const description = await cluster.callNode(identify, {});
  await report(flags, description, [description.id]);
}

export function roleOf({ master, voter, leaving }: ListedMember): string {
  const role = master ? 'master' : voter ? 'voter' : 'worker';
  return leaving ? `${role}, leaving` : role;
}

export async function listMembers({ cluster, flags }: ClusterInvocation<MemberFlags>): Promise<void> {
  const listed = await cluster.callNode(members, {});
  const rows = listed.map((member) => [
    member.address,
    member.state,
    member.state === 'left' ? '-' : roleOf(member),
    member.id,
  ]);
  await report(flags, listed, alignColumns([['ADDRESS', 'STATE', 'ROLE', 'ID'], ...rows]));
}

const CHANGE_OPTIONS = { timeoutMs: CHANGE_TIMEOUT_MS };

const RELEASE_RISK =
  'The blocks that were set aside may be the only copies of writes that a recovery lost. ' +
  'Deleting them cannot be undone.';

export function riskOf({ survivors, lostAddresses }: RecoveryPlan): string {
  const addresses = survivors.map(({ address }) => address);
  const lost = lostAddresses.map((each) => (addresses.includes(each) ? `the former data of ${each}` : each));
  return [
    `Survivors: ${addresses.join(', ')}`,
    `Lost: ${lost.join(', ')}`,
    `The survivors become the whole cluster, with the files that ${addresses[0]} knows of.`,
    'The risk: writes and data that only the lost nodes hold are gone. If those nodes are only cut off,',
    'they may still be taking writes, which will be dropped when they return. If they can be started',
    'again, do that instead.',
  ].join('\n');
}

async function release(invocation: ClusterInvocation<MemberFlags>): Promise<void> {
  await getConsent(invocation, RELEASE_RISK, 'Delete them?');
  const released = await invocation.cluster.callNode(releaseAside, {}, CHANGE_OPTIONS);
  const { blockCount, sizeBytes, silentAddresses } = released;
  await report(invocation.flags, released, [
    `Deleted ${formatCount(blockCount, 'block')} (${formatSize(sizeBytes)}).`,
  ]);
  if (silentAddresses.length > 0 && !invocation.flags.json)
    printWarning(`No answer from ${silentAddresses.join(', ')}. Run this again when they are back.`);
}

/** Both recovery and `--release` can lose data, so each explains its risk and asks first. */
export async function recoverCluster(invocation: ClusterInvocation<MemberFlags>): Promise<void> {
  const { cluster, flags } = invocation;
  if (flags.release) return release(invocation);
  await getConsent(invocation, riskOf(await cluster.callNode(planRecovery, {}, CHANGE_OPTIONS)), 'Recover?');
  const outcome = await cluster.callNode(recover, {}, CHANGE_OPTIONS);
  await report(flags, outcome, [outcome.message]);
}

const WILDCARDS = ['0.0.0.0', '::'];

/** `token` asks no node, so that Prometheus can be set up before the cluster is. */
export function printToken({ cluster, flags }: ClusterInvocation<MemberFlags>): Promise<void> {
  const access = flags.write ? 'write' : 'read';
  const token = httpTokens(cluster.keys)[access];
  return report(flags, { token, access }, [token]);
}

export async function printLink({ cluster, flags }: ClusterInvocation<MemberFlags>): Promise<void> {
  const reached = await cluster.identifyAny();
  const { host: bind, port } = parseAddress(reached.node.httpAddress);
  const asked = parseAddress(reached.address).host;
  const address = formatAddress({ host: WILDCARDS.includes(bind) ? asked : bind, port });
  // A browser sends what follows the # to no server, so no log or proxy sees the token.
  const url = `http://${address}/#token=${httpTokens(cluster.keys).read}`;
  await report(flags, { url }, [url]);
  if (isLoopback(bind) && !isLoopback(asked) && !flags.json) {
    printLine(
      `The link works on ${asked} itself. From another machine, first run: ssh -N -L ${port}:${address} ${asked}\n` +
        'Or start the node with --http-bind 0.0.0.0.',
    );
  }
}
