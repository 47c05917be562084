// What a partition's leader keeps for one term, and the calls that reach each of its roles. Whatever is not in the
// Raft log, locks included, ends with the term.

import { setTimeout as sleep } from 'node:timers/promises';
import type { Router } from '../net/rpc-server.ts';
import type { LeaderTerm } from '../raft/leader-term.ts';
import type { Command, Outcome } from './changes.ts';
import { numbersUpTo } from './layout.ts';
import type { Timings } from './limits.ts';
import { Locks, type LockRequest } from './locks.ts';
import * as methods from './methods.ts';
import type { PartitionClient } from './partition-client.ts';
import type { PartitionState } from './partition-state.ts';
import { Reader } from './reader.ts';
import { Coordinator, Participant } from './two-phase-commit.ts';

export class PartitionLeader {
  readonly term: LeaderTerm;
  readonly coordinator: Coordinator;
  readonly participant: Participant;
  readonly reader: Reader;
  readonly identityCheck: IdentityCheck;
  readonly #context: LeaderContext;
  readonly #sweeper: NodeJS.Timeout;

  constructor(options: LeaderOptions) {
    this.term = options.term;
    this.#context = new LeaderContext(options);
    this.participant = new Participant(this.#context);
    this.coordinator = new Coordinator(this.#context);
    this.reader = new Reader(this.#context, this.participant);
    this.identityCheck = new IdentityCheck(this.#context);
    this.#sweeper = setInterval(() => {
      this.coordinator.sweep();
      this.participant.sweep();
      this.identityCheck.sweep();
    }, options.timings.sweepMs);
  }

  identityOf(partition: number): string | null {
    return this.#context.state.identities.get(partition) ?? null;
  }

  end(): void {
    clearInterval(this.#sweeper);
    this.#context.locks.releaseAll();
  }
}

/** `leader` throws on a replica that does not lead. */
export function routeToLeader(router: Router, leader: () => PartitionLeader): void {
  const checkedLeader = async (): Promise<PartitionLeader> => {
    const current = leader();
    await current.identityCheck.check();
    return current;
  };
  router.handle(methods.lookUpIdentity, ({ partition }) => leader().identityOf(partition));
  router.handle(methods.coordinate, async (request) =>
    (await checkedLeader()).coordinator.coordinate(request),
  );
  router.handle(methods.inquire, (request) => leader().coordinator.inquire(request));
  router.handle(methods.prepare, async (request) => (await checkedLeader()).participant.prepare(request));
  router.handle(methods.finish, (request) => leader().participant.finish(request));
  router.handle(methods.hasNode, async ({ id }) => (await checkedLeader()).reader.hasNode(BigInt(id)));
  router.handle(methods.hasEdge, async (request) => (await checkedLeader()).reader.hasEdge(request));
  router.handle(methods.listNeighbors, async ({ id }) =>
    (await checkedLeader()).reader.listNeighbors(BigInt(id)),
  );
  router.handle(methods.expand, async ({ ids }) => (await checkedLeader()).reader.expand(ids));
  router.handle(methods.listEdges, async (request) => {
    const { identityCheck, reader } = leader();
    if (!request.isSalvage) await identityCheck.checkWithAll();
    return reader.listEdges(request);
  });
}

export interface LeaderLog {
  /**
   * Resolves once the command is durable and applied. If it fails, the command was dropped or this leader's term is
   * over.
   */
  propose(command: Command): Promise<Outcome>;
  /** Resolves if no other replica had taken over when it was called. */
  confirm(): Promise<void>;
  /** Throws if the disk is too full for a new change. Finishing an old one is always tried. */
  checkRoom(): void;
  /** It is false once a write has failed. The state may then lack something that is on disk. */
  isWritable(): boolean;
}

export interface LeaderOptions {
  term: LeaderTerm;
  /** It holds all that earlier leaders committed. */
  state: PartitionState;
  log: LeaderLog;
  clientOf(partition: number): PartitionClient;
  timings: Timings;
}

/** What the coordinator, the participant and the reader share. */
export class LeaderContext {
  readonly state: PartitionState;
  readonly log: LeaderLog;
  readonly clientOf: LeaderOptions['clientOf'];
  readonly timings: Timings;
  readonly locks: Locks;
  readonly signal: AbortSignal;

  constructor({ term, state, log, clientOf, timings }: LeaderOptions) {
    this.signal = term.signal;
    this.state = state;
    this.log = log;
    this.clientOf = clientOf;
    this.timings = timings;
    this.locks = new Locks(state.graph, timings);
  }

  async lock(lockRequest: LockRequest): Promise<void> {
    await this.locks.acquire(lockRequest);
    this.#check();
  }

  /**
   * A check that was made under one term's locks is worthless in the next, even on the same replica, so this fails
   * then.
   */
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
      throw methods.lostData(this.state.share.partition);
  }

  #check(): void {
    if (this.signal.aborted) throw methods.notLeader('its leader changed');
  }
}

/** The longest that a partition which hangs can hold up the first requests to a new one. */
const FIRST_ANSWERS_MS = 2000;

/**
 * A partition whose only folder was emptied cannot tell that by itself, and would answer as if it had no nodes. So
 * each leader asks the other partitions by which identity they know its own.
 */
class IdentityCheck {
  readonly #context: LeaderContext;
  readonly #unanswered: Set<number>;
  readonly #beingAsked = new Set<number>();
  #firstAnswers: Promise<unknown> | undefined;
  #hasLostData = false;

  constructor(context: LeaderContext) {
    const { partition, partitionCount } = context.state.share;
    this.#context = context;
    this.#unanswered = new Set(numbersUpTo(partitionCount).filter((other) => other !== partition));
  }

  /** Throws if another partition has known this one with other data. Those that are down are not waited for. */
  async check(): Promise<void> {
    // A partition that has shared a change has been through this before, so an election adds no wait.
    if (this.#unanswered.size > 0 && this.#context.state.identities.size === 0) {
      this.#firstAnswers ??= Promise.race([
        Promise.allSettled(this.#askWithRetries()),
        sleep(FIRST_ANSWERS_MS, undefined, { ref: false }),
      ]);
      await this.#firstAnswers;
    }
    if (this.#hasLostData) throw methods.lostData(this.#context.state.share.partition);
  }

  /** Waits for every partition's answer, which suits a request that needs them all anyway. */
  async checkWithAll(): Promise<void> {
    await Promise.all(this.#askWithRetries());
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

  #askWithRetries(): Promise<void>[] {
    return [...this.#unanswered].map((other) => this.#context.clientOf(other).retry(() => this.#ask(other)));
  }

  async #ask(other: number): Promise<void> {
    const { identity, share } = this.#context.state;
    const known = await this.#context
      .clientOf(other)
      .callOnce(methods.lookUpIdentity, { partition: share.partition });
    this.#unanswered.delete(other);
    this.#hasLostData ||= known !== null && known !== identity;
  }
}
