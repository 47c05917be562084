// Connects the membership machine to a socket, a timer and the node log.

import { setTimeout as sleep } from 'node:timers/promises';
import { rateLimited, type Log } from '../base/index.ts';
import { DatagramSocket, type DatagramOptions } from '../net/datagrams.ts';
import { MembershipMachine, ROUND_MS, type DropReason, type Effect, type Event } from './gossip.ts';
import type { Claim, Identity, Member, MemberState } from './member.ts';
import { decode, encode, type Message } from './messages.ts';

const WARNING_INTERVAL_MS = 60_000;
const EPOCH_REPORT_INTERVAL_MS = 1000;
/** One member that hears of the leaving tells the rest. The repeats make up for lost datagrams. */
const LEAVE_ANNOUNCEMENTS = 3;

export interface GossipOptions {
  clusterId: string;
  epoch: number;
  self: Identity;
  /** The members in this node's roster. They count as alive until they are found silent. */
  known: readonly Identity[];
  /**
   * Says that another member is new, or that its state, address or number changed. It is never called from within
   * `start`.
   */
  onChange(member: Member): void;
  /** Says that the member at `address` is in a later epoch. It repeats, at most once a second, until `setEpoch`. */
  onNewerEpoch(epoch: number, address: string): void;
}

interface ActiveRun {
  machine: MembershipMachine;
  options: GossipOptions;
  sinceMs: Map<string, number>;
  epochReportAtMs: number;
}

/** Binds at once, so that a port in use is found early. Nothing is heard or said until `start`. */
export async function bindGossip(options: DatagramOptions): Promise<Gossip> {
  return new Gossip(await DatagramSocket.bind(options), options.log);
}

export class Gossip {
  readonly #socket: DatagramSocket;
  readonly #log: Log;
  readonly #warnings = new Map<DropReason | 'unreadable', (message: string) => void>();
  #run: ActiveRun | undefined;
  #timer: { handle: NodeJS.Timeout; atMs: number } | undefined;
  #incarnation = 0;

  constructor(socket: DatagramSocket, log: Log) {
    this.#socket = socket;
    this.#log = log;
    socket.onPayload = (payload, source): void => {
      const message = decode(payload);
      if (message) this.#step({ kind: 'message', message });
      else this.#warn('unreadable', `Dropped a datagram from ${source}: it holds no membership message.`);
    };
  }

  get port(): number {
    return this.#socket.port;
  }

