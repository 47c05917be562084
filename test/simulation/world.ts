// What one seed shares: its time, its random source, its first failure, and the processes that take turns in it.
// One event of one process runs at a time, and its promises settle before the next, so `world.running` is always
// the process whose code is running. That is how the fakes know whose clock, disk and address they are.

import { SimulatedClock, SimulatedRandom } from '../support/simulation.ts';
import { count, type Path } from './coverage.ts';
import type { File } from './disk.ts';
import { ExecutorChecks } from './executor-checks.ts';
import type { Machine } from './machine.ts';
import { ClusterNetwork } from './network.ts';
import { SafetyChecks } from './safety.ts';
import { SharingChecks } from './sharing-checks.ts';
import { TrashChecks } from './trash-checks.ts';

export interface Failure {
  check: string;
  message: string;
}

export class Process {
  readonly machine: Machine;
  readonly timeOrigin: number;
  isAlive = true;
  pausedUntilMs = 0;
  /** The files are keyed by descriptor. */
  readonly openFiles = new Map<number, File>();
  /** Each is called when the process ends. */
  readonly exitListeners = new Set<() => void>();

  constructor(machine: Machine) {
    this.machine = machine;
    this.timeOrigin = machine.wallMs - machine.monotonicMs;
  }

  after(delayMs: number, action: () => void) {
    world.clock.after(delayMs, () => this.enter(action));
  }

  /** Runs code as this process. Call it only at the start of an event, since `world.running` changes. */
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
    for (const listener of this.exitListeners) listener();
    this.exitListeners.clear();
  }
}

export class World {
  readonly clock = new SimulatedClock();
  readonly network = new ClusterNetwork(this.clock, random);
  readonly safety = new SafetyChecks();
  readonly trashChecks = new TrashChecks();
  readonly executorChecks = new ExecutorChecks();
  readonly sharingChecks = new SharingChecks();
  /** The machines that nodes run on. Clients have others. */
  readonly machines: Machine[] = [];
  /** Every node's list of addresses to join is this array, as if an operator kept the lists up to date. */
  readonly addresses: string[] = [];
  readonly #print: ((line: string) => void) | undefined;
  running!: Process;
  /** Whether any process's code has run since this was last cleared. */
  hasRun = false;
  /** False once the faults have gone beyond what docs/failures.md says that no write is lost to. */
  isWithinPromise = true;
  /** Whether this seed may have faults that go beyond that. */
  mayBreakPromise = false;
  /** Whether every node is started with `--introducer`. */
  hasSharedConfig = false;
  isBeforeFaults = true;
  isInjectingFaults = false;
  faultsEndedMs = Infinity;
  /** How long a job has no slot before an attempt makes way for it. */
  maxWaitForSlotMs = 0;
  /** While it is set, the maples of a job with the variable ENDLESS do not end. */
  holdsEndlessTasks = false;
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
