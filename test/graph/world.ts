// Real leaders, clients and states, on logs and a network that are made of function calls. Every write and every
// message is a step, at which a test may crash a partition or lose the message. The product's own timers are
// real ones here, so the simulated clock moves by one millisecond at each turn of the event loop.

import type { Command } from '../../src/graph/changes.ts';
import { Graph } from '../../src/graph/graph.ts';
import { OPERATIONS, parseBody } from '../../src/graph/http-api.ts';
import { numbersUpTo } from '../../src/graph/layout.ts';
import { notLeader, ping } from '../../src/graph/methods.ts';
import { PartitionClient } from '../../src/graph/partition-client.ts';
import { PartitionLeader, routeToLeader } from '../../src/graph/partition-leader.ts';
import { PartitionState } from '../../src/graph/partition-state.ts';
import { localCaller, type Caller } from '../../src/net/channel.ts';
import { HttpError } from '../../src/net/http-app.ts';
import { RpcError } from '../../src/net/method.ts';
import { Router } from '../../src/net/rpc-server.ts';
import { Leadership } from '../../src/raft/leader-term.ts';
import { SimulatedClock, SimulatedNetwork, SimulatedRandom } from '../support/simulation.ts';
import { wireBodyOf, type Answer, type Request } from './plain-graph.ts';

const TIMINGS = { maxWaitMs: 30_000, retryMs: 1, sweepMs: 2 };

/** A held message has timed out for its sender, and arrives at `releaseHeld`. */
export type Fate = 'lost' | 'held' | undefined;

interface Life {
  state: PartitionState;
  leadership: Leadership<PartitionLeader>;
  caller: Caller;
  isOver: boolean;
}

const unreachable = () => new RpcError('unreachable', 'Nothing answers.');

export class World {
  readonly graph: Graph;
  readonly random: SimulatedRandom;
  readonly network: SimulatedNetwork<string>;
  onStep: (label: string) => Fate | void | Promise<Fate | void> = () => undefined;
  readonly #clock = new SimulatedClock();
  readonly #count: number;
  readonly #logs = new Map<number, string[]>();
  readonly #lives = new Map<number, Life>();
  readonly #held: (() => Promise<unknown>)[] = [];
  #foundedCount = 0;
  #waiterCount = 0;
  #nextTick: NodeJS.Immediate | undefined;

