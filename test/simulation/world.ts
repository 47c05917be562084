// What one seed shares: its time, its random source, its first failure, and the processes that take turns in it.
// One event of one process runs at a time, and its promises settle before the next, so `world.running` is always
// the process whose code is running. That is how the fakes know whose clock, disk and address they are.

import { SimulatedClock, SimulatedRandom } from '../support/simulation.ts';
import { count, type Path } from './coverage.ts';
import type { File } from './disk.ts';
import { ExecutorChecks } from './executor-checks.ts';
import type { Machine } from './machine.ts';
import { ClusterNetwork } from './network.ts';
import { Safety } from './safety.ts';
import { TrashWatch } from './trash-checks.ts';

export interface Failure {
  check: string;
  message: string;
}

export class Process {
  readonly machine: Machine;
  readonly timeOrigin: number;
  isAlive = true;
  pausedUntilMs = 0;
  /** By descriptor. */
  readonly openFiles = new Map<number, File>();
  /** Told when it dies. */
  readonly mourners = new Set<() => void>();

  constructor(machine: Machine) {
    this.machine = machine;
    this.timeOrigin = machine.wallMs - machine.monotonicMs;
  }

  after(delayMs: number, action: () => void) {
    world.clock.after(delayMs, () => this.enter(action));
  }

  /** Only at the start of an event. */
  enter(action: () => void) {
    if (!this.isAlive) return;
    if (this.pausedUntilMs > world.clock.nowMs)
      return world.clock.at(this.pausedUntilMs, () => this.enter(action));
    world.running = this;
    world.hasRun = true;
    action();
  }

  end() {
    this.isAlive = false;
    for (const mourn of this.mourners) mourn();
    this.mourners.clear();
  }
}

export class World {
  readonly clock = new SimulatedClock();
  readonly network = new ClusterNetwork(this.clock, random);
  readonly safety = new Safety();
  readonly trashWatch = new TrashWatch();
  readonly executorChecks = new ExecutorChecks();
  /** Those that nodes run on. */
  readonly machines: Machine[] = [];
  /** Theirs. Every node's list is this array, as if an operator kept the lists up to date. */
  readonly addresses: string[] = [];
  readonly #print: ((line: string) => void) | undefined;
  running!: Process;
  /** Whether any process's code has run since this was last cleared. */
  hasRun = false;
  /** False once the faults have gone beyond what docs/failures.md says that no write is lost to. */
  isWithinPromise = true;
  /** Whether this seed has faults that do. */
  mayBreakPromise = false;
  /** Whether every node is started with `--introducer`. */
  hasSharedConfig = false;
  /** Until the first fault. */
  isCalm = true;
  /** Whether faults are still being made. */
  isStormy = false;
  failure: Failure | undefined;

  constructor(print?: (line: string) => void) {
    this.#print = print;
  }

  trace(message: string) {
    this.#print?.(
      `${(this.clock.nowMs / 1000).toFixed(4).padStart(9)} ${this.running.machine.host.padEnd(8)} ${message}`,
    );
  }

  reach(path: Path, detail = '') {
    count(path);
    this.trace(`[${path}] ${detail}`);
  }

  /** It does not throw, since the product would catch that. */
  fail(check: string, message: string) {
    this.trace(`FAILED ${check}: ${message}`);
    this.failure ??= { check, message };
  }
}

export let world: World;
export let random: SimulatedRandom;

export function beginWorld(seed: number, print?: (line: string) => void) {
  random = new SimulatedRandom(seed);
  world = new World(print);
}

export function sleep(durationMs: number) {
  return new Promise<void>((wake) => world.running.after(durationMs, wake));
}
