// The network between machines: the shared model of datagrams, with addresses and TCP on top. What TCP carries is sent
// again until it gets through.

import {
  RELIABLE_NETWORK,
  SimulatedNetwork,
  type NetworkConditions,
  type SimulatedClock,
  type SimulatedRandom,
} from '../support/simulation.ts';
import { count } from './coverage.ts';
import type { Machine } from './machine.ts';
import { random, world } from './world.ts';

const LOOPBACK_MS = 0.05;
const FIRST_RESEND_MS = 200;
const LONGEST_RESEND_MS = 1600;

export class ClusterNetwork extends SimulatedNetwork<Machine> {
  /** The share of calls whose connection is reset. */
  resets = 0;
  latencyMs = 1;
  readonly #machines = new Map<string, Machine>();

  constructor(clock: SimulatedClock, random: SimulatedRandom) {
    super(clock, random);
    this.onFault = (fault) => count(`message ${fault}`);
  }

  /** Replaces the faults that messages meet, but not the cuts. Without an argument there are none. */
  setFaults({ resets = 0, ...faults }: Partial<NetworkConditions> & { resets?: number } = {}) {
    const delayMs = [0.2 * this.latencyMs, 1.2 * this.latencyMs] as const;
    this.conditions = { ...RELIABLE_NETWORK, delayMs, duplicateLagMs: [1, 2000], ...faults };
    this.resets = resets;
  }

  connect(machine: Machine) {
    this.#machines.set(machine.address, machine);
  }

  at(address: string) {
    if (!this.#machines.has(address)) world.fail('no crash', `${address} was called, which is no address.`);
    return this.#machines.get(address)!;
  }

  /** The kernel keeps trying for a while after its process has lost interest, but not after a loss of power. */
  sendReliably(from: Machine, to: Machine, arrive: () => void, isWanted: () => boolean) {
    const { clock } = world;
    if (from === to) return clock.after(LOOPBACK_MS, arrive);
    const attempt = (resendMs: number) => {
      if (to.hasPower && this.sendOnce(from, to, arrive)) return;
      if (!from.hasPower || (!isWanted() && random.chance(0.5))) return;
      clock.after(resendMs, () => attempt(Math.min(2 * resendMs, LONGEST_RESEND_MS)));
    };
    attempt(FIRST_RESEND_MS);
  }
}
