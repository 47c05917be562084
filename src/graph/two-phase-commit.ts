// Two-phase commit, as the lowest partition of a change runs it. One entry of its log makes its own part of the
// change and is the decision. A transaction with no such entry, which no leader is working on, is aborted.

import { randomBytes } from 'node:crypto';
import { isRpcError } from '../net/index.ts';
import type { Decision, Outcome, Partner, Prepared, Refusal } from './changes.ts';
import {
  diskFull,
  finish,
  inquire,
  lostData,
  prepare,
  type RequestOf,
  type Verdicts,
  type Vote,
  type coordinate,
} from './methods.ts';
import type { Reign } from './partition-leader.ts';
import { Claim } from './locks.ts';

/** Their ids must fit one entry of the log. */
const MAX_IDS = 8192;

type Order = RequestOf<typeof coordinate>;

interface Outbox {
  /** Committed transactions that the participant has yet to confirm. */
  ids: Set<string>;
  isSending: boolean;
}

export class Coordinator {
  readonly #reign: Reign;
  readonly #idPrefix = randomBytes(9).toString('base64url');
  #lastNumber = 0;
  /** Those that may still be committed. */
  readonly #undecided = new Set<string>();
  readonly #outboxes = new Map<number, Outbox>();
  /** Those that every participant has confirmed. */
  readonly #finished: string[] = [];

  constructor(reign: Reign) {
    this.#reign = reign;
    for (const decision of reign.state.decisions.values()) this.#announce(decision);
  }

