// A cluster of production membership machines, each behind the production replay guard, on a simulated
// network. Only the cipher and the socket are left out. A seed fixes the whole run.

import {
  HEARTBEAT_MS,
  MembershipMachine,
  type Effect,
  type Event,
  type MachineOptions,
} from '../../src/membership/gossip.ts';
import type { Claim, Identity } from '../../src/membership/member.ts';
import type { Message } from '../../src/membership/messages.ts';
import { DatagramSessions, type Frame } from '../../src/net/datagram-sessions.ts';
import { SimulatedClock, SimulatedNetwork, SimulatedRandom } from '../../test/support/simulation.ts';

const DELAY_MS = [0.2, 5] as const;
/** What a paused node's socket holds. The kernel drops the rest. */
const BUFFERED_DATAGRAMS = 200;
const CHECK_INTERVAL_MS = 50;

interface Process {
  machine: MembershipMachine;
  sessions: DatagramSessions<Message>;
  timerAtMs: number;
  pausedUntilMs: number;
  buffered: number;
}

export interface Change {
  atMs: number;
  observerId: string;
  claim: Claim;
}

export function simulatedIdentity(number: number): Identity {
  return {
    id: number.toString(16).padStart(16, '0'),
    number,
    address: `10.0.${number >> 8}.${number & 255}:7400`,
  };
}

export class SimulatedGossip {
  readonly clock = new SimulatedClock();
  /** The first members, numbered from 0. */
  readonly identities: Identity[];
  /** Every change of state that any node saw, in order. */
  readonly changes: Change[] = [];
  readonly network: SimulatedNetwork<Identity>;
  onEffect: (effect: Effect, node: Identity) => void = () => {};

  readonly #random: SimulatedRandom;
  readonly #processes = new Map<string, Process>();
  /** The member that was last at each address, running or not. */
  readonly #identities = new Map<string, Identity>();
  #sessionCount = 0;

  constructor(size: number, seed: number, loss = 0) {
    this.#random = new SimulatedRandom(seed);
    this.network = new SimulatedNetwork(this.clock, this.#random, { delayMs: DELAY_MS, loss });
    this.identities = Array.from({ length: size }, (_, number) => simulatedIdentity(number));
    // Real nodes do not beat in step.
    for (const self of this.identities) {
      this.#identities.set(self.address, self);
      this.clock.at(this.#random.fraction() * HEARTBEAT_MS, () => this.start(self));
    }
    this.run(HEARTBEAT_MS);
  }

  /** Starts a process that remembers only what a log would, in place of any other at that address. */
  start(self: Identity, options: Partial<MachineOptions> = {}): void {
    const random = (): number => this.#random.fraction();
    const defaults = { clusterId: 'c'.repeat(16), epoch: 1, self, known: this.identities, random };
    const process = {
      machine: new MembershipMachine({ ...defaults, ...options }, this.clock.nowMs),
      sessions: new DatagramSessions<Message>(() => `session ${this.#sessionCount++}`),
      timerAtMs: Infinity,
      pausedUntilMs: 0,
      buffered: 0,
    };
    this.#processes.set(self.address, process);
    this.#identities.set(self.address, self);
    this.#step(process, { kind: 'timer' });
  }

  kill({ address }: Identity): void {
    this.#processes.delete(address);
  }

  /** As SIGSTOP does: datagrams queue up, and on waking the timer runs before they are read. */
  pause({ address }: Identity, durationMs: number): void {
    const process = this.#processes.get(address)!;
    process.pausedUntilMs = this.clock.nowMs + durationMs;
    this.clock.at(process.pausedUntilMs, () => {
      if (process.timerAtMs <= this.clock.nowMs) this.#wake(process, process.timerAtMs);
    });
  }

  tell({ address }: Identity, event: Event): void {
    this.#step(this.#processes.get(address)!, event);
  }

  membersSeenBy({ address }: Identity): Claim[] {
    return this.#processes.get(address)!.machine.members();
  }

  /** Whether every running node lists the running nodes, and no others, as alive, each at its address. */
  isSettled(): boolean {
    return [...this.#processes.values()].every(({ machine }) => {
      const listed = machine.members().filter(({ state }) => state === 'alive' || state === 'suspect');
      return (
        listed.length === this.#processes.size &&
        listed.every(({ id, address, state }) => {
          return state === 'alive' && this.#processes.get(address)?.machine.self.id === id;
        })
      );
    });
  }

  run(durationMs: number): void {
    this.clock.advance(durationMs);
  }

  /** Returns the time that it took, or `Infinity` if `limitMs` was not enough. */
  runUntil(condition: () => boolean, limitMs: number): number {
    for (let elapsedMs = 0; elapsedMs <= limitMs; elapsedMs += CHECK_INTERVAL_MS) {
      if (condition()) return elapsedMs;
      this.run(CHECK_INTERVAL_MS);
    }
    return Infinity;
  }

  #step(process: Process, event: Event): void {
    const { machine, sessions } = process;
    for (const effect of machine.step(event, this.clock.nowMs)) {
      this.onEffect(effect, machine.self);
      if (effect.kind === 'send') {
        this.#transmit(machine.self, effect.address, sessions.wrap(effect.address, effect.message));
      } else if (effect.kind === 'change' && effect.claim.state !== effect.previous?.state) {
        this.changes.push({ atMs: this.clock.nowMs, observerId: machine.self.id, claim: effect.claim });
      }
    }
    const { wakeAtMs } = machine;
    if (wakeAtMs === process.timerAtMs) return;
    process.timerAtMs = wakeAtMs;
    if (wakeAtMs < Infinity) this.clock.at(wakeAtMs, () => this.#wake(process, wakeAtMs));
  }

  #wake(process: Process, timerAtMs: number): void {
    const isRunning = this.#processes.get(process.machine.self.address) === process;
    if (!isRunning || timerAtMs !== process.timerAtMs || this.clock.nowMs < process.pausedUntilMs) return;
    process.timerAtMs = Infinity;
    this.#step(process, { kind: 'timer' });
  }

  #transmit(from: Identity, address: string, frame: Frame<Message>): void {
    const to = this.#identities.get(address);
    if (to) this.network.send(from, to, () => this.#deliver(from, address, frame));
  }

  #deliver(from: Identity, address: string, frame: Frame<Message>): void {
    const process = this.#processes.get(address);
    if (!process) return;
    if (this.clock.nowMs < process.pausedUntilMs) {
      const later = (): void => this.#deliver(from, address, frame);
      if (process.buffered++ < BUFFERED_DATAGRAMS) this.clock.at(process.pausedUntilMs, later);
      return;
    }
    process.buffered = 0;
    const verdict = process.sessions.receive(from.address, frame);
    if (verdict.kind === 'deliver') this.#step(process, { kind: 'message', message: verdict.payload });
    if (verdict.kind === 'answer') this.#transmit(process.machine.self, verdict.address, verdict.frame);
  }
}
