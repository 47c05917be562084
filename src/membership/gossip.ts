// The membership protocol, as a pure state machine: an event and the time go in, and effects and the next timer come
// out. It is SWIM's suspicion and gossip, with heartbeats on a ring in place of random probes. docs/membership.md
// describes it.
//
// The timings come first, each with what goes wrong if it is set badly. Then `MembershipMachine` handles timers and
// messages, and `ClusterView` decides which claims to believe. The view's three parts are last.

import { crc32 } from 'node:zlib';
import {
  byRingOrder,
  isLive,
  hasSameAddressAndNumber,
  presumedAlive,
  supersedes,
  type Claim,
  type Identity,
} from './member.ts';
import { claimsThatFit, type Body, type Message } from './messages.ts';

/**
 * How many successors get a member's heartbeats. Three members can die side by side, and each still has a live
 * watcher.
 */
const NEIGHBOURS = 3;

/** A shorter interval costs idle CPU. A longer one leaves less of `SILENCE_MS` for probes. */
export const HEARTBEAT_MS = 500;

/** After this silence a watcher starts to probe. If it is too near `HEARTBEAT_MS`, mere jitter sets off probes. */
const OVERDUE_MS = 700;

/**
 * After this silence a watcher suspects. If it is too near `OVERDUE_MS`, a few lost datagrams alarm the whole
 * cluster.
 */
const SILENCE_MS = 1200;

/** The interval between rounds of probes and gossip. An idle node has no rounds. */
export const ROUND_MS = 100;

/**
 * How many members are asked in each round to probe an overdue one. With none, one bad link would cause endless
 * suspicion.
 */
const RELAYS = 2;

/** How many members get the pending broadcasts in each round. With fewer, a change spreads more slowly. */
const FANOUT = 3;

/** How many members a node probes when it starts. The rest hear of it by gossip. */
const INITIAL_PROBES = 8;

/** Up to this many members the timings are fixed. Above it they grow. */
const BASE_MEMBERS = 50;

/** A suspect's time to refute. The refutation travels by gossip, so the time grows as gossip's does. */
function suspicionTimeoutMs(members: number): number {
  return 1300 * Math.max(1, Math.log(members) / Math.log(BASE_MEMBERS));
}

/** The share of members that probe a suspect in a round. If all did, they would overload a member that is only slow. */
function probingShare(members: number): number {
  return Math.min(1, 10 / members);
}

/** The number of rounds in which a member repeats a broadcast. With too few, some members miss it. */
function gossipRounds(members: number): number {
  return Math.ceil(Math.log2(members + 1));
}

/** The interval between comparisons of member lists. It grows as the lists do, which keeps their cost flat. */
function exchangeIntervalMs(members: number): number {
  return 1000 * Math.ceil(members / BASE_MEMBERS);
}

/**
 * A node takes its id back from another address at most this often. Otherwise two nodes with one id would take it
 * from each other without pause, and fill every node log.
 */
const RECLAIM_PAUSE_MS = 10_000;

/** Gossip adds no member past this many. */
export const MAX_MEMBERS = 4096;

export type Event =
  | { kind: 'timer' }
  | { kind: 'message'; message: Message }
  | { kind: 'introduce'; member: Identity }
  | { kind: 'forget'; id: string }
  | { kind: 'epoch'; epoch: number }
  /** This node leaves or stops. Afterwards the machine ignores every other event, and a repeat announces it again. */
  | { kind: 'depart'; state: 'left' | 'failed' };

export type DropReason = 'other-cluster' | 'other-receiver' | 'forgotten' | 'older-epoch' | 'same-id';

