// Two-phase commit, as the lowest partition of a change runs it. One entry of its log makes its own part of the
// change and is the decision. A transaction with no such entry, which no leader is working on, is aborted.

import { randomBytes } from 'node:crypto';
import type { Decision, Outcome, Partner, Refusal } from '../changes.ts';
import {
  diskFull,
  finish,
  prepare,
  type RequestOf,
  type Verdicts,
  type coordinate,
  type inquire,
} from '../methods.ts';
import { Claim } from './locks.ts';
import type { Reign } from './reign.ts';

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
