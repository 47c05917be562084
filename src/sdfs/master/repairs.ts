// Carries out the copies and drops that `repair-planner.ts` has planned, and writes them to the node log.

import { MIB, causeOf, type BackgroundTasks } from '../../base/index.ts';
import type { DamagedReplica } from '../blocks/methods.ts';
import { callMember, holderOf, membersById, type SdfsContext } from '../context.ts';
import { BlockEventLog } from '../block-event-log.ts';
import { DISK_WORK_TIMEOUT_MS, checkReplicas, fetchReplicas } from '../peer-methods.ts';
import type { NodeView } from './placement.ts';
import type { RepairPlanner, RepairTask } from './repair-planner.ts';
import { refOf, type Block } from '../state/block-table.ts';

/** Each speed is a limit for one receiving node. A rebalance is slowest, because no data is at risk while it waits. */
const COPYING = {
  repair: { heading: 'Repair copied replicas', bytesPerSecond: 100 * MIB },
  drain: { heading: "Drain copied a leaving node's replicas", bytesPerSecond: 100 * MIB },
  rebalance: { heading: 'Rebalance moved replicas', bytesPerSecond: 32 * MIB },
};

export class RepairRunner {
  readonly #context: SdfsContext;
  readonly #planner: RepairPlanner;
  readonly #background: BackgroundTasks;
  readonly #nowMs: () => number;
  readonly #events: BlockEventLog;
  readonly #running = new Map<RepairTask, { nodeIds: string[]; stopper: AbortController }>();

  constructor(
    context: SdfsContext,
    planner: RepairPlanner,
    background: BackgroundTasks,
    nowMs: () => number,
  ) {
    this.#context = context;
    this.#planner = planner;
    this.#background = background;
    this.#nowMs = nowMs;
    this.#events = new BlockEventLog(context.log, 'info');
  }

  get isBusy(): boolean {
    return this.#running.size > 0;
  }

  step(nodes: readonly NodeView[]): void {
    // Tasks with a failed node are stopped, because a machine that lost power closes no connection and they would
    // hang.
    const upIds = new Set(nodes.filter(({ state }) => state !== 'failed').map(({ id }) => id));
    for (const { nodeIds, stopper } of this.#running.values()) {
      if (nodeIds.some((id) => !upIds.has(id))) stopper.abort(new Error('a node that took part has failed'));
    }
    for (const task of this.#planner.plan(nodes, this.#nowMs())) void this.#run(task);
  }

  close(): void {
    for (const { stopper } of this.#running.values()) stopper.abort();
    this.#events.close();
  }

  async #run(task: RepairTask): Promise<void> {
    const { purpose, nodeId, items } = task;
    const stopper = new AbortController();
    const nodeIds = [...new Set([nodeId, ...items.flatMap(({ peerIds }) => peerIds)])];
    this.#running.set(task, { nodeIds, stopper });
    const address = membersById(this.#context).get(nodeId)?.address ?? nodeId;
    let failedIds = items.map(({ block }) => block.id);
    try {
      if (purpose === 'drop') failedIds = await this.#drop(task, address, stopper.signal);
      else failedIds = await this.#copy(task, address, COPYING[purpose], stopper.signal);
    } catch (error) {
      this.#background.warnOfFailure(
        `${purpose === 'drop' ? 'drop replicas on' : 'copy replicas to'} ${address}`,
        causeOf(error),
      );
    }
    this.#running.delete(task);
    this.#planner.finish(task, failedIds, this.#nowMs());
  }

  async #copy(
    { nodeId, items }: RepairTask,
    address: string,
    { heading, bytesPerSecond }: (typeof COPYING)['repair'],
    signal: AbortSignal,
  ): Promise<string[]> {
    const members = membersById(this.#context);
    const copies = items.map(({ block, peerIds }) => ({
      block: refOf(block),
      sources: peerIds.map((id) => holderOf(members.get(id)!)),
    }));
    const options = { signal, timeoutMs: DISK_WORK_TIMEOUT_MS };
    const { failed, damaged } = await callMember(
      this.#context,
      nodeId,
      fetchReplicas,
      { copies, bytesPerSecond },
      options,
    );
    const failedIds = failed.map(({ id }) => id);
    const blocks = items.map(({ block }) => block);
    const copied = blocks.filter(({ id }) => !failedIds.includes(id));
    this.#events.addBlocks(`${heading} to ${address}`, copied);
    this.#background.warnOfFailure(`copy replicas to ${address}`, failed[0]?.reason);
    this.#background.start('check damaged replicas', () => this.#verify(suspectsOf(damaged, blocks), signal));
    return failedIds;
  }

  async #drop({ nodeId, items }: RepairTask, address: string, signal: AbortSignal): Promise<string[]> {
    const remaining = items.flatMap(({ block, peerIds }) => peerIds.map((holderId) => ({ holderId, block })));
    const unsoundIds = await this.#verify(remaining, signal);
    const drops = items
      .filter(({ block }) => !unsoundIds.has(block.id))
      .map(({ block, peerIds }) => ({ blockId: block.id, nodeId, keeperIds: peerIds }));
    signal.throwIfAborted();
    if (drops.length > 0) await this.#context.commit({ type: 'sdfs.drop', drops });
    const blocks = items.map(({ block }) => block);
    const remains = ({ group }: Block): boolean => group.holderIds.includes(nodeId);
    const dropped = blocks.filter((block) => !remains(block));
    this.#events.addBlocks(`Dropped surplus replicas on ${address}`, dropped);
    return blocks.filter(remains).map(({ id }) => id);
  }

  /** Has the holders verify these replicas, and returns the ids of the blocks with an unsound one. */
  async #verify(replicas: Replica[], signal: AbortSignal): Promise<Set<string>> {
    const { position } = this.#context.namespace;
    const options = { signal, timeoutMs: DISK_WORK_TIMEOUT_MS };
    const checks = [...Map.groupBy(replicas, ({ holderId }) => holderId)].map(([holderId, held]) => {
      const blocks = held.map(({ block }) => refOf(block));
      return callMember(this.#context, holderId, checkReplicas, { blocks, position }, options);
    });
    const results = await Promise.all(checks);
    return new Set(results.flatMap(({ missing, corrupt, freed }) => [...missing, ...corrupt, ...freed]));
  }
}

interface Replica {
  holderId: string;
  block: Block;
}

function suspectsOf(damaged: DamagedReplica[], blocks: Block[]): Replica[] {
  return damaged.flatMap(({ blockId, holderId }) =>
    blocks.filter(({ id }) => id === blockId).map((block) => ({ holderId, block })),
  );
}