  constructor(partitionCount: number, seed = 1) {
    this.random = new SimulatedRandom(seed);
    this.network = new SimulatedNetwork(this.#clock, this.random);
    this.#count = partitionCount;
    this.graph = new Graph(this.#clientsFrom('front', () => false));
    for (const partition of numbersUpTo(partitionCount)) this.wipe(partition);
  }

  get states(): PartitionState[] {
    return [...this.#lives.values()].map(({ state }) => state);
  }

  get isAtRest(): boolean {
    return this.states.every(({ prepared, decisions }) => prepared.size + decisions.size === 0);
  }

  async send(request: Request): Promise<Answer> {
    try {
      const body = parseBody(Buffer.from(wireBodyOf(request)));
      const fields = await OPERATIONS[request.name]!(this.graph, body, () => true);
      return fields === undefined ? '204' : `200 {${fields}}`;
    } catch (error) {
      if (error instanceof HttpError) return String(error.statusCode);
      if (error instanceof RpcError && error.code === 'unavailable') return '503';
      throw error;
    }
  }

  crash(partition: number) {
    const life = this.#lives.get(partition);
    if (!life) return;
    life.isOver = true;
    life.leadership.stop();
  }

  wipe(partition: number) {
    this.#logs.set(partition, [JSON.stringify({ type: 'found', identity: String(++this.#foundedCount) })]);
    this.restart(partition);
  }

  /** The state passes through a snapshot, so all that matters must be in one. */
  restart(partition: number) {
    this.crash(partition);
    const share = { partition, partitionCount: this.#count };
    const entries = this.#logs.get(partition)!;
    const replayed = new PartitionState(share);
    for (const json of entries) replayed.apply(JSON.parse(json));
    const state = new PartitionState(share);
    const restoration = state.startRestore();
    for (const chunk of replayed.snapshot()) restoration.add(chunk);
    restoration.finish();

    const step = async (label?: string) => {
      await this.sleep(1);
      if (label && !life.isOver) await this.onStep(label);
      if (life.isOver) throw notLeader('it crashed');
    };
    let queue: Promise<unknown> = Promise.resolve();
    const write = async (command: Command) => {
      await step(`${partition} writes ${command.type}`);
      const json = JSON.stringify(command);
      entries.push(json);
      await step(`${partition} wrote ${command.type}`);
      return state.apply(JSON.parse(json));
    };
    const log = {
      propose(command: Command) {
        const written = queue.then(() => write(command));
        queue = written.catch(() => undefined);
        return written;
      },
      confirm: () => step(),
      checkRoom() {},
      isWritable: () => true,
    };
    const clients = this.#clientsFrom(String(partition), () => life.isOver);
    const clientOf = (each: number) => clients[each - 1]!;
    const leadership = new Leadership({
      log: console,
      leadingTerm: () => 1,
      begin: (term) => new PartitionLeader({ term, state, log, clientOf, timings: TIMINGS }),
      notLeader: () => notLeader('it crashed'),
    });
    leadership.update();
    const router = new Router();
    routeToLeader(router, () => leadership.require());
    router.handle(ping, () => null);
    const life: Life = { state, leadership, caller: localCaller(router), isOver: false };
    this.#lives.set(partition, life);
  }

  releaseHeld(): Promise<unknown> {
    return Promise.allSettled(this.#held.splice(0).map((deliver) => deliver()));
  }

  close() {
    for (const partition of this.#lives.keys()) this.crash(partition);
  }

  sleep(durationMs: number): Promise<void> {
    return this.#runClockUntil(new Promise((wake) => this.#clock.after(durationMs, wake)));
  }

  /** Resolves with whether the message has arrived. */
  #transmit(from: string, to: string): Promise<boolean> {
    const { promise, resolve } = Promise.withResolvers<boolean>();
    if (!this.network.sendOnce(from, to, () => resolve(true))) this.#clock.after(1, () => resolve(false));
    return this.#runClockUntil(promise);
  }

  #runClockUntil<Result>(event: Promise<Result>): Promise<Result> {
    this.#waiterCount++;
    if (this.#nextTick === undefined) this.#nextTick = setImmediate(this.#tick);
    return event.finally(() => this.#waiterCount--);
  }

  readonly #tick = () => {
    this.#nextTick = this.#waiterCount > 0 ? setImmediate(this.#tick) : undefined;
    this.#clock.advance(1);
  };

  #clientsFrom(from: string, isSenderGone: () => boolean): PartitionClient[] {
    const callerOf = (to: number): Caller => ({
      call: async (method, request) => {
        const step = async (verb: string) => {
          const [sender, receiver] = verb === 'sent' ? [from, `${to}`] : [`${to}`, from];
          if (!(await this.#transmit(sender, receiver)) || isSenderGone()) return 'lost';
          return method.name === ping.name
            ? undefined
            : this.onStep(`${from} to ${to}: ${method.name} ${verb}`);
        };
        const deliver = async () => {
          const life = this.#lives.get(to)!;
          if (life.isOver) throw unreachable();
          const response = await life.caller.call(method, request).catch((error) => {
            throw life.isOver ? unreachable() : error;
          });
          if ((await step('answered')) || life.isOver) throw unreachable();
          return response;
        };
        const fate = await step('sent');
        if (fate === 'held') this.#held.push(deliver);
        if (fate) throw unreachable();
        return deliver();
      },
    });
    return numbersUpTo(this.#count).map((to) => new PartitionClient(to, [callerOf(to)], TIMINGS));
  }
}
