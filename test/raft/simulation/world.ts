// A seeded world of simulated nodes: the clock, the network, and an operator who keeps the member list.

import assert from 'node:assert/strict';
import type { Message } from '../../../src/raft/messages.ts';
import type { CallResult } from '../../../src/raft/protocol.ts';
import { DEFAULT_SETTINGS, type Settings } from '../../../src/raft/settings.ts';
import {
  RELIABLE_NETWORK,
  SimulatedClock,
  SimulatedNetwork,
  SimulatedRandom,
  type Range,
} from '../../support/simulation.ts';
import { Invariants } from './invariants.ts';
import { SimulatedNode, type Member } from './node.ts';

const USUAL_NETWORK = { ...RELIABLE_NETWORK, delayMs: [1, 3], lateMs: [500, 8000] } as const;

export class World {
  readonly clock = new SimulatedClock();
  readonly random: SimulatedRandom;
  readonly network: SimulatedNetwork<SimulatedNode, Message>;
  fsyncMs!: Range;
  /** How long the failure detector takes to notice that a node is out of reach. */
  detectionMs!: number;
  /** What the operator wants the log's member list to be. */
  roster: Member[] = [];
  /** Sees every message, and drops it by returning false. */
  filter: (from: string, to: string, message: Message) => boolean = () => true;
  readonly settings: Settings;
  readonly invariants = new Invariants();
  readonly #nodes = new Map<string, SimulatedNode>();

  /** Nodes n1 to n`size`, ranked by number. n1 founds the group. */
  constructor(size: number, seed = 1, settings: Partial<Settings> = {}) {
    this.random = new SimulatedRandom(seed);
    this.network = new SimulatedNetwork(this.clock, this.random);
    this.network.roundsDelays = true;
    this.network.setCut(
      (from, to, message) => !this.filter(from.id, to.id, message) || !this.canReach(from, to.id),
    );
    this.resetConditions();
    this.settings = { ...DEFAULT_SETTINGS, ...settings };
    for (let count = 0; count < size; count++) this.addNode();
    const commands = [JSON.stringify({ members: this.roster })];
    this.node('n1').request({ type: 'begin', nonce: 'founding', commands });
    this.#keepRoster();
  }

  resetConditions() {
    this.network.conditions = { ...USUAL_NETWORK };
    this.fsyncMs = [1, 5];
    this.detectionMs = 2500;
  }

  get nodes() {
    return this.roster.map(({ id }) => this.node(id));
  }

  /** The running leader of the latest epoch and term. */
  get leader(): SimulatedNode | undefined {
    return [...this.#nodes.values()]
      .filter((node) => node.isUp && node.status.role === 'leader')
      .sort((a, b) => b.status.epoch - a.status.epoch || b.status.term - a.status.term)[0];
  }

  node(id: string) {
    return this.#nodes.get(id)!;
  }

  addNode() {
    const rank = this.#nodes.size + 1;
    const node = new SimulatedNode(this, `n${rank}`);
    this.#nodes.set(node.id, node);
    this.roster.push({ id: node.id, rank, mayVote: true, mayLead: true });
    return node;
  }

  amend(id: string, change: Partial<Member>) {
    this.roster = this.roster.map((member) => (member.id === id ? { ...member, ...change } : member));
  }

  dismiss(id: string) {
    this.roster = this.roster.filter((member) => member.id !== id);
  }

  canReach(from: SimulatedNode, to: string) {
    return this.node(to).isUp && this.node(to).side === from.side;
  }

  send(from: SimulatedNode, to: string, message: Message) {
    this.invariants.checkMessage(from.id, to, message, from.stored);
    const node = this.node(to);
    this.network.send(from, node, () => node.deliver({ type: 'message', from: from.id, message }), message);
  }

  run(durationMs: number) {
    this.clock.advance(durationMs);
  }

  /** Returns how long it took. */
  runUntil(condition: () => unknown, limitMs = 60_000) {
    const startMs = this.clock.nowMs;
    while (!condition()) {
      assert(this.clock.nowMs - startMs < limitMs, `Still false after ${limitMs} ms: ${condition}`);
      this.run(10);
    }
    return this.clock.nowMs - startMs;
  }

  /** Makes a request and runs until it is answered. */
  ask(node: SimulatedNode, request: Parameters<SimulatedNode['request']>[0]) {
    let answer: CallResult | undefined;
    node.request(request, (callResult) => (answer = callResult));
    this.runUntil(() => answer);
    if ('error' in answer!) throw answer.error;
    return answer!.result;
  }

  put(item: string, node = this.leader!) {
    return this.ask(node, { type: 'propose', json: JSON.stringify({ item }), copies: 4 });
  }

  #keepRoster() {
    const leader = this.leader;
    const json = JSON.stringify({ members: this.roster });
    if (leader && JSON.stringify({ members: leader.ledger.members }) !== json) {
      leader.request({ type: 'propose', json });
    }
    this.clock.after(250, () => this.#keepRoster());
  }
}

/** A world whose voters have been chosen. */
export function settledWorld(size: number, seed = 1, settings: Partial<Settings> = {}) {
  const world = new World(size, seed, settings);
  world.run(2500);
  return world;
}
