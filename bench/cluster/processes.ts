// Starts, watches, slows and ends the processes of the cluster's cases. A Sandbox is a folder with the processes that
// run in it, which are removed together when it is closed or when the benchmark ends.

import { spawn, spawnSync, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode } from '../../src/base/index.ts';
import { processTree } from '../tree-memory.ts';

/** The longest command starts an awk maple for each of 100,000 files. */
const COMMAND_MAX_WAIT_MS = 1_800_000;
const CONDITION_MAX_WAIT_MS = 90_000;
const POLL_INTERVAL_MS = 100;

export type Variables = Record<string, string>;

export interface Finished {
  seconds: number;
  stdout: string;
}

export function secondsSince(startMs: number): number {
  return (performance.now() - startMs) / 1000;
}

/** Resolves with the condition's first truthy value. A condition that throws is not met yet. */
export async function waitUntil<Value>(
  what: string,
  condition: () => Value | Promise<Value>,
): Promise<NonNullable<Value>> {
  const deadlineMs = performance.now() + CONDITION_MAX_WAIT_MS;
  let cause = '';
  while (performance.now() < deadlineMs) {
    try {
      const value = await condition();
      if (value) return value;
    } catch (error) {
      cause = ` ${String(error)}`;
    }
    await sleep(POLL_INTERVAL_MS);
  }
  throw new Error(`Waited ${CONDITION_MAX_WAIT_MS / 1000} s in vain for ${what}.${cause}`);
}

/** A negative id stands for a process group. It is no error if the process has ended. */
export function sendSignal(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (errorCode(error) !== 'ESRCH') throw error;
  }
}

/** A process in a group of its own, with what it prints. */
export class Process {
  readonly command: string[];
  readonly startMs: number;
  /** Resolves with how it ended, or with nothing if that was a success. */
  readonly ended: Promise<string | undefined>;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #chunks: { atMs: number; text: string }[] = [];
  stdout = '';
  isRunning = true;

  constructor(command: string[], cwd: string, env: Variables) {
    this.command = command;
    const child = spawn(command[0]!, command.slice(1), { cwd, env, detached: true });
    this.#child = child;
    // spawn returns at exec. Forking this large process is no part of the command's time.
    this.startMs = performance.now();
    for (const stream of [child.stdout, child.stderr])
      stream
        .setEncoding('utf8')
        .on('data', (text: string) => this.#chunks.push({ atMs: performance.now(), text }));
    child.stdout.on('data', (text: string) => {
      this.stdout += text;
    });
    this.ended = new Promise<string | undefined>((resolve) => {
      child.on('error', ({ message }) => resolve(message));
      child.on('close', (status, signal) =>
        resolve(status === 0 ? undefined : (signal ?? `exit status ${status}`)),
      );
    }).finally(() => {
      this.isRunning = false;
    });
  }

  get pid(): number {
    return this.#child.pid!;
  }

  /** Its stdout and stderr together. */
  get output(): string {
    return this.#chunks.map(({ text }) => text).join('');
  }

  /** Resolves with the moment at which the text came, which does not depend on how often this looks. */
  async printed(pattern: RegExp, sinceMs = 0): Promise<number> {
    const name = basename(this.command[0]!);
    const found = await waitUntil(`${name} to print ${pattern}`, () => {
      let seen = '';
      const recent = this.#chunks.filter(({ atMs }) => atMs >= sinceMs);
      for (const chunk of recent) {
        seen += chunk.text;
        if (pattern.test(seen)) return chunk;
      }
      return !this.isRunning && 'ended';
    });
    if (typeof found !== 'object') throw new Error(`${name} has ended: ${this.outputTail()}`);
    return found.atMs;
  }

  outputTail(): string {
    return this.output.trim().split('\n').slice(-3).join(' ');
  }

  /** The signal is sent at once, so `Promise.all` kills several together. */
  async kill(): Promise<void> {
    if (this.isRunning && this.#child.pid) sendSignal(-this.#child.pid, 'SIGKILL');
    await this.ended;
  }
}

export class Sandbox {
  readonly folder: string;
  readonly #processes: Process[] = [];
  readonly #killAll = (): void => this.#processes.forEach((each) => void each.kill());

  constructor(parentDir: string) {
    this.folder = mkdtempSync(join(parentDir, 'site-'));
    process.prependListener('exit', this.#killAll);
  }

  path(name: string): string {
    return join(this.folder, name);
  }

  /** The process gets none of the user's own variables, such as a proxy or MAPLEJUICE_NODE. */
  start(command: string[], variables: Variables = {}): Process {
    const env = { PATH: process.env.PATH ?? '', HOME: this.folder, TMPDIR: this.folder, ...variables };
    const started = new Process(command, this.folder, env);
    this.#processes.push(started);
    return started;
  }

  /** Throws unless the command succeeds. */
  async run(command: string[], variables?: Variables): Promise<Finished> {
    const running = this.start(command, variables);
    const timer = setTimeout(() => void running.kill(), COMMAND_MAX_WAIT_MS);
    const failure = await running.ended;
    const seconds = secondsSince(running.startMs);
    clearTimeout(timer);
    if (failure === undefined) return { seconds, stdout: running.stdout };
    const shown = [basename(command[0]!), ...command.slice(1, 3)].join(' ');
    throw new Error(`${shown} ended with ${failure}: ${running.outputTail()}`);
  }

  /** Every command, and what it printed. */
  transcript(): string {
    return this.#processes.map(({ command, output }) => `$ ${command.join(' ')}\n${output}\n`).join('');
  }

  async close(): Promise<void> {
    await Promise.all(this.#processes.map((each) => each.kill()));
    process.off('exit', this.#killAll);
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Writes out all dirty pages, so that a timed command does not pay for what was written before it. */
export function flushDisks(): void {
  spawnSync('sync');
}

const RUNNING_MS = 5;

/**
 * Slows a process and its descendants `factor` times while the work lasts. It stops them for most of the time, in
 * slices too short to miss a heartbeat.
 */
export async function whileSlowed<Value>(
  rootPid: number,
  factor: number,
  work: () => Promise<Value>,
): Promise<Value> {
  let isDone = false;
  let stoppedPids: number[] = [];
  const resume = (): void => stoppedPids.forEach((pid) => sendSignal(pid, 'SIGCONT'));
  const cycle = async (): Promise<void> => {
    for (let pids = processTree(rootPid); !isDone;) {
      const resumedMs = performance.now();
      await sleep(RUNNING_MS);
      stoppedPids = pids;
      for (const pid of pids) sendSignal(pid, 'SIGSTOP');
      // The timer may have been late, so the pause goes by the time that the tree really had.
      const pause = sleep((performance.now() - resumedMs) * (factor - 1));
      pids = processTree(rootPid);
      await pause;
      resume();
    }
  };
  // The processes are resumed at exit, because a stopped child could not notice that its node has ended.
  process.prependListener('exit', resume);
  const cycling = cycle();
  try {
    return await work();
  } finally {
    isDone = true;
    await cycling;
    process.off('exit', resume);
  }
}
