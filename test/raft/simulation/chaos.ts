// One seeded run: faults of every kind under load, then healing, after which the group must be whole.

import assert from 'node:assert/strict';
import { lastIndexOf } from './invariants.ts';
import type { SimulatedNode } from './node.ts';
import { World } from './world.ts';

const COPIES = 4;

interface Acknowledgement {
  item: string;
  position: number;
  /** A recovery may lose writes, so each is only promised within the epoch that acknowledged it. */
  nonce: string;
}

function nonceOf(node: SimulatedNode) {
  return node.stored.state.lineage!.nonce;
}

/** The clients write, retry and read at whichever node claims to lead, and check what they are told. */
class Clients {
  readonly acknowledged: Acknowledgement[] = [];
  readCount = 0;
  readonly #world: World;
  readonly #items: string[] = [];

  constructor(world: World) {
    this.#world = world;
  }

  act() {
    const world = this.#world;
    const node = world.random.pick(world.nodes.filter((each) => each.isUp && each.status.role === 'leader'));
    if (!node) return;
    const choice = world.random.fraction();
    if (choice < 0.3) return this.#read(node);
    if (choice < 0.8 || this.#items.length === 0) this.#items.push(`item ${this.#items.length}`);
    // The item is one of the last few, so that a request is often repeated, also at another leader.
    this.#write(node, choice < 0.8 ? this.#items.at(-1)! : world.random.pick(this.#items.slice(-20)));
  }

  checkState(node: SimulatedNode, acknowledged = this.acknowledged) {
    const { items } = node.ledger;
    assert.equal(new Set(items).size, items.length, `${node.id} applied a request twice`);
    for (const { item, position, nonce } of acknowledged) {
      if (nonce === nonceOf(node)) assert.equal(items[position], item, `${node.id} lacks ${item}`);
    }
  }

  #write(node: SimulatedNode, item: string) {
    const earliestIndex = node.status.lastIndex + 1;
    node.request(
      { type: 'propose', json: JSON.stringify({ item }), requestId: item, copies: COPIES },
      (callResult) => {
        if ('error' in callResult) return;
        this.acknowledged.push({ item, position: callResult.result as number, nonce: nonceOf(node) });
        const live = node.peers.filter(({ isLive }) => isLive);
        const holders = live.filter(({ id }) => lastIndexOf(this.#world.node(id).stored) >= earliestIndex);
        assert(
          holders.length >= Math.min(COPIES, live.length),
          `${item} was acknowledged with too few copies`,
        );
      },
    );
  }

  #read(node: SimulatedNode) {
    const acknowledgedBefore = this.acknowledged.slice(-30);
    node.request({ type: 'confirm' }, (callResult) => {
      if ('error' in callResult) return;
      this.readCount++;
      this.checkState(node, acknowledgedBefore);
    });
  }
}

/** The limits are so small that batches, pieces and compactions all happen constantly. */
const TINY_LIMITS = { batchBytes: 600, pieceLength: 3000, compactionBytes: 3000, retainedBytes: 800 };
const CHAOS_MS = 40_000;

function victim(world: World) {
  return (world.random.chance(0.5) && world.leader) || world.random.pick(world.nodes);
}

function crashAndRestart(world: World, node = victim(world)) {
  node.crash();
  world.clock.after(world.random.pick([1, 50, 1000, 6000]), () => world.nodes.includes(node) && node.start());
}

/** A node is wiped only if a majority is left, since otherwise the group would need `recover`. */
function wipe(world: World) {
  const { voters = [], commitIndex, lastIndex } = world.leader?.status ?? {};
  const isWhole = voters.every((id) => world.roster.some((member) => member.id === id && member.mayVote));
  if (voters.length < 3 || !isWhole || commitIndex !== lastIndex) return;
  const node = victim(world);
  node.crash();
  world.dismiss(node.id);
  world.addNode();
}

function changeConditions(world: World) {
  const { random, network } = world;
  Object.assign(network.conditions, {
    loss: random.pick([0, 0, 0.05, 0.3]),
    duplication: random.pick([0, 0.2]),
    lateness: random.pick([0, 0.03]),
    delayMs: [1, random.pick([3, 30, 300])],
  });
  world.fsyncMs = [1, random.pick([5, 50, 600])];
  world.detectionMs = random.pick([1, 500, 2500]);
}

function cutOneWay(world: World) {
  const { id } = victim(world);
  const other = world.random.pick(world.nodes).id;
  world.filter = world.random.pick([
    (from) => from !== id,
    (_, to) => to !== id,
    (from, to) => from !== id || to !== other,
  ]);
}

function reconnect(world: World) {
  world.filter = () => true;
  for (const node of world.nodes) node.side = 0;
}

const FAULTS: ((world: World) => void)[] = [
  crashAndRestart,
  crashAndRestart,
  (world) => world.nodes.forEach((node) => world.random.chance(0.6) && crashAndRestart(world, node)),
  (world) => victim(world).stall(world.random.between(100, 5000)),
  (world) => void (victim(world).side = 1),
  (world) => world.nodes.forEach((node) => (node.side = world.random.between(0, 1))),
  cutOneWay,
  reconnect,
  reconnect,
  reconnect,
  changeConditions,
  changeConditions,
  wipe,
  (world) => world.nodes.length < 9 && world.addNode(),
  (world) =>
    world.amend(victim(world).id, { mayVote: world.random.chance(0.5), mayLead: world.random.chance(0.5) }),
  (world) => world.leader?.request({ type: 'transfer', to: world.random.pick(world.nodes).id }),
];

/** Operators in two partitions may both recover, and with the same number. */
function recoverAnywhere(world: World) {
  const node = world.random.pick(world.nodes);
  const nonce = `recovery ${world.random.fraction()}`;
  node.request({ type: 'begin', epoch: node.status.epoch + 1, nonce, commands: [] });
}

function heal(world: World) {
  world.resetConditions();
  reconnect(world);
  for (const node of world.nodes) {
    world.amend(node.id, { mayVote: true, mayLead: true });
    node.start();
  }
}

function isWhole(world: World) {
  const leader = world.leader?.status;
  const possible = Math.min(world.nodes.length, 7);
  return (
    leader?.voters.length === possible - 1 + (possible % 2) &&
    leader.voters.every((id) => world.roster.some((member) => member.id === id)) &&
    world.nodes.every(({ status }) => status.isCurrent && status.appliedIndex === leader.lastIndex)
  );
}

export function runChaos(seed: number, { withRecoveries = false } = {}) {
  const world = new World([3, 3, 4, 5, 5, 7, 2, 8][seed % 8], seed, TINY_LIMITS);
  const clients = new Clients(world);
  const faults = withRecoveries ? [...FAULTS.filter((fault) => fault !== wipe), recoverAnywhere] : FAULTS;
  world.run(300);
  for (let faultAtMs = 0; world.clock.nowMs < CHAOS_MS; world.run(world.random.between(1, 80))) {
    clients.act();
    if (world.clock.nowMs < faultAtMs) continue;
    world.random.pick(faults)(world);
    faultAtMs = world.clock.nowMs + world.random.between(0, 1500);
  }
  heal(world);
  // Stalls, late messages and handovers from before may still take effect.
  world.run(10_000);
  world.runUntil(() => isWhole(world), 15_000);
  world.put('after healing');
  world.runUntil(() => isWhole(world), 1000);
  for (const node of world.nodes) {
    clients.checkState(node);
    assert.deepEqual(node.ledger, world.leader!.ledger);
  }
  const lines = world.nodes.flatMap((node) => node.lines);
  return { writeCount: clients.acknowledged.length, readCount: clients.readCount, lines };
}
