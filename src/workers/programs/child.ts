// Runs one process in a process group of its own, and leaves nothing of that group behind.

import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { causeOf } from '../../base/index.ts';
import type { Chunks } from '../input/decode.ts';
import { TaskError } from '../task-error.ts';
import { watchdog } from './watchdog.ts';

export interface Invocation {
  file: string;
  args: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
  /** Each chunk is written before the next is asked for. The process may stop reading early. */
  stdin: Chunks;
  /** If one of these throws, the process is killed and the run fails with that error. */
  onStdout(bytes: Buffer): void;
  onStderr(bytes: Buffer): void;
  /** If given, the process has a descriptor 3 that leads here. */
  onChannel?(bytes: Buffer): void;
  signal: AbortSignal;
}

export interface Ending {
  exitStatus?: number;
  signal?: NodeJS.Signals;
}

interface Started {
  child: ChildProcess;
  stdin: Writable;
  stdout: Readable;
  stderr: Readable;
}

/** A daemon that left the group may hold the pipes for ever, so they are read only until this quiet. */
const DRAIN_QUIET_MS = 500;

async function start({ file, args, cwd, env, onChannel }: Invocation): Promise<Started> {
  const channel = onChannel === undefined ? [] : ['pipe' as const];
  // Elsewhere there is no /proc, and no need: /dev/stdin opens a socket too.
  if (process.platform !== 'linux') {
    const child = spawn(file, args, {
      cwd,
      env,
      detached: true,
      stdio: ['pipe', 'pipe', 'pipe', ...channel],
    });
    return {
      child,
      stdin: child.stdin as Writable,
      stdout: child.stdout as Readable,
      stderr: child.stderr as Readable,
    };
  }
  const pipes = await watchdog().makePipes();
  const [stdin, stdout, stderr] = pipes.map(
    ({ ours }, index) => new Socket({ fd: ours, readable: index > 0, writable: index === 0 }),
  ) as [Socket, Socket, Socket];
  const theirs = pipes.map((pipe) => pipe.theirs);
  try {
    const child = spawn(file, args, { cwd, env, detached: true, stdio: [...theirs, ...channel] });
    return { child, stdin, stdout, stderr };
  } catch (error) {
    for (const stream of [stdin, stdout, stderr]) stream.destroy();
    throw cannotStart(file, error);
  } finally {
    for (const descriptor of theirs) closeSync(descriptor);
  }
}

function cannotStart(file: string, error: unknown): TaskError {
  return new TaskError('retry', `Cannot start ${file}: ${causeOf(error)}.`);
}

function killGroup(child: ChildProcess): void {
  try {
    if (child.pid !== undefined) process.kill(-child.pid, 'SIGKILL');
  } catch {
    // The group is empty already.
  }
}

async function feed(stdin: Writable, chunks: Chunks): Promise<void> {
  // A closed stdin is no failure. The write's callback sees it too, and ends the loop.
  stdin.on('error', () => undefined);
  for await (const chunk of chunks) {
    const error = await new Promise((resolve) => stdin.write(chunk, resolve));
    if (error || stdin.destroyed) return;
  }
  stdin.end();
}

async function drain(stream: Readable): Promise<void> {
  if (stream.closed) return;
  // Timers run before reads do, so a thread that was busy first gets a turn to read what is waiting.
  let hasRead = false;
  const timer = setInterval(() => {
    setImmediate(() => (hasRead ? (hasRead = false) : stream.destroy()));
  }, DRAIN_QUIET_MS);
  stream.on('data', () => (hasRead = true));
  await new Promise((resolve) => stream.once('close', resolve));
  clearInterval(timer);
}

export async function runChild(invocation: Invocation): Promise<Ending> {
  const { signal } = invocation;
  const { child, stdin, stdout, stderr } = await start(invocation);
  watchdog().guard(child.pid);

  const listeners = new Map<Readable, (bytes: Buffer) => void>([
    [stdout, (bytes) => invocation.onStdout(bytes)],
    [stderr, (bytes) => invocation.onStderr(bytes)],
  ]);
  if (child.stdio?.[3]) listeners.set(child.stdio[3] as Readable, (bytes) => invocation.onChannel?.(bytes));

  const errors: unknown[] = [];
  let hasExited = false;
  const fail = (error: unknown): void => {
    errors.push(error);
    if (!hasExited) killGroup(child);
    for (const stream of listeners.keys()) stream.destroy();
  };
  const cancel = (): void => fail(signal.reason);
  for (const [stream, listener] of listeners) {
    stream.on('error', fail).on('data', (bytes: Buffer) => {
      try {
        if (errors.length === 0) listener(bytes);
      } catch (error) {
        fail(error);
      }
    });
  }
  signal.addEventListener('abort', cancel);
  if (signal.aborted) cancel();

  const exit = once(child, 'exit').catch((error: unknown) => fail(cannotStart(invocation.file, error)));
  const feeding = feed(stdin, invocation.stdin).catch(fail);
  await exit;
  hasExited = true;
  killGroup(child);
  watchdog().guard(undefined);
  stdin.destroy();
  await Promise.all([feeding, ...[...listeners.keys()].map(drain)]);
  signal.removeEventListener('abort', cancel);
  if (errors.length > 0) throw errors[0];
  return { exitStatus: child.exitCode ?? undefined, signal: child.signalCode ?? undefined };
}