  start(options: GossipOptions): void {
    this.stop();
    const machine = new MembershipMachine(
      { ...options, incarnation: this.#incarnation, random: Math.random },
      performance.now(),
    );
    const sinceMs = new Map(machine.members().map(({ id }) => [id, Date.now()]));
    this.#run = { machine, options, sinceMs, epochReportAtMs: 0 };
    this.#step({ kind: 'timer' });
  }

  /** Adds a member that the roster has admitted. Repeating it is harmless. */
  introduce(member: Identity): void {
    this.#step({ kind: 'introduce', member });
  }

  /** Drops a member that the roster has removed. It is ignored until it is introduced again. */
  forget(id: string): void {
    this.#step({ kind: 'forget', id });
  }

  /** The members are in ring order, and include this node. The list is empty while gossip is stopped. */
  members(): Member[] {
    const run = this.#run;
    return run?.machine.members().map((claim) => ({ ...claim, sinceMs: run.sinceMs.get(claim.id)! })) ?? [];
  }

  setEpoch(epoch: number): void {
    this.#step({ kind: 'epoch', epoch });
  }

  /** Tells the others that this node has left, then stops. */
  async leave(): Promise<void> {
    const run = this.#run;
    for (let sent = 0; sent < LEAVE_ANNOUNCEMENTS && run && run === this.#run; sent++) {
      this.#step({ kind: 'depart', state: 'left' });
      await sleep(ROUND_MS);
    }
    if (run === this.#run) this.stop();
  }

  /** Lets the others mark this node failed at once, then stops. */
  announceStop(): void {
    this.#step({ kind: 'depart', state: 'failed' });
    this.stop();
  }

  /** Stops without telling anyone. `start` may follow. */
  stop(): void {
    // A higher incarnation lets the next start outrank whatever was said about this one, even that it left.
    if (this.#run) this.#incarnation = this.#run.machine.self.incarnation + 1;
    this.#run = undefined;
    this.#setTimer(Infinity);
  }

  /** Stops, and frees the port once all that was sent is on its way. */
  close(): Promise<void> {
    this.stop();
    return this.#socket.close();
  }

  #step(event: Event): void {
    const run = this.#run;
    if (!run) return;
    const effects = run.machine.step(event, performance.now());
    this.#setTimer(run.machine.wakeAtMs);
    // Listeners run last, because they may call back into this object, and must find its state complete.
    const calls: (() => void)[] = [];
    for (const effect of effects) this.#perform(effect, run, calls);
    for (const call of calls) if (run === this.#run) call();
  }

  #perform(effect: Effect, run: ActiveRun, calls: (() => void)[]): void {
    switch (effect.kind) {
      case 'send':
        return this.#socket.send(effect.address, encode(effect.message));
      case 'change':
        return this.#recordChange(effect.claim, effect.previous, run, calls);
      case 'forgot':
        run.sinceMs.delete(effect.claim.id);
        return this.#log.info(describeRemoval(effect.claim));
      case 'refuted':
        return this.#log.info(describeRefutation(effect.claim, run.machine.self));
      case 'refused':
        return this.#warn(effect.reason, describeDrop(effect.reason, effect.message));
      case 'newer-epoch':
        if (performance.now() < run.epochReportAtMs) return;
        run.epochReportAtMs = performance.now() + EPOCH_REPORT_INTERVAL_MS;
        calls.push(() => run.options.onNewerEpoch(effect.epoch, effect.address));
    }
  }

  #recordChange(claim: Claim, previous: Claim | undefined, run: ActiveRun, calls: (() => void)[]): void {
    const sentence = describeChange(claim, previous);
    if (sentence === undefined) return;
    this.#log[claim.state === 'failed' ? 'warn' : 'info'](sentence);
    if (claim.state !== previous?.state) run.sinceMs.set(claim.id, Date.now());
    const member = { ...claim, sinceMs: run.sinceMs.get(claim.id)! };
    calls.push(() => run.options.onChange(member));
  }

  #setTimer(atMs: number): void {
    if (this.#timer?.atMs === atMs) return;
    clearTimeout(this.#timer?.handle);
    this.#timer = undefined;
    if (atMs === Infinity) return;
    const wake = (): void => {
      this.#timer = undefined;
      this.#step({ kind: 'timer' });
    };
    // Timers count whole milliseconds, and one that fired a little early would have to be set again.
    this.#timer = { handle: setTimeout(wake, Math.max(0, Math.ceil(atMs - performance.now()) + 1)), atMs };
  }

  #warn(cause: DropReason | 'unreadable', sentence: string): void {
    const warn =
      this.#warnings.get(cause) ?? rateLimited((text) => this.#log.warn(text), WARNING_INTERVAL_MS);
    this.#warnings.set(cause, warn);
    warn(sentence);
  }
}

// The sentences of the node log.

const STATE_CHANGES: Record<MemberState, string> = {
  alive: 'is alive again',
  suspect: 'is suspect: it has fallen silent',
  failed: 'has failed',
  left: 'has left the cluster',
};

function named({ address, id }: Claim): string {
  return `Member ${address} (id ${id})`;
}

/** Returns undefined if only the incarnation changed. */
function describeChange(claim: Claim, previous: Claim | undefined): string | undefined {
  if (!previous) return `${named(claim)} has joined the cluster.`;
  const facts: string[] = [];
  if (claim.address !== previous.address) facts.push(`has moved from ${previous.address}`);
  if (claim.number !== previous.number) facts.push(`is now number ${claim.number}`);
  if (claim.state !== previous.state) facts.push(STATE_CHANGES[claim.state]);
  return facts.length === 0 ? undefined : `${named(claim)} ${facts.join(' and ')}.`;
}

function describeRemoval(claim: Claim): string {
  return `${named(claim)} was removed from the member list.`;
}

function describeRefutation(claim: Claim, self: Claim): string {
  const state = claim.state === 'alive' ? 'it was before its restart' : claim.state;
  const listing = claim.address === self.address ? state : `${state}, at ${claim.address}`;
  return `This node was listed as ${listing}, and has announced that it is alive at ${self.address}.`;
}

function describeDrop(reason: DropReason, { cluster, epoch, from, to }: Message): string {
  switch (reason) {
    case 'other-cluster':
      return `Ignored ${from.address}: it belongs to another cluster (id ${cluster}) that has the same secret.`;
    case 'other-receiver':
      return `Ignored a datagram from ${from.address}: it is for node ${to.id}, which had this address before.`;
    case 'forgotten':
      return `Ignored ${from.address} (id ${from.id}): it was removed from the cluster, and has to join again.`;
    case 'older-epoch':
      return `Ignored ${from.address} (id ${from.id}): it is still in epoch ${epoch}, from before a recovery.`;
    case 'same-id':
      return `Another node seems to use this node's id, ${to.id}. If a data folder was copied, empty the copy.`;
  }
}