export type Effect =
  | { kind: 'send'; address: string; message: Message }
  /** Another member has changed. `previous` is undefined if it is new. */
  | { kind: 'change'; claim: Claim; previous: Claim | undefined }
  | { kind: 'forgot'; claim: Claim }
  | { kind: 'refuted'; claim: Claim }
  | { kind: 'newer-epoch'; epoch: number; address: string }
  | { kind: 'refused'; reason: DropReason; message: Message };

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
  readonly #view: ClusterView;
  readonly #list: MemberList;
  #epoch: number;
  #effects: Effect[] = [];
  #nowMs: number;
  #wakeAtMs: number;
  #heartbeatAtMs: number;
  #exchangeAtMs: number;
  #roundAtMs: number;
  #hasSentInitialProbes = false;

  constructor({ clusterId, epoch, self, incarnation, known, random }: MachineOptions, nowMs: number) {
    this.#clusterId = clusterId;
    this.#epoch = epoch;
    this.#random = random;
    this.#view = new ClusterView(presumedAlive(self, incarnation), random, (effect) =>
      this.#effects.push(effect),
    );
    this.#list = this.#view.list;
    for (const member of known) if (member.id !== self.id) this.#list.set(presumedAlive(member));
    this.#nowMs = this.#wakeAtMs = this.#heartbeatAtMs = this.#exchangeAtMs = this.#roundAtMs = nowMs;
  }

  /** When the next `timer` event is due. Any step can move it. */
  get wakeAtMs(): number {
    return this.#wakeAtMs;
  }

  get self(): Claim {
    return this.#list.self;
  }

  members(): Claim[] {
    return this.#list.all();
  }

  step(event: Event, nowMs: number): Effect[] {
    if (this.self.state !== 'alive' && event.kind !== 'depart') return [];
    const { detector, broadcasts } = this.#view;
    // Whatever the event, time that passed after the timer was due is time that this node did not run.
    detector.discountStall(Math.max(0, nowMs - this.#wakeAtMs));
    this.#nowMs = nowMs;
    this.#handle(event);
    const watchedIds = this.#list.predecessors().map(({ id }) => id);
    detector.watch(watchedIds, nowMs);
    const roundAtMs = Math.max(this.#roundAtMs, broadcasts.isEmpty ? detector.dueAtMs : nowMs);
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
      case 'depart':
        this.#list.set({ ...this.self, state: event.state });
        return this.#sendAll(this.#list.liveOthers(), { kind: 'heartbeat' });
    }
  }

  #heartbeat(): void {
    const list = this.#list;
    this.#heartbeatAtMs = this.#nowMs + HEARTBEAT_MS;
    this.#sendAll(list.successors(), { kind: 'heartbeat' });
    if (!this.#hasSentInitialProbes) this.#sendAll(list.sampleLive(INITIAL_PROBES), { kind: 'probe' });
    this.#hasSentInitialProbes = true;
    // An exchange of digests has no timer of its own, and goes with the heartbeat that is nearest to its time.
    if (this.#nowMs + HEARTBEAT_MS / 2 < this.#exchangeAtMs) return;
    this.#exchangeAtMs = this.#nowMs + exchangeIntervalMs(list.size);
    // A failed member gets one too, because that is how the two sides of a partition find each other again.
    this.#sendAll([...list.sampleLive(1), ...list.sampleFailed(1)], {
      kind: 'digest',
      digest: list.digest,
    });
  }

  #round(): void {
    const list = this.#list;
    const { overdue, silent, suspect, expired } = this.#view.detector.timeouts(this.#nowMs);
    for (const id of expired) this.#view.accept({ ...list.get(id)!, state: 'failed' }, this.#nowMs);
    for (const id of silent) this.#view.accept({ ...list.get(id)!, state: 'suspect' }, this.#nowMs);
    for (const id of [...overdue, ...silent]) this.#sendTo(id, { kind: 'probe' });
    for (const targetId of overdue) {
      const relays = list.sampleLive(RELAYS).filter(({ id }) => id !== targetId);
      this.#sendAll(relays, { kind: 'relay', targetId });
    }
    const share = probingShare(list.liveOthers().length);
    for (const id of suspect) if (this.#random() < share) this.#sendTo(id, { kind: 'probe' });
    this.#roundAtMs = this.#nowMs + ROUND_MS;
    if (!this.#view.broadcasts.isEmpty) this.#gossip();
  }

  #gossip(): void {
    const { broadcasts } = this.#view;
    const targets = this.#list.sampleLive(FANOUT);
    if (targets.length === 0) broadcasts.clear();
    for (const to of targets) {
      const claims = claimsThatFit(this.#header(to), broadcasts.pending());
      if (claims.length > 0) this.#send(to, { kind: 'news', claims });
      broadcasts.markSent(claims, FANOUT * gossipRounds(this.#list.size));
    }
  }

  #introduce(member: Identity): void {
    if (member.id === this.self.id) return;
    this.#view.forgotten.delete(member.id);
    const known = this.#list.get(member.id);
    if (!known) this.#view.record(presumedAlive(member), this.#nowMs);
    // The roster may be ahead of gossip or behind it. If the member is at that address, its answer settles which.
    else if (!hasSameAddressAndNumber(known, member)) this.#send(known, { kind: 'probe' }, member.address);
  }

  #receive(message: Message): void {
    const { from, body, epoch } = message;
    const reason = this.#reasonToDrop(message);
    if (reason) {
      this.#effects.push({ kind: 'refused', reason, message });
      // The answer shows the sender this node's cluster and epoch. An ack is not answered, or the two would never
      // stop.
      const shouldTell = reason === 'other-cluster' || reason === 'older-epoch';
      if (shouldTell && body.kind !== 'ack') this.#send(from, { kind: 'ack' });
      return;
    }
    if (epoch > this.#epoch) this.#effects.push({ kind: 'newer-epoch', epoch, address: from.address });
    const hasRefuted = this.#refute(message.to, message);
    this.#view.accept(from, this.#nowMs);
    const sender = this.#list.get(from.id);
    if (!sender) return;
    const isOutdated = supersedes(sender, from) || !hasSameAddressAndNumber(sender, from);
    if (!isOutdated) this.#view.detector.noteAlive(from.id, this.#nowMs);
    const mustCorrect = (isOutdated || epoch < this.#epoch) && body.kind !== 'ack';
    if (hasRefuted || mustCorrect || body.kind === 'probe') {
      const askerId = body.kind === 'probe' ? body.askerId : undefined;
      this.#send(sender, { kind: 'ack', askerId }, from.address);
    }
    // A message from another epoch shows that its sender lives, but what it says about other members is ignored.
    if (!isOutdated && epoch === this.#epoch) this.#handleBody(message, sender);
  }

  #reasonToDrop({ cluster, epoch, from, to }: Message): DropReason | undefined {
    if (cluster !== this.#clusterId) return 'other-cluster';
    if (to.id !== this.self.id) return 'other-receiver';
    if (from.id === this.self.id) return 'same-id';
    if (this.#list.get(from.id)) return undefined;
    if (epoch < this.#epoch) return 'older-epoch';
    return epoch === this.#epoch && this.#view.forgotten.has(from.id) ? 'forgotten' : undefined;
  }

  #handleBody(message: Message, sender: Claim): void {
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
        return this.#view.detector.noteAlive(body.targetId, this.#nowMs);
      case 'digest':
        if (body.digest !== this.#list.digest) this.#sendList(sender);
        return;
      case 'news':
      case 'list':
        for (const claim of body.claims) {
          if (claim.id === this.self.id) this.#refute(claim, message);
          else this.#view.acceptSecondHand(claim, this.#nowMs, body.kind === 'news');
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
      this.#send(to, { kind: 'list', claims: rest.splice(0, claimsThatFit(this.#header(to), rest).length) });
    }
  }

  #header(to: Claim): Omit<Message, 'body'> {
    return { cluster: this.#clusterId, epoch: this.#epoch, from: this.self, to };
  }

  #send(to: Claim, body: Body, address = to.address): void {
    this.#effects.push({ kind: 'send', address, message: { ...this.#header(to), body } });
  }

  #sendTo(id: string, body: Body): void {
    const member = this.#list.get(id);
    if (member && id !== this.self.id) this.#send(member, body);
  }

  #sendAll(members: readonly Claim[], body: Body): void {
    for (const member of members) this.#send(member, body);
  }
}

/** One node's view of the cluster, and the rules by which a claim changes it. */
class ClusterView {
  readonly list: MemberList;
  readonly broadcasts = new BroadcastQueue();
  readonly detector = new FailureDetector();
  readonly forgotten = new Set<string>();
  readonly #emit: (effect: Effect) => void;
  #mayReclaimAtMs = -Infinity;

  constructor(self: Claim, random: () => number, emit: (effect: Effect) => void) {
    this.list = new MemberList(self, random);
    this.#emit = emit;
  }

  /** Takes in a member's claim about itself, or this node's own finding. */
  accept(claim: Claim, nowMs: number): void {
    if (this.#isNewer(claim)) this.broadcasts.add(this.record(claim, nowMs));
  }

  /**
   * Takes in one member's claim about another. Such a claim never marks a live member failed, because its sender may
   * have been cut off. The member becomes suspect, and gets its time to refute here too.
   */
  acceptSecondHand(claim: Claim, nowMs: number, shouldSpread: boolean): void {
    const known = this.list.get(claim.id);
    const isAccusation = claim.state === 'failed' && known !== undefined && isLive(known);
    const accepted: Claim = isAccusation ? { ...claim, state: 'suspect' } : claim;
    if (!this.#isNewer(accepted)) return;
    this.record(accepted, nowMs);
    if (shouldSpread) this.broadcasts.add(accepted);
  }

  /** Answers a claim about this node with a higher incarnation, if it is wrong and not yet outdated. */
  refute(claim: Claim, nowMs: number): 'unneeded' | 'refuted' | 'contested' {
    const { self } = this.list;
    const isElsewhere = !hasSameAddressAndNumber(claim, self);
    if (claim.incarnation < self.incarnation || !(isElsewhere || supersedes(claim, self))) return 'unneeded';
    if (isElsewhere && claim.state === 'alive') {
      if (nowMs < this.#mayReclaimAtMs) return 'contested';
      this.#mayReclaimAtMs = nowMs + RECLAIM_PAUSE_MS;
    }
    this.list.set({ ...self, incarnation: claim.incarnation + 1 });
    this.broadcasts.add(this.list.self);
    this.#emit({ kind: 'refuted', claim });
    return 'refuted';
  }

  record(claim: Claim, nowMs: number): Claim {
    this.#emit({ kind: 'change', claim, previous: this.list.get(claim.id) });
    this.list.set(claim);
    this.#dropPending(claim.id);
    if (claim.state === 'suspect')
      this.detector.suspect(claim.id, nowMs + suspicionTimeoutMs(this.list.size));
    return claim;
  }

  forget(id: string): void {
    const claim = this.list.get(id);
    if (claim) this.#emit({ kind: 'forgot', claim });
    this.forgotten.add(id);
    this.list.delete(id);
    this.#dropPending(id);
  }

  #dropPending(id: string): void {
    this.detector.stopTracking(id);
    this.broadcasts.delete(id);
  }

  #isNewer(claim: Claim): boolean {
    const known = this.list.get(claim.id);
    // A member that was admitted again is not bound by what was said of its earlier term of membership.
    if (known?.incarnation === claim.incarnation && claim.number < known.number) return false;
    if (known) return supersedes(claim, known);
    // An unknown member that is not alive may have been removed before this node's last start.
    return claim.state === 'alive' && !this.forgotten.has(claim.id) && this.list.size < MAX_MEMBERS;
  }
}

interface Orderings {
  /** The other live members in ring order, from this node's successor round to its predecessor. */
  ring: Claim[];
  failed: Claim[];
}

/** Only live members count in the digest, because a node that never knew the others has no need to hear of them. */
function hashOf(claim: Claim | undefined): number {
  if (!claim || !isLive(claim)) return 0;
  const checksum = crc32(`${claim.id} ${claim.number} ${claim.address} ${claim.incarnation} ${claim.state}`);
  // A CRC is linear, so without the multiplication two like changes would cancel each other.
  return Math.imul(checksum ^ (checksum >>> 15), 0x9e3779b1);
}

/** One node's list of members, itself included, with the ring and the digest that follow from it. */
class MemberList {
  readonly #selfId: string;
  readonly #claims = new Map<string, Claim>();
  readonly #random: () => number;
  #digest = 0;
  #orderings: Orderings | undefined;

  constructor(self: Claim, random: () => number) {
    this.#selfId = self.id;
    this.#random = random;
    this.set(self);
  }

  get self(): Claim {
    return this.#claims.get(this.#selfId)!;
  }

  get size(): number {
    return this.#claims.size;
  }

  /** The digest is equal on two nodes that agree about the live members. */
  get digest(): number {
    return this.#digest >>> 0;
  }

  get(id: string): Claim | undefined {
    return this.#claims.get(id);
  }

  set(claim: Claim): void {
    this.#updateDigest(this.#claims.get(claim.id), claim);
    this.#claims.set(claim.id, claim);
  }

  delete(id: string): void {
    this.#updateDigest(this.#claims.get(id), undefined);
    this.#claims.delete(id);
  }

  all(): Claim[] {
    return [...this.#claims.values()].sort(byRingOrder);
  }

  liveOthers(): readonly Claim[] {
    return this.#currentOrderings().ring;
  }

  /**
   * The members that this node sends heartbeats to. A suspect gets them too, but does not count towards `NEIGHBOURS`.
   */
  successors(): Claim[] {
    const ring = this.liveOthers();
    let alive = 0;
    const end = ring.findIndex(({ state }) => state === 'alive' && ++alive === NEIGHBOURS);
    return ring.slice(0, end === -1 ? undefined : end + 1);
  }

  /**
   * The members that this node expects to hear from. Each suspect among them widens the watch, so that a
   * long dead stretch of the ring is crossed in a few steps, not three members at a time.
   */
  predecessors(): Claim[] {
    const ring = this.liveOthers();
    const watched: Claim[] = [];
    let wanted = NEIGHBOURS;
    for (let i = ring.length - 1; i >= 0 && watched.length < wanted; i--) {
      if (ring[i]!.state === 'alive') watched.push(ring[i]!);
      else wanted += NEIGHBOURS;
    }
    return watched;
  }

  sampleLive(count: number): Claim[] {
    return this.#sample(this.liveOthers(), count);
  }

  sampleFailed(count: number): Claim[] {
    return this.#sample(this.#currentOrderings().failed, count);
  }

  #sample(claims: readonly Claim[], count: number): Claim[] {
    if (claims.length <= count) return [...claims];
    const chosen = new Set<Claim>();
    // Floyd's algorithm: one draw for each choice.
    for (let last = claims.length - count; last < claims.length; last++) {
      const drawn = claims[Math.floor(this.#random() * (last + 1))]!;
      chosen.add(chosen.has(drawn) ? claims[last]! : drawn);
    }
    return [...chosen];
  }

  #updateDigest(before: Claim | undefined, after: Claim | undefined): void {
    this.#digest = (this.#digest - hashOf(before) + hashOf(after)) | 0;
    this.#orderings = undefined;
  }

  #currentOrderings(): Orderings {
    if (this.#orderings) return this.#orderings;
    const all = this.all();
    const position = all.indexOf(this.self);
    const others = [...all.slice(position + 1), ...all.slice(0, position)];
    this.#orderings = {
      ring: others.filter(isLive),
      failed: others.filter(({ state }) => state === 'failed'),
    };
    return this.#orderings;
  }
}

interface Timeouts {
  /** Watched members whose heartbeat is late. */
  overdue: string[];
  /** Watched members that have answered no probe either. */
  silent: string[];
  /** Suspects that still have time to refute. */
  suspect: string[];
  /** Suspects whose time is up. */
  expired: string[];
}

/**
 * Times silences and suspicions, on a clock that stands still while this node does. A node that was stopped or starved
 * could not have heard anything, so that time counts against no other member.
 */
class FailureDetector {
  #stalledMs = 0;
  #heardAtMs = new Map<string, number>();
  readonly #expiresAtMs = new Map<string, number>();

  /**
   * When `timeouts` will next have something to report: at once if there is a suspect, and never if nobody is
   * watched.
   */
  get dueAtMs(): number {
    if (this.#expiresAtMs.size > 0) return -Infinity;
    return Math.min(...this.#heardAtMs.values()) + OVERDUE_MS + this.#stalledMs;
  }

  discountStall(stalledMs: number): void {
    this.#stalledMs += stalledMs;
  }

  /** A member that was not watched before counts as heard just now. */
  watch(ids: readonly string[], nowMs: number): void {
    this.#heardAtMs = new Map(ids.map((id) => [id, this.#heardAtMs.get(id) ?? nowMs - this.#stalledMs]));
  }

  noteAlive(id: string, nowMs: number): void {
    if (this.#heardAtMs.has(id)) this.#heardAtMs.set(id, nowMs - this.#stalledMs);
  }

  suspect(id: string, untilMs: number): void {
    this.#expiresAtMs.set(id, untilMs - this.#stalledMs);
  }

  stopTracking(id: string): void {
    this.#heardAtMs.delete(id);
    this.#expiresAtMs.delete(id);
  }

  timeouts(nowMs: number): Timeouts {
    const timeouts: Timeouts = { overdue: [], silent: [], suspect: [], expired: [] };
    for (const [id, heardAtMs] of this.#heardAtMs) {
      if (nowMs >= heardAtMs + SILENCE_MS + this.#stalledMs) timeouts.silent.push(id);
      else if (nowMs >= heardAtMs + OVERDUE_MS + this.#stalledMs) timeouts.overdue.push(id);
    }
    for (const [id, expiresAtMs] of this.#expiresAtMs) {
      timeouts[nowMs >= expiresAtMs + this.#stalledMs ? 'expired' : 'suspect'].push(id);
    }
    return timeouts;
  }
}

/** The claims that a node still has to pass on, with at most one about each member. */
class BroadcastQueue {
  readonly #items = new Map<string, { claim: Claim; sends: number }>();

  get isEmpty(): boolean {
    return this.#items.size === 0;
  }

  add(claim: Claim): void {
    this.#items.set(claim.id, { claim, sends: 0 });
  }

  delete(id: string): void {
    this.#items.delete(id);
  }

  clear(): void {
    this.#items.clear();
  }

  /** The claims that were sent least often come first, so that a backlog does not hold up a refutation. */
  pending(): Claim[] {
    return [...this.#items.values()].sort((one, other) => one.sends - other.sends).map(({ claim }) => claim);
  }

  markSent(claims: readonly Claim[], maxSends: number): void {
    for (const { id } of claims) {
      const item = this.#items.get(id);
      if (item && ++item.sends >= maxSends) this.#items.delete(id);
    }
  }
}
