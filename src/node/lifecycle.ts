// The steps that change which cluster the node belongs to: resuming, founding, joining and leaving. They run one at a
// time.

import { OperationError, causeOf } from '../base/index.ts';
import type { Outcome } from '../client/cluster-methods.ts';
import { RpcError, isRpcError } from '../net/method.ts';
import { retry } from '../net/retry.ts';
import { DamagedLogError } from '../raft/errors.ts';
import { randomId, type Admission } from './data-folder.ts';
import { findClusterPeers, refuseDuplicateId, watchForOtherClusters } from './discovery.ts';
import { LocalMember, type MasterCalls } from './local-member.ts';
import type { NodeContext } from './node.ts';
import { admit, decommission } from './peer-methods.ts';
import { startServices, type Services } from './services.ts';

const ADMISSION_TIMEOUT_MS = 8000;
const CATCH_UP_TIMEOUT_MS = 3000;
const LEAVE_CHECK_INTERVAL_MS = 1000;
const ASK_MASTER_INTERVAL_MS = 200;
const ASK_PEERS_INTERVAL_MS = 1000;

export class Lifecycle {
  services: Services | undefined;
  /** It is set once the node has left a cluster. The node then joins none until it is told to. */
  formerPeers: string[] | undefined;
  readonly #node: NodeContext;
  readonly #onRenamed: (nodeId: string) => void;
  #steps: Promise<unknown> = Promise.resolve();
  #stepCount = 0;
  #leaving: Promise<Outcome> | undefined;
  #isStopped = false;

  constructor(node: NodeContext, onRenamed: (nodeId: string) => void) {
    this.#node = node;
    this.#onRenamed = onRenamed;
  }

