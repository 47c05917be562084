// A seeded world of simulated nodes: the clock, the network, and an operator who keeps the member list.

import assert from 'node:assert/strict';
import type { Message } from '../../../src/raft/index.ts';
import type { CallResult } from '../../../src/raft/protocol.ts';
import { DEFAULT_SETTINGS, type Settings } from '../../../src/raft/settings.ts';
import { Invariants } from './invariants.ts';
import type { Member } from './ledger.ts';
import { SimulatedNode } from './node.ts';

type Range = [min: number, max: number];

export const CALM = {
  loss: 0,
  duplication: 0,
  /** The share of messages that arrive seconds late. */
  straying: 0,
  delayMs: [1, 3] as Range,
  fsyncMs: [1, 5] as Range,
  detectionMs: 2500,
};

export class World {
  nowMs = 0;
  conditions = { ...CALM };
  /** What the operator wants the log's member list to be. */
  roster: Member[] = [];
  /** Sees every message, and drops it by returning false. */
  filter: (from: string, to: string, message: Message) => boolean = () => true;
  readonly settings: Settings;
  readonly invariants = new Invariants();
  readonly #nodes = new Map<string, SimulatedNode>();
  readonly #agenda = new Map<number, (() => void)[]>();
  #seed: number;

  /** Nodes n1 to n`size`, ranked by number. n1 founds the group. */
  constructor(size: number, seed = 1, settings: Partial<Settings> = {}) {
    this.#seed = seed;
    this.settings = { ...DEFAULT_SETTINGS, ...settings };
    for (let count = 0; count < size; count++) this.addNode();
    const commands = [JSON.stringify({ members: this.roster })];
    this.node('n1').request({ type: 'begin', nonce: 'founding', commands });
    this.#keepRoster();
  }

  /** A Weyl sequence through an integer hash. */
  readonly random = () => {
    let bits = (this.#seed = (this.#seed + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };

  pick([min, max]: Range) {
    return min + Math.floor(this.random() * (max - min + 1));
  }

  choose<T>(options: T[]) {
    return options[this.pick([0, options.length - 1])];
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
    if (!this.filter(from.id, to, message) || !this.canReach(from, to)) return;
    const { loss, duplication, straying, delayMs } = this.conditions;
    do {
      if (this.random() < loss) continue;
      this.after(this.pick(this.random() < straying ? [500, 8000] : delayMs), () =>
        this.node(to).deliver({ type: 'message', from: from.id, message }),
      );
    } while (this.random() < duplication);
  }

  after(delayMs: number, action: () => void) {
    const actions = this.#agenda.get(this.nowMs + delayMs);
    if (actions) actions.push(action);
    else this.#agenda.set(this.nowMs + delayMs, [action]);
  }

  run(durationMs: number) {
    for (const endMs = this.nowMs + durationMs; this.nowMs < endMs; this.nowMs++) {
      for (const action of this.#agenda.get(this.nowMs) ?? []) action();
      this.#agenda.delete(this.nowMs);
    }
  }

  /** Returns how long it took. */
  runUntil(condition: () => unknown, limitMs = 60_000) {
    const startMs = this.nowMs;
    while (!condition()) {
      assert(this.nowMs - startMs < limitMs, `Still false after ${limitMs} ms: ${condition}`);
      this.run(10);
    }
    return this.nowMs - startMs;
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
    this.after(250, () => this.#keepRoster());
  }
}

/** A world whose voters have been chosen. */
export function settledWorld(size: number, seed = 1, settings: Partial<Settings> = {}) {
  const world = new World(size, seed, settings);
  world.run(2500);
  return world;
}
