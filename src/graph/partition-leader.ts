// The roles of a partition's leader, and the calls that reach each.

import { setTimeout as sleep } from 'node:timers/promises';
import type { Router } from '../net/index.ts';
import type { Command, Outcome } from './changes.ts';
import { numbersUpTo } from './layout.ts';
import type { Timings } from './limits.ts';
import * as methods from './methods.ts';
import { lostData, notLeader, recall } from './methods.ts';
import { Coordinator, Participant } from './two-phase-commit.ts';
import { Locks, type Claim } from './locks.ts';
import { Reader } from './reader.ts';
import type { Link } from './partition-client.ts';
import type { PartitionState } from './partition-state.ts';

export class Leader {
  readonly coordinator: Coordinator;
  readonly participant: Participant;
  readonly reader: Reader;
  readonly vetting: Vetting;
  readonly #reign: Reign;
  readonly #sweeper: NodeJS.Timeout;

  constructor(realm: Realm) {
    this.#reign = new Reign(realm);
    this.participant = new Participant(this.#reign);
    this.coordinator = new Coordinator(this.#reign);
    this.reader = new Reader(this.#reign, this.participant);
    this.vetting = new Vetting(this.#reign);
    this.#sweeper = setInterval(() => {
      this.coordinator.sweep();
      this.participant.sweep();
      this.vetting.sweep();
    }, realm.timings.sweepMs);
  }

  identityOf(partition: number): string | null {
    return this.#reign.state.identities.get(partition) ?? null;
  }

  resign(): void {
    clearInterval(this.#sweeper);
    this.#reign.end();
  }
}

/** `leader` throws on a replica that does not lead. */
export function routeToLeader(router: Router, leader: () => Leader): void {
  const vetted = async (): Promise<Leader> => {
    const current = leader();
    await current.vetting.check();
    return current;
  };
  router.handle(methods.recall, ({ partition }) => leader().identityOf(partition));
  router.handle(methods.coordinate, async (order) => (await vetted()).coordinator.coordinate(order));
  router.handle(methods.inquire, (request) => leader().coordinator.inquire(request));
  router.handle(methods.prepare, async (request) => (await vetted()).participant.prepare(request));
  router.handle(methods.finish, (request) => leader().participant.finish(request));
  router.handle(methods.hasNode, async ({ id }) => (await vetted()).reader.hasNode(BigInt(id)));
  router.handle(methods.hasEdge, async (request) => (await vetted()).reader.hasEdge(request));
  router.handle(methods.listNeighbors, async ({ id }) => (await vetted()).reader.listNeighbors(BigInt(id)));
  router.handle(methods.expand, async ({ ids }) => (await vetted()).reader.expand(ids));
  router.handle(methods.listEdges, async (request) => {
    const { vetting, reader } = leader();
    if (!request.isSalvage) await vetting.checkWithAll();
    return reader.listEdges(request);
  });
}

// One term of leading a partition: what the coordinator, the participant and the reader share. Whatever is not in
// the log, locks included, ends with it.

export interface LeaderLog {
  /** Resolves once the command is durable and applied. If it fails, it is dropped or this log is done for. */
  propose(command: Command): Promise<Outcome>;
  /** Resolves if no other replica had taken over when it was called. */
  confirm(): Promise<void>;
  /** Throws if the disk is too full for a new change. Finishing an old one is always tried. */
  checkRoom(): void;
  /** False once a write has failed. The state then lacks what may be on disk. */
  isSound(): boolean;
}

export interface Realm {
  /** It holds all that earlier leaders committed. */
  state: PartitionState;
  log: LeaderLog;
  linkTo(partition: number): Link;
  timings: Timings;
}

export class Reign {
  readonly state: PartitionState;
  readonly log: LeaderLog;
  readonly linkTo: Realm['linkTo'];
  readonly timings: Timings;
  readonly locks: Locks;
  isOver = false;

  constructor({ state, log, linkTo, timings }: Realm) {
    this.state = state;
    this.log = log;
    this.linkTo = linkTo;
    this.timings = timings;
    this.locks = new Locks(state.graph, timings);
  }

  end(): void {
    this.isOver = true;
    this.locks.releaseAll();
  }

  async lock(claim: Claim): Promise<void> {
    await this.locks.acquire(claim);
    this.#check();
  }

  /** A check made under one reign's locks says nothing in the next, even on the same replica. */
  async propose(command: Command): Promise<Outcome> {
    this.#check();
    return this.log.propose(command);
  }

  /** Gives back what was read from the state, once it is certain that the state was current. */
  async confirmed<Value>(value: Value): Promise<Value> {
    await this.log.confirm();
    this.#check();
    return value;
  }

  checkIdentity(expected: string | undefined): void {
    if (expected !== undefined && expected !== this.state.identity)
      throw lostData(this.state.share.partition);
  }

  #check(): void {
    if (this.isOver) throw notLeader('its leader changed');
  }
}

// A partition whose only folder was emptied cannot tell that by itself, and would answer as if it had no nodes. So
// each leader asks the other partitions by which identity they know its own.

/** The longest that a partition which hangs can hold up the first requests to a new one. */
const FIRST_ANSWERS_MS = 2000;

export class Vetting {
  readonly #reign: Reign;
  readonly #unanswered: Set<number>;
  readonly #beingAsked = new Set<number>();
  #firstAnswers: Promise<unknown> | undefined;
  #hasLostData = false;

  constructor(reign: Reign) {
    const { partition, partitionCount } = reign.state.share;
    this.#reign = reign;
    this.#unanswered = new Set(numbersUpTo(partitionCount).filter((other) => other !== partition));
  }

  /** Throws if another partition has known this one with other data. Those that are down are not waited for. */
  async check(): Promise<void> {
    // A partition that has shared a change has been through this before, so an election adds no wait.
    if (this.#unanswered.size > 0 && this.#reign.state.identities.size === 0) {
      this.#firstAnswers ??= Promise.race([
        Promise.allSettled(this.#askPatiently()),
        sleep(FIRST_ANSWERS_MS, undefined, { ref: false }),
      ]);
      await this.#firstAnswers;
    }
    if (this.#hasLostData) throw lostData(this.#reign.state.share.partition);
  }

  /** For a request that needs every partition anyway. */
  async checkWithAll(): Promise<void> {
    await Promise.all(this.#askPatiently());
    await this.check();
  }

  /** Asks again those that have not answered. */
  sweep(): void {
    for (const other of this.#unanswered) {
      if (this.#beingAsked.has(other)) continue;
      this.#beingAsked.add(other);
      void this.#ask(other)
        .catch(() => undefined)
        .then(() => this.#beingAsked.delete(other));
    }
  }

  #askPatiently(): Promise<void>[] {
    return [...this.#unanswered].map((other) => this.#reign.linkTo(other).retry(() => this.#ask(other)));
  }

  async #ask(other: number): Promise<void> {
    const { identity, share } = this.#reign.state;
    const known = await this.#reign.linkTo(other).callOnce(recall, { partition: share.partition });
    this.#unanswered.delete(other);
    this.#hasLostData ||= known !== null && known !== identity;
  }
}