  /** One attempt. It holds no lock while the caller waits for the next. */
  async coordinate(order: Order): Promise<Outcome> {
    const reign = this.#reign;
    const claim = Claim.on(order.change);
    let refusal: Refusal | undefined;
    try {
      await reign.lock(claim);
      const earlier = reign.state.receipts.outcomeOf(order.ticket);
      if (earlier) return earlier;
      const outcome = reign.state.refusalOf(order.change, order.partitions) ?? (await this.#commit(order));
      if (outcome.kind === 'done') return outcome;
      refusal = outcome;
    } finally {
      reign.locks.release(claim);
    }
    // Only the log can stop an earlier attempt from being applied after this answer.
    if (order.isRepeat) return reign.propose({ type: 'refuse', ticket: order.ticket, refusal });
    return reign.confirmed(refusal);
  }

  inquire({ ids, identity }: RequestOf<typeof inquire>): Promise<Verdicts> {
    const reign = this.#reign;
    reign.checkIdentity(identity);
    if (!reign.log.isSound()) throw diskFull(`The disk of partition ${reign.state.share.partition} is full.`);
    const { decisions } = reign.state;
    return reign.confirmed({
      committed: ids.filter((id) => decisions.has(id)),
      aborted: ids.filter((id) => !decisions.has(id) && !this.#undecided.has(id)),
    });
  }

  sweep(): void {
    for (const partition of this.#outboxes.keys()) void this.#send(partition);
    if (this.#finished.length === 0) return;
    const ids = this.#finished.splice(0, MAX_IDS);
    this.#reign.propose({ type: 'forget', ids }).catch(() => this.#finished.push(...ids));
  }

  async #commit({ ticket, change, partitions }: Order): Promise<Outcome> {
    const reign = this.#reign;
    reign.log.checkRoom();
    if (partitions.length === 1) return reign.propose({ type: 'commit', ticket, change });

    const { state } = reign;
    const id = this.#idPrefix + (++this.#lastNumber).toString(36);
    const coordinator = { partition: state.share.partition, identity: state.identity };
    const participants: Partner[] = [];
    let mayBeCommitted = false;
    this.#undecided.add(id);
    try {
      for (const partition of partitions.slice(1)) {
        const request = { id, coordinator, change, partitions, identity: state.identities.get(partition) };
        const vote = await reign.linkTo(partition).callOnce(prepare, request);
        if (vote.kind !== 'prepared') return vote;
        participants.push({ partition, identity: vote.identity });
      }
      const decision = { id, participants };
      mayBeCommitted = true;
      const outcome = await reign.propose({ type: 'commit', ticket, change, decision });
      // Another attempt at the same request may have got there first.
      mayBeCommitted = state.decisions.has(id);
      if (mayBeCommitted) this.#announce(decision);
      return outcome;
    } finally {
      this.#undecided.delete(id);
      if (!mayBeCommitted) for (const participant of participants) this.#abort(id, participant);
    }
  }

  /** It is not repeated: a participant that hears nothing asks. */
  #abort(id: string, { partition, identity }: Partner): void {
    const request = { committed: [], aborted: [id], identity };
    this.#reign
      .linkTo(partition)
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
    const reign = this.#reign;
    const outbox = this.#outboxes.get(partition)!;
    if (outbox.isSending) return;
    outbox.isSending = true;
    try {
      // The decisions of one batch of the log come in one turn, and go out together.
      await new Promise((resolve) => process.nextTick(resolve));
      while (outbox.ids.size > 0 && !reign.isOver) {
        const committed = [...outbox.ids].slice(0, MAX_IDS);
        const identity = reign.state.identities.get(partition);
        await reign.linkTo(partition).callOnce(finish, { committed, aborted: [], identity });
        for (const id of committed) outbox.ids.delete(id);
        this.#finished.push(...committed.filter((id) => this.#isFinished(id)));
      }
    } catch {
      // The next sweep tries again.
    }
    outbox.isSending = false;
  }

  #isFinished(id: string): boolean {
    const participants = this.#reign.state.decisions.get(id)?.participants ?? [];
    return participants.every(({ partition }) => !this.#outboxes.get(partition)?.ids.has(id));
  }
}

// Two-phase commit, as the other partitions of a change see it. A prepared change keeps its lock, through crashes
// and elections, until its coordinator's decision is known. No time-out releases it.

function claimFor({ change }: Pick<Prepared, 'change'>): Claim {
  const claim = Claim.on(change);
  claim.isPrepared = true;
  return claim;
}

export class Participant {
  readonly #reign: Reign;
  /** By transaction, from just before its prepare is proposed. */
  readonly #claims = new Map<string, Claim>();
  #preparedAtLastSweep: Set<string>;
  /** Coordinators that have yet to answer. */
  readonly #asked = new Set<number>();

  constructor(reign: Reign) {
    this.#reign = reign;
    this.#preparedAtLastSweep = new Set(reign.state.prepared.keys());
    for (const prepared of reign.state.prepared.values()) {
      const claim = claimFor(prepared);
      this.#claims.set(prepared.id, claim);
      // They were held together before, so none waits.
      void reign.locks.acquire(claim);
    }
  }

  async prepare(request: RequestOf<typeof prepare>): Promise<Vote> {
    const reign = this.#reign;
    const { id, coordinator, change, partitions } = request;
    reign.checkIdentity(request.identity);
    if ((reign.state.identities.get(coordinator.partition) ?? coordinator.identity) !== coordinator.identity)
      throw lostData(coordinator.partition);
    const claim = claimFor(request);
    try {
      await reign.lock(claim);
      const refusal = reign.state.refusalOf(change, partitions);
      if (refusal) return await reign.confirmed(refusal);
      reign.log.checkRoom();
      this.#claims.set(id, claim);
      await reign.propose({ type: 'prepare', id, coordinator, change });
      return { kind: 'prepared', identity: reign.state.identity };
    } finally {
      if (!reign.state.prepared.has(id)) this.#release(id, claim);
    }
  }

  /** The coordinator forgets its decision after this answer, so it must be true of the log. */
  async finish(request: RequestOf<typeof finish>): Promise<null> {
    this.#reign.checkIdentity(request.identity);
    await this.#carryOut(request);
    return null;
  }

  /** Waits for the changes that are prepared now and matter to a read: some may be acknowledged already. */
  async settle(matters: (claim: Claim) => boolean): Promise<void> {
    for (const claim of [...this.#claims.values()].filter(matters)) await this.#reign.locks.waitFor(claim);
  }

  /** Asks about the transactions that have waited since the last sweep. */
  sweep(): void {
    const { prepared } = this.#reign.state;
    const late = [...this.#preparedAtLastSweep].flatMap((id) => prepared.get(id) ?? []);
    this.#preparedAtLastSweep = new Set(prepared.keys());
    for (const [partition, some] of Map.groupBy(late, ({ coordinator }) => coordinator.partition)) {
      if (!this.#asked.has(partition)) void this.#ask(partition, some);
    }
  }

  async #ask(partition: number, late: Prepared[]): Promise<void> {
    const ids = late.map(({ id }) => id);
    const request = { ids, identity: this.#reign.state.identities.get(partition) };
    this.#asked.add(partition);
    try {
      const verdicts = await this.#reign.linkTo(partition).callOnce(inquire, request);
      this.#markStranded(ids, undefined);
      await this.#carryOut(verdicts);
    } catch (error) {
      const isDown = isRpcError(error, 'unavailable', 'disk-full');
      this.#markStranded(
        ids,
        isDown ? `A change to these nodes is not finished. ${error.message}` : undefined,
      );
    }
    this.#asked.delete(partition);
  }

  #markStranded(ids: string[], because: string | undefined): void {
    for (const claim of ids.flatMap((id) => this.#claims.get(id) ?? [])) claim.strandedBecause = because;
  }

  async #carryOut(verdicts: Verdicts): Promise<void> {
    const reign = this.#reign;
    const isPrepared = (id: string): boolean => reign.state.prepared.has(id);
    const committed = verdicts.committed.filter(isPrepared);
    const aborted = verdicts.aborted.filter(isPrepared);
    if (committed.length + aborted.length === 0) return reign.confirmed(undefined);
    await reign.propose({ type: 'finish', committed, aborted });
    for (const id of [...committed, ...aborted]) this.#release(id, this.#claims.get(id));
  }

  #release(id: string, claim: Claim | undefined): void {
    this.#claims.delete(id);
    if (claim) this.#reign.locks.release(claim);
  }
}
