// Membership as a pure state machine: an event and the time go in, effects and the next timer come out.

import type { Effect, Event, Refusal } from './effects.ts';
import { isSamePlace, presumedAlive, supersedes, type Claim, type Identity } from './member.ts';
import { fitting, type Body, type Message } from './messages.ts';
import type { Roster } from './roster.ts';
import {
  FANOUT,
  GREETINGS,
  HEARTBEAT_MS,
  RELAYS,
  ROUND_MS,
  exchangeIntervalMs,
  gossipRounds,
  probingShare,
} from './timings.ts';
import { View } from './view.ts';

export interface MachineOptions {
  clusterId: string;
  epoch: number;
  self: Identity;
  incarnation?: number;
  known: readonly Identity[];
  /** Gives numbers from 0 up to, but not including, 1. */
  random(): number;
}

export class MembershipMachine {
  readonly #clusterId: string;
  readonly #random: () => number;
  readonly #view: View;
  readonly #roster: Roster;
  #epoch: number;
  #effects: Effect[] = [];
  #nowMs: number;
  #wakeAtMs: number;
  #heartbeatAtMs: number;
  #exchangeAtMs: number;
  #roundAtMs: number;
  #hasGreeted = false;

  constructor({ clusterId, epoch, self, incarnation, known, random }: MachineOptions, nowMs: number) {
    this.#clusterId = clusterId;
    this.#epoch = epoch;
    this.#random = random;
    this.#view = new View(presumedAlive(self, incarnation), random, (effect) => this.#effects.push(effect));
    this.#roster = this.#view.roster;
    for (const member of known) if (member.id !== self.id) this.#roster.set(presumedAlive(member));
    this.#nowMs = this.#wakeAtMs = this.#heartbeatAtMs = this.#exchangeAtMs = this.#roundAtMs = nowMs;
  }

  /** When the next `timer` event is due. Any step can move it. */
  get wakeAtMs(): number {
    return this.#wakeAtMs;
  }

  get self(): Claim {
    return this.#roster.self;
  }

  members(): Claim[] {
    return this.#roster.all();
  }

