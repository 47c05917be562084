// `maplejuice recover`: the two steps that can lose data, so each explains itself and asks first.

import { formatCount, formatSize } from '../../base/index.ts';
import { planRecovery, recover, type RecoveryPlan } from '../../client/index.ts';
import { releaseAside } from '../../sdfs/index.ts';
import { getConsent } from '../confirm.ts';
import { report } from '../output.ts';
import { printWarning } from '../terminal.ts';
import type { ClusterInvocation } from './entry.ts';
import { CHANGE_TIMEOUT_MS } from './membership.ts';

const PATIENTLY = { timeoutMs: CHANGE_TIMEOUT_MS };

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

async function release(invocation: ClusterInvocation): Promise<void> {
  await getConsent(invocation, RELEASE_RISK, 'Delete them?');
  const released = await invocation.cluster.callNode(releaseAside, {}, PATIENTLY);
  const { blockCount, sizeBytes, silentAddresses } = released;
  await report(invocation.flags, released, [
    `Deleted ${formatCount(blockCount, 'block')} (${formatSize(sizeBytes)}).`,
  ]);
  if (silentAddresses.length > 0 && !invocation.flags.json)
    printWarning(`No answer from ${silentAddresses.join(', ')}. Run this again when they are back.`);
}

export async function recoverCluster(invocation: ClusterInvocation): Promise<void> {
  const { cluster, flags } = invocation;
  if (flags.release) return release(invocation);
  await getConsent(invocation, riskOf(await cluster.callNode(planRecovery, {}, PATIENTLY)), 'Recover?');
  const outcome = await cluster.callNode(recover, {}, PATIENTLY);
  await report(flags, outcome, [outcome.message]);
}
