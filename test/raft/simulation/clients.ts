// Clients that write, retry and read at whichever node claims to lead, and check what they are told.

import assert from 'node:assert/strict';
import { lastIndexOf } from './invariants.ts';
import type { SimulatedNode } from './node.ts';
import type { World } from './world.ts';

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

export class Clients {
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
    // One of the last few, so that a request is often repeated, also at another leader.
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
