// Two-phase commit. The lowest partition of a change is its `Coordinator`, and each other is a `Participant`.
//
// One entry in the coordinator's Raft log makes its own part of the change, and is also the decision to commit. A
// transaction that has no such entry, and that no leader is working on, is aborted. A participant keeps the lock of a
// prepared change, through crashes and elections, until it knows the decision. No timeout releases that lock.

import { randomBytes } from 'node:crypto';
import { isRpcError } from '../net/method.ts';
import type { Decision, Outcome, PartitionIdentity, Prepared, Refusal } from './changes.ts';
import { LockRequest } from './locks.ts';
import {
  diskFull,
  finish,
  inquire,
  lostData,
  prepare,
  type RequestOf,
  type TransactionOutcomes,
  type Vote,
  type coordinate,
} from './methods.ts';
import type { LeaderContext } from './partition-leader.ts';

/** The ids of this many transactions fit one entry of the Raft log. */
const MAX_IDS = 8192;

type CoordinateRequest = RequestOf<typeof coordinate>;

interface Outbox {
  /** Committed transactions that the participant has yet to confirm. */
  ids: Set<string>;
  isSending: boolean;
}

export class Coordinator {
  readonly #context: LeaderContext;
  readonly #idPrefix = randomBytes(9).toString('base64url');
  #lastNumber = 0;
  /** The transactions that may still be committed. */
  readonly #undecided = new Set<string>();
  readonly #outboxes = new Map<number, Outbox>();
  /** The transactions that every participant has confirmed. */
  readonly #finished: string[] = [];

  constructor(context: LeaderContext) {
    this.#context = context;
    for (const decision of context.state.decisions.values()) this.#announce(decision);
  }

  /** Makes one attempt at a change. No lock is held between attempts. */
  async coordinate(request: CoordinateRequest): Promise<Outcome> {
    const context = this.#context;
    const lockRequest = LockRequest.on(request.change);
    let refusal: Refusal | undefined;
    try {
      await context.lock(lockRequest);
      const earlier = context.state.outcomes.outcomeOf(request.ticket);
      if (earlier) return earlier;
      const outcome =
        context.state.refusalOf(request.change, request.partitions) ?? (await this.#commit(request));
      if (outcome.kind === 'done') return outcome;
      refusal = outcome;
    } finally {
      context.locks.release(lockRequest);
    }
    // The refusal is logged, because only that stops an earlier attempt from being applied after this answer.
    if (request.isRepeat) return context.propose({ type: 'refuse', ticket: request.ticket, refusal });
    return context.confirmed(refusal);
  }

  inquire({ ids, identity }: RequestOf<typeof inquire>): Promise<TransactionOutcomes> {
    const context = this.#context;
    context.checkIdentity(identity);
    if (!context.log.isWritable())
      throw diskFull(`The disk of partition ${context.state.share.partition} is full.`);
    const { decisions } = context.state;
    return context.confirmed({
      committed: ids.filter((id) => decisions.has(id)),
      aborted: ids.filter((id) => !decisions.has(id) && !this.#undecided.has(id)),
    });
  }

  sweep(): void {
    for (const partition of this.#outboxes.keys()) void this.#send(partition);
    if (this.#finished.length === 0) return;
    const ids = this.#finished.splice(0, MAX_IDS);
    this.#context.propose({ type: 'forget', ids }).catch(() => this.#finished.push(...ids));
  }

  async #commit({ ticket, change, partitions }: CoordinateRequest): Promise<Outcome> {
    const context = this.#context;
    context.log.checkRoom();
    if (partitions.length === 1) return context.propose({ type: 'commit', ticket, change });

    const { state } = context;
    const id = this.#idPrefix + (++this.#lastNumber).toString(36);
    const coordinator = { partition: state.share.partition, identity: state.identity };
    const participants: PartitionIdentity[] = [];
    let mayBeCommitted = false;
    this.#undecided.add(id);
    try {
      for (const partition of partitions.slice(1)) {
        const request = { id, coordinator, change, partitions, identity: state.identities.get(partition) };
        const vote = await context.clientOf(partition).callOnce(prepare, request);
        if (vote.kind !== 'prepared') return vote;
        participants.push({ partition, identity: vote.identity });
      }
      const decision = { id, participants };
      mayBeCommitted = true;
      const outcome = await context.propose({ type: 'commit', ticket, change, decision });
      // Another attempt at the same request may have got there first.
      mayBeCommitted = state.decisions.has(id);
      if (mayBeCommitted) this.#announce(decision);
      return outcome;
    } finally {
      this.#undecided.delete(id);
      if (!mayBeCommitted) for (const participant of participants) this.#abort(id, participant);
    }
  }

  /** An abort is sent only once, because a participant that hears nothing asks. */
  #abort(id: string, { partition, identity }: PartitionIdentity): void {
    const request = { committed: [], aborted: [id], identity };
    this.#context
      .clientOf(partition)
      .callOnce(finish, request)
      .catch(() => undefined);
  }

  #announce({ id, participants }: Decision): void {
    for (const { partition } of participants) {
      const outbox = this.#outboxes.get(partition) ?? { ids: new Set<string>(), isSending: false };
      this.#outboxes.set(partition, outbox);
      outbox.ids.add(id);
      void this.#send(partition);
    }
  }

  async #send(partition: number): Promise<void> {
    const context = this.#context;
    const outbox = this.#outboxes.get(partition)!;
    if (outbox.isSending) return;
    outbox.isSending = true;
    try {
      // The decisions of one batch of the log come in one turn, and go out together.
      await new Promise((resolve) => process.nextTick(resolve));
      while (outbox.ids.size > 0 && !context.signal.aborted) {
        const committed = [...outbox.ids].slice(0, MAX_IDS);
        const identity = context.state.identities.get(partition);
        await context.clientOf(partition).callOnce(finish, { committed, aborted: [], identity });
        for (const id of committed) outbox.ids.delete(id);
        this.#finished.push(...committed.filter((id) => this.#isFinished(id)));
      }
    } catch {
      // The next sweep tries again.
    }
    outbox.isSending = false;
  }

