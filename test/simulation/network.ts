// The wires between machines. A datagram takes its chances. What TCP carries is sent again until it gets through.

import { count } from './coverage.ts';
import type { Machine } from './machine.ts';
import { world } from './world.ts';

const LOOPBACK_MS = 0.05;
const FIRST_RESEND_MS = 200;
const LONGEST_RESEND_MS = 1600;

export const FAIR_WEATHER = { loss: 0, repeats: 0, resets: 0, lateness: 0, lateMs: 0 };

export class Network {
  /** Probabilities, and how late a late message can be. */
  weather = FAIR_WEATHER;
  latencyMs = 1;
  readonly #machines = new Map<string, Machine>();
  /** Each says which directions it cuts. */
  readonly cuts = new Set<(from: Machine, to: Machine) => boolean>();

  plugIn(machine: Machine) {
    this.#machines.set(machine.address, machine);
  }

  at(address: string) {
    if (!this.#machines.has(address)) world.fail('no crash', `${address} was called, which is no address.`);
    return this.#machines.get(address)!;
  }

  sendDatagram(from: Machine, to: Machine, arrive: () => void) {
    if (this.#drops(from, to)) return;
    world.clock.at(world.clock.nowMs + this.#delayMs(), arrive);
    this.maybeRepeat(arrive);
  }

  maybeRepeat(arrive: () => void) {
    if (!world.chance(this.weather.repeats)) return;
    count('message repeated');
    world.clock.at(world.clock.nowMs + world.between(1, 2000), arrive);
  }

  /** The kernel keeps trying for a while after its process has lost interest, but not after a loss of power. */
  sendReliably(from: Machine, to: Machine, arrive: () => void, isWanted: () => boolean) {
    const { clock } = world;
    if (from === to) return clock.at(clock.nowMs + LOOPBACK_MS, arrive);
    const attempt = (resendMs: number) => {
      if (to.hasPower && !this.#drops(from, to)) return clock.at(clock.nowMs + this.#delayMs(), arrive);
      if (!from.hasPower || (!isWanted() && world.chance(0.5))) return;
      clock.at(clock.nowMs + resendMs, () => attempt(Math.min(2 * resendMs, LONGEST_RESEND_MS)));
    };
    attempt(FIRST_RESEND_MS);
  }

  #drops(from: Machine, to: Machine) {
    for (const isCut of this.cuts) if (isCut(from, to)) return true;
    if (!world.chance(this.weather.loss)) return false;
    count('message lost');
    return true;
  }

  #delayMs() {
    if (!world.chance(this.weather.lateness)) return this.latencyMs * (0.2 + world.random());
    count('message overtaken');
    return this.weather.lateMs * world.random();
  }
}
