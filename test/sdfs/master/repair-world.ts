// The repair planner and a real namespace, in a simulated cluster whose copies take time and may fail.

import { Placement } from '../../../src/sdfs/master/placement.ts';
import { RepairPlanner } from '../../../src/sdfs/master/repair-planner.ts';
import { SimulatedClock, SimulatedRandom } from '../../support/simulation.ts';
import { DrivenNamespace } from '../state/driven-namespace.ts';

export const MIB = 2 ** 20;
const TICK_MS = 100;

export class RepairWorld {
  sdfs = new DrivenNamespace();
  nodes = [];
  running = [];
  /** Every task, with its start. */
  started = [];
  clock = new SimulatedClock();
  random;
  failureRate = 0;
  /** Nodes to which no copy succeeds. */
  brokenIds = new Set();
  #placement = new Placement(this.sdfs.namespace);
  #planner = new RepairPlanner(this.sdfs.namespace);
  #serial = 0;

  constructor(nodeCount, seed = 1) {
    this.random = new SimulatedRandom(seed);
    for (let count = 0; count < nodeCount; count++) this.join();
    this.sdfs.namespace.observe((change) => this.#planner.onEvent(change));
  }

  join() {
    this.nodes.push({ id: `n${this.#serial++}`, state: 'alive', isLeaving: false, freeBytes: Infinity });
    return this.nodes.at(-1);
  }

  changeMaster() {
    this.#planner = new RepairPlanner(this.sdfs.namespace);
    for (const each of this.running) each.isOrphan = true;
  }

  put(sizeBytes, { replicas = 4, askedId = '' } = {}) {
    const ranking = this.#placement.rank(this.nodes, { uploadId: 'u', replicas, sizeBytes, askedId });
    this.#placement.settle('u');
    return this.sdfs.put(`f${this.#serial++}`, {
      holderIds: ranking.slice(0, replicas),
      replicas,
      sizeBytes,
    });
  }

  fill(count, sizeBytes, options) {
    for (let done = 0; done < count; done++) this.put(sizeBytes, options);
  }

  blocks() {
    return this.sdfs.namespace.files.all().flatMap(({ blocks }) => blocks);
  }

  isUp(id) {
    return this.nodes.some((node) => node.id === id && node.state !== 'failed');
  }

  liveCount(block) {
    return block.group.holderIds.filter((id) => this.isUp(id)).length;
  }

  loads() {
    return this.nodes.map(({ id }) => this.sdfs.namespace.blocks.usageOf(id).sizeBytes);
  }

  run(durationMs) {
    for (let elapsedMs = 0; elapsedMs < durationMs; elapsedMs += TICK_MS) {
      this.#removeDrained();
      for (const task of this.#planner.plan(structuredClone(this.nodes), this.clock.nowMs)) this.#start(task);
      this.clock.advance(TICK_MS);
    }
  }

  #start(task) {
    const copy = { task };
    this.running.push(copy);
    this.started.push({ ...task, atMs: this.clock.nowMs });
    // A node takes in 5 MiB a second.
    this.clock.after(this.random.fraction() * 200 + (task.sizeBytes / MIB) * 200, () => {
      this.running = this.running.filter((each) => each !== copy);
      this.#complete(copy);
    });
  }

  #removeDrained() {
    const isDrained = ({ id, isLeaving }) =>
      isLeaving && this.sdfs.namespace.blocks.usageOf(id).blockCount === 0;
    for (const { id } of this.nodes.filter(isDrained)) this.sdfs.apply({ type: 'sdfs.forget-node', id });
    this.nodes = this.nodes.filter((node) => !isDrained(node));
  }

  #complete({ task, isOrphan }) {
    const { purpose, nodeId, items } = task;
    const failedIds = [];
    for (const { block, peerIds } of items) {
      const isLucky = !this.random.chance(this.failureRate);
      if (purpose === 'drop') {
        if (isLucky && !isOrphan && peerIds.every((id) => this.isUp(id))) this.#drop(block, nodeId, peerIds);
        else failedIds.push(block.id);
      } else if (
        isLucky &&
        this.isUp(nodeId) &&
        !this.brokenIds.has(nodeId) &&
        peerIds.some((id) => this.isUp(id))
      ) {
        this.sdfs.report(nodeId, { soundIds: [block.id] });
      } else {
        failedIds.push(block.id);
      }
    }
    if (!isOrphan) this.#planner.finish(task, failedIds, this.clock.nowMs);
  }

  #drop(block, nodeId, keeperIds) {
    this.sdfs.apply({ type: 'sdfs.drop', drops: [{ blockId: block.id, nodeId, keeperIds }] });
    this.onDrop?.(block);
  }
}
