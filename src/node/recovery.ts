// The `recover` command. After a majority is lost for good, the most current Raft log among the survivors starts a
// new epoch.

import { OperationError, formatCount } from '../base/index.ts';
import { planRecovery, recover, type RecoveryPlan, type Survivor } from '../client/cluster-methods.ts';
import type { LocalMember } from './local-member.ts';
import { adoptLog, describeLog } from './peer-methods.ts';

const PROBE_TIMEOUT_MS = 3000;
const NEW_MASTER_TIMEOUT_MS = 8000;

function byNewestLog(one: Survivor, other: Survivor): number {
  return other.logEpoch - one.logEpoch || other.lastTerm - one.lastTerm || other.lastIndex - one.lastIndex;
}

/** A voter that has heard of a recovery does not vote until that epoch's master has refilled its Raft log. */
export function ableVoters(survivors: Survivor[], voters: string[]): Survivor[] {
  const newestEpoch = Math.max(...survivors.map(({ epoch }) => epoch));
  return survivors.filter(({ nodeId, logEpoch }) => logEpoch === newestEpoch && voters.includes(nodeId));
}

/** Members are matched by id, because a machine whose disk was emptied has been several members at one address. */
export function lostAddresses(known: { id: string; address: string }[], survivors: Survivor[]): string[] {
  const lost = known.filter(({ id }) => !survivors.some(({ nodeId }) => nodeId === id));
  return [...new Set(lost.map(({ address }) => address))];
}

async function makePlan(self: LocalMember): Promise<RecoveryPlan> {
  // Gossip may know members that this node's Raft log does not have yet.
  const known = self.node.gossip.members().filter(({ state }) => state !== 'left');
  const answers = await Promise.all(
    known.map(({ id, address }) =>
      self.node.rpc
        .call({ id, address }, describeLog, {}, { timeoutMs: PROBE_TIMEOUT_MS })
        .catch(() => undefined),
    ),
  );
  const survivors = answers.filter((answer) => answer !== undefined).sort(byNewestLog);
  const [best] = survivors;
  if (!best || best.lastIndex === 0) throw new OperationError('No node that answers has any of the log.');
  const liveVoters = ableVoters(survivors, best.voters);
  if (liveVoters.length * 2 > best.voters.length) {
    throw new OperationError(
      `There is nothing to recover: ${liveVoters.length} of the ${best.voters.length} voters answer, ` +
        'which is enough to have a master.',
    );
  }
  return { survivors, lostAddresses: lostAddresses(known, survivors) };
}

async function runRecovery(self: LocalMember): Promise<number> {
  const { survivors } = await makePlan(self);
  const [{ nodeId, address }] = survivors as [Survivor];
  const epoch = Math.max(...survivors.map((survivor) => survivor.epoch)) + 1;
  self.node.log.warn(
    `Recovering with ${formatCount(survivors.length, 'survivor')}, from the log of ${address}.`,
  );
  await self.node.rpc.call({ id: nodeId, address }, adoptLog, { epoch });
  await self.waitUntil(() => self.status.epoch >= epoch && self.master !== undefined, NEW_MASTER_TIMEOUT_MS);
  return epoch;
}

export function serveRecovery(self: LocalMember): void {
  const { router, raft, node } = self;
  router.handle(describeLog, () => {
    const { epoch, logEpoch, lastTerm, lastIndex, voters } = self.status;
    return { nodeId: self.id, address: node.address, epoch, logEpoch, lastTerm, lastIndex, voters };
  });
  router.handle(adoptLog, async ({ epoch }) => {
    if (epoch <= self.status.epoch) throw new OperationError('Another recovery came first.');
    await raft.recover(epoch, [{ type: 'sdfs.recovered' }]);
    return null;
  });
  router.handle(planRecovery, () => makePlan(self));
  router.handle(recover, async () => {
    const epoch = await runRecovery(self);
    return { changed: true, epoch, message: `The survivors are the cluster now, in epoch ${epoch}.` };
  });
}