  /** Whether the node is about to be a member: it has a Raft log to open, or has asked to be admitted. */
  get isEntering(): boolean {
    return !this.services && (this.#node.folder.admission !== undefined || this.#stepCount > 0);
  }

  /** Resumes the membership that the data folder records. */
  resume(admission: Admission): Promise<void> {
    return this.#enqueue(async () => {
      const identity = { id: this.#node.folder.id, address: this.#node.address };
      await refuseDuplicateId(
        this.#node,
        identity,
        admission.peers.find(({ id }) => id === identity.id)?.address,
      );
      const self = await LocalMember.open(this.#node, admission).catch((error: unknown) => {
        const { folder } = this.#node;
        if (!(error instanceof DamagedLogError)) throw error;
        throw folder.damaged(`${folder.logPath} cannot be read (${causeOf(error.cause)})`);
      });
      this.#startServices(self);
      this.#node.log.info(`Rejoining cluster ${admission.clusterId} as member ${admission.number}.`);
    });
  }

  /** Returns false if the node is a member already. */
  found(): Promise<boolean> {
    return this.#enqueue(async () => {
      if (this.services) return false;
      this.#refuseBeforeResuming();
      const { address, folder } = this.#node;
      const peers = [{ id: folder.id, number: 1, address }];
      const admission = { clusterId: randomId(), number: 1, joinedMs: Date.now(), peers };
      await this.#enter(admission, async ({ raft }) => {
        await raft.found([{ type: 'roster.admit', id: folder.id, address, timeMs: admission.joinedMs }]);
      });
      this.#node.announce(`Founded cluster ${admission.clusterId}.`);
      return true;
    });
  }

  /** A node that is alone in an empty cluster gives that up. Any other member stays, and the result is false. */
  join(introducer: string): Promise<boolean> {
    return this.#enqueue(async () => {
      const { rpc, folder, address, gossip } = this.#node;
      const own = this.services;
      if (!own) this.#refuseBeforeResuming();
      if (own && (own.self.isLeaving || !own.isAloneAndEmpty())) return false;
      if (own) own.self.isFrozen = true;
      const admission = await rpc
        .call({ address: introducer }, admit, { id: folder.id, address }, { timeoutMs: ADMISSION_TIMEOUT_MS })
        .catch((error: unknown) => {
          if (own) own.self.isFrozen = false;
          throw error;
        });
      if (own) {
        this.services = undefined;
        gossip.stop();
        await own.stop();
        folder.saveAdmission(undefined);
      }
      await this.#enter(admission);
      this.#node.announce(
        `Joined cluster ${admission.clusterId} through ${introducer}, as member ${admission.number}.`,
      );
      return true;
    });
  }

  leave(): Promise<Outcome> {
    this.#leaving ??= this.#handOverAndLeave().finally(() => {
      this.#leaving = undefined;
    });
    return this.#leaving;
  }

  stop(): Promise<void> {
    const stopped = this.#enqueue(async () => {
      this.#node.gossip.announceStop();
      await this.services?.stop();
    });
    this.#isStopped = true;
    return stopped;
  }

  #enqueue<Result>(step: () => Promise<Result>): Promise<Result> {
    if (this.#isStopped) return Promise.reject(new OperationError('The node is stopping.'));
    this.#stepCount++;
    const result = this.#steps.then(step).finally(() => this.#stepCount--);
    this.#steps = result.catch(() => undefined);
    return result;
  }

  /** A node answers calls before it has opened its Raft log, and entering a cluster would empty that log. */
  #refuseBeforeResuming(): void {
    const { folder, address } = this.#node;
    if (folder.admission) throw new RpcError('no-master', `${address} is still starting.`);
  }

  #startServices(self: LocalMember): void {
    this.services = startServices(self);
    watchForOtherClusters(self);
    self.repeat(LEAVE_CHECK_INTERVAL_MS, () => this.#finishAgreedLeave(self));
  }

  /**
   * The Raft log is on disk before the admission is, and takes no message until then, so a crash in between loses
   * nothing.
   */
  async #enter(admission: Admission, prepare?: (self: LocalMember) => Promise<void>): Promise<void> {
    const { folder } = this.#node;
    folder.emptyLog();
    const self = await LocalMember.open(this.#node, admission);
    try {
      await prepare?.(self);
      folder.saveAdmission(admission);
    } catch (error) {
      await self.close();
      throw error;
    }
    this.#startServices(self);
    await self.waitUntil(() => self.status.isCurrent && self.master !== undefined, CATCH_UP_TIMEOUT_MS);
  }

  async #handOverAndLeave(): Promise<Outcome> {
    const { services } = this;
    const { address, gossip, folder } = this.#node;
    if (!services) return { changed: false, message: `${address} is in no cluster.` };
    const { self } = services;
    self.isLeaving = true;
    try {
      if (services.isAloneAndEmpty()) self.isFrozen = true;
      else await awaitDecommission(self, services.master);
    } catch (error) {
      self.isLeaving = false;
      throw error;
    }
    return this.#enqueue(async () => {
      if (this.services !== services) throw new OperationError(`${address} has just joined another cluster.`);
      this.formerPeers = self.view.members().map((member) => member.address);
      this.services = undefined;
      await gossip.leave();
      await services.stop();
      folder.becomeNewNode();
      this.#onRenamed(folder.id);
      const message = `${address} has left cluster ${self.admission.clusterId}.`;
      this.#node.announce(message);
      return { changed: true, message };
    });
  }

  /** The master may have marked this node as leaving, although its answer was lost or the node has restarted since. */
  async #finishAgreedLeave({ entry, isLeaving, signal }: LocalMember): Promise<void> {
    if (isLeaving || !entry?.isLeaving) return;
    await this.leave().catch((error: unknown) => {
      if (!signal.aborted) this.#node.announce(causeOf(error), 'warn');
    });
  }
}

/** The master sends no more entries to a node that it has removed, so that node has to ask the others. */
async function askPeersIfRemoved(self: LocalMember): Promise<boolean> {
  for (const peer of await findClusterPeers(self)) {
    const asked = self.node.rpc.call(peer, decommission, { id: self.id }, { signal: self.signal });
    if (await asked.catch(() => false)) return true;
  }
  return false;
}

/**
 * Resolves when the roster has dropped this node, through any elections and lost answers. Rejects if the master
 * refuses, or if there is none at the start.
 */
async function awaitDecommission(self: LocalMember, master: MasterCalls): Promise<void> {
  let isUnderWay = self.entry?.isLeaving ?? false;
  const untilRemoved = { maxWaitMs: Infinity, signal: self.signal, until: Boolean };
  const askMaster = async (): Promise<boolean> => {
    const isRemoved = await master.call(decommission, { id: self.id });
    isUnderWay = true;
    return isRemoved;
  };
  await retry({ ...untilRemoved, intervalMs: ASK_PEERS_INTERVAL_MS }, async () => {
    try {
      return await retry({ ...untilRemoved, intervalMs: ASK_MASTER_INTERVAL_MS }, askMaster);
    } catch (error) {
      if (!isUnderWay || !isRpcError(error, 'no-master')) throw error;
      return askPeersIfRemoved(self);
    }
  });
}