  step(event: Event, nowMs: number): Effect[] {
    if (this.self.state !== 'alive' && event.kind !== 'farewell') return [];
    const { detector, news } = this.#view;
    // Whatever the event, time that passed after the timer was due is time that this node did not run.
    detector.discount(Math.max(0, nowMs - this.#wakeAtMs));
    this.#nowMs = nowMs;
    this.#handle(event);
    const watchedIds = this.#roster.predecessors().map(({ id }) => id);
    detector.watch(watchedIds, nowMs);
    const roundAtMs = Math.max(this.#roundAtMs, news.isEmpty ? detector.dueAtMs : nowMs);
    this.#wakeAtMs =
      this.self.state === 'alive' ? Math.max(nowMs, Math.min(this.#heartbeatAtMs, roundAtMs)) : Infinity;
    return this.#effects.splice(0);
  }

  #handle(event: Event): void {
    switch (event.kind) {
      case 'timer':
        if (this.#nowMs >= this.#heartbeatAtMs) this.#heartbeat();
        if (this.#nowMs >= this.#roundAtMs) this.#round();
        return;
      case 'message':
        return this.#receive(event.message);
      case 'introduce':
        return this.#introduce(event.member);
      case 'forget':
        if (event.id !== this.self.id) this.#view.forget(event.id);
        return;
      case 'epoch':
        this.#epoch = event.epoch;
        return;
      case 'farewell':
        this.#roster.set({ ...this.self, state: event.state });
        return this.#sendAll(this.#roster.liveOthers(), { kind: 'heartbeat' });
    }
  }

  #heartbeat(): void {
    const roster = this.#roster;
    this.#heartbeatAtMs = this.#nowMs + HEARTBEAT_MS;
    this.#sendAll(roster.successors(), { kind: 'heartbeat' });
    if (!this.#hasGreeted) this.#sendAll(roster.someLive(GREETINGS), { kind: 'probe' });
    this.#hasGreeted = true;
    // An exchange shares a heartbeat's timer: it goes with the one nearest to its time.
    if (this.#nowMs + HEARTBEAT_MS / 2 < this.#exchangeAtMs) return;
    this.#exchangeAtMs = this.#nowMs + exchangeIntervalMs(roster.size);
    // Only by trying the failed can two sides of a partition find each other again.
    this.#sendAll([...roster.someLive(1), ...roster.someFailed(1)], {
      kind: 'digest',
      digest: roster.digest,
    });
  }

  #round(): void {
    const roster = this.#roster;
    const { overdue, silent, suspect, expired } = this.#view.detector.findings(this.#nowMs);
    for (const id of expired) this.#view.accept({ ...roster.get(id)!, state: 'failed' }, this.#nowMs);
    for (const id of silent) this.#view.accept({ ...roster.get(id)!, state: 'suspect' }, this.#nowMs);
    for (const id of [...overdue, ...silent]) this.#sendTo(id, { kind: 'probe' });
    for (const targetId of overdue) {
      const relays = roster.someLive(RELAYS).filter(({ id }) => id !== targetId);
      this.#sendAll(relays, { kind: 'relay', targetId });
    }
    const share = probingShare(roster.liveOthers().length);
    for (const id of suspect) if (this.#random() < share) this.#sendTo(id, { kind: 'probe' });
    this.#roundAtMs = this.#nowMs + ROUND_MS;
    if (!this.#view.news.isEmpty) this.#gossip();
  }

  #gossip(): void {
    const { news } = this.#view;
    const listeners = this.#roster.someLive(FANOUT);
    if (listeners.length === 0) news.clear();
    for (const to of listeners) {
      const claims = fitting(this.#head(to), news.pending());
      if (claims.length > 0) this.#send(to, { kind: 'news', claims });
      news.markSent(claims, FANOUT * gossipRounds(this.#roster.size));
    }
  }

  #introduce(member: Identity): void {
    if (member.id === this.self.id) return;
    this.#view.forgotten.delete(member.id);
    const known = this.#roster.get(member.id);
    if (!known) this.#view.record(presumedAlive(member), this.#nowMs);
    // The log may be ahead of gossip or behind it. If the member is there, its answer settles the matter.
    else if (!isSamePlace(known, member)) this.#send(known, { kind: 'probe' }, member.address);
  }

  #receive(message: Message): void {
    const { from, body, epoch } = message;
    const reason = this.#refusalOf(message);
    if (reason) {
      this.#effects.push({ kind: 'refused', reason, message });
      // The answer shows the sender this node's cluster and epoch. An ack gets none, so it ends there.
      const shouldTell = reason === 'other-cluster' || reason === 'older-epoch';
      if (shouldTell && body.kind !== 'ack') this.#send(from, { kind: 'ack' });
      return;
    }
    if (epoch > this.#epoch) this.#effects.push({ kind: 'newer-epoch', epoch, address: from.address });
    const hasRefuted = this.#refute(message.to, message);
    this.#view.accept(from, this.#nowMs);
    const sender = this.#roster.get(from.id);
    if (!sender) return;
    const isOutdated = supersedes(sender, from) || !isSamePlace(sender, from);
    if (!isOutdated) this.#view.detector.hear(from.id, this.#nowMs);
    const mustCorrect = (isOutdated || epoch < this.#epoch) && body.kind !== 'ack';
    if (hasRefuted || mustCorrect || body.kind === 'probe') {
      const askerId = body.kind === 'probe' ? body.askerId : undefined;
      this.#send(sender, { kind: 'ack', askerId }, from.address);
    }
    // Across epochs a member still shows that it lives, but its word on others does not count.
    if (!isOutdated && epoch === this.#epoch) this.#heed(message, sender);
  }

  #refusalOf({ cluster, epoch, from, to }: Message): Refusal | undefined {
    if (cluster !== this.#clusterId) return 'other-cluster';
    if (to.id !== this.self.id) return 'other-receiver';
    if (from.id === this.self.id) return 'same-id';
    if (this.#roster.get(from.id)) return undefined;
    if (epoch < this.#epoch) return 'older-epoch';
    return epoch === this.#epoch && this.#view.forgotten.has(from.id) ? 'forgotten' : undefined;
  }

  #heed(message: Message, sender: Claim): void {
    const { body } = message;
    switch (body.kind) {
      case 'heartbeat':
      case 'probe':
        return;
      case 'relay':
        return this.#sendTo(body.targetId, { kind: 'probe', askerId: sender.id });
      case 'ack':
        if (body.askerId !== undefined) this.#sendTo(body.askerId, { kind: 'vouch', targetId: sender.id });
        return;
      case 'vouch':
        return this.#view.detector.hear(body.targetId, this.#nowMs);
      case 'digest':
        if (body.digest !== this.#roster.digest) this.#sendList(sender);
        return;
      case 'news':
      case 'list':
        for (const claim of body.claims) {
          if (claim.id === this.self.id) this.#refute(claim, message);
          else this.#view.hear(claim, this.#nowMs, body.kind === 'news');
        }
    }
  }

  #refute(claim: Claim, message: Message): boolean {
    const outcome = this.#view.refute(claim, this.#nowMs);
    if (outcome === 'contested') this.#effects.push({ kind: 'refused', reason: 'same-id', message });
    return outcome === 'refuted';
  }

  #sendList(to: Claim): void {
    for (const rest = this.members(); rest.length > 0;) {
      this.#send(to, { kind: 'list', claims: rest.splice(0, fitting(this.#head(to), rest).length) });
    }
  }

  #head(to: Claim): Omit<Message, 'body'> {
    return { cluster: this.#clusterId, epoch: this.#epoch, from: this.self, to };
  }

  #send(to: Claim, body: Body, address = to.address): void {
    this.#effects.push({ kind: 'send', address, message: { ...this.#head(to), body } });
  }

  #sendTo(id: string, body: Body): void {
    const member = this.#roster.get(id);
    if (member && id !== this.self.id) this.#send(member, body);
  }

  #sendAll(members: readonly Claim[], body: Body): void {
    for (const member of members) this.#send(member, body);
  }
}