  #isFinished(id: string): boolean {
    const participants = this.#context.state.decisions.get(id)?.participants ?? [];
    return participants.every(({ partition }) => !this.#outboxes.get(partition)?.ids.has(id));
  }
}

function lockRequestFor({ change }: Pick<Prepared, 'change'>): LockRequest {
  const lockRequest = LockRequest.on(change);
  lockRequest.isPrepared = true;
  return lockRequest;
}

export class Participant {
  readonly #context: LeaderContext;
  /** The lock of each transaction, from just before its prepare is proposed. */
  readonly #lockRequests = new Map<string, LockRequest>();
  #preparedAtLastSweep: Set<string>;
  /** Coordinators that have yet to answer. */
  readonly #asked = new Set<number>();

  constructor(context: LeaderContext) {
    this.#context = context;
    this.#preparedAtLastSweep = new Set(context.state.prepared.keys());
    for (const prepared of context.state.prepared.values()) {
      const lockRequest = lockRequestFor(prepared);
      this.#lockRequests.set(prepared.id, lockRequest);
      // These locks were held together before, so none has to wait.
      void context.locks.acquire(lockRequest);
    }
  }

  async prepare(request: RequestOf<typeof prepare>): Promise<Vote> {
    const context = this.#context;
    const { id, coordinator, change, partitions } = request;
    context.checkIdentity(request.identity);
    if (
      (context.state.identities.get(coordinator.partition) ?? coordinator.identity) !== coordinator.identity
    )
      throw lostData(coordinator.partition);
    const lockRequest = lockRequestFor(request);
    try {
      await context.lock(lockRequest);
      const refusal = context.state.refusalOf(change, partitions);
      if (refusal) return await context.confirmed(refusal);
      context.log.checkRoom();
      this.#lockRequests.set(id, lockRequest);
      await context.propose({ type: 'prepare', id, coordinator, change });
      return { kind: 'prepared', identity: context.state.identity };
    } finally {
      if (!context.state.prepared.has(id)) this.#release(id, lockRequest);
    }
  }

  /** The coordinator forgets its decision after this answer, so the answer waits until the Raft log has the outcome. */
  async finish(request: RequestOf<typeof finish>): Promise<null> {
    this.#context.checkIdentity(request.identity);
    await this.#applyOutcomes(request);
    return null;
  }

  /** Waits for the changes that are prepared now and matter to a read: some may be acknowledged already. */
  async waitForPrepared(matters: (lockRequest: LockRequest) => boolean): Promise<void> {
    for (const lockRequest of [...this.#lockRequests.values()].filter(matters))
      await this.#context.locks.waitFor(lockRequest);
  }

  /** Asks about the transactions that have waited since the last sweep. */
  sweep(): void {
    const { prepared } = this.#context.state;
    const late = [...this.#preparedAtLastSweep].flatMap((id) => prepared.get(id) ?? []);
    this.#preparedAtLastSweep = new Set(prepared.keys());
    for (const [partition, some] of Map.groupBy(late, ({ coordinator }) => coordinator.partition)) {
      if (!this.#asked.has(partition)) void this.#ask(partition, some);
    }
  }

  async #ask(partition: number, late: Prepared[]): Promise<void> {
    const ids = late.map(({ id }) => id);
    const request = { ids, identity: this.#context.state.identities.get(partition) };
    this.#asked.add(partition);
    try {
      const outcomes = await this.#context.clientOf(partition).callOnce(inquire, request);
      this.#markCoordinatorDown(ids, undefined);
      await this.#applyOutcomes(outcomes);
    } catch (error) {
      const isDown = isRpcError(error, 'unavailable', 'disk-full');
      this.#markCoordinatorDown(
        ids,
        isDown ? `A change to these nodes is not finished. ${error.message}` : undefined,
      );
    }
    this.#asked.delete(partition);
  }

  #markCoordinatorDown(ids: string[], because: string | undefined): void {
    for (const lockRequest of ids.flatMap((id) => this.#lockRequests.get(id) ?? []))
      lockRequest.coordinatorDownReason = because;
  }

  async #applyOutcomes(outcomes: TransactionOutcomes): Promise<void> {
    const context = this.#context;
    const isPrepared = (id: string): boolean => context.state.prepared.has(id);
    const committed = outcomes.committed.filter(isPrepared);
    const aborted = outcomes.aborted.filter(isPrepared);
    if (committed.length + aborted.length === 0) return context.confirmed(undefined);
    await context.propose({ type: 'finish', committed, aborted });
    for (const id of [...committed, ...aborted]) this.#release(id, this.#lockRequests.get(id));
  }

  #release(id: string, lockRequest: LockRequest | undefined): void {
    this.#lockRequests.delete(id);
    if (lockRequest) this.#context.locks.release(lockRequest);
  }
}
