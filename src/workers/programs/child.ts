// Runs one process in a process group of its own, and leaves nothing of that group behind.

import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { causeOf } from '../../base/index.ts';
import type { Chunks } from '../input/decode.ts';
import { TaskError } from '../task-error.ts';
import { rankBelowNode } from './priority.ts';
import { watchdog } from './watchdog.ts';

export interface Launch {
  file: string;
  args: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
  /** Gives the process a descriptor 3, which leads both ways. */
  hasChannel?: boolean;
}

export interface Conversation {
  /** Each chunk is written before the next is asked for. The process may stop reading early. */
  stdin: Chunks;
  /** If one of these throws, the process is killed and the run fails with that error. */
  onStdout(bytes: Buffer): void;
  onStderr(bytes: Buffer): void;
  onChannel?(bytes: Buffer, channel: Writable): void;
  signal: AbortSignal;
}

export interface Ending {
  exitStatus?: number;
  signal?: NodeJS.Signals;
}

export interface Started {
  child: ChildProcess;
  /** Resolves when the process has ended, with an error if it never began. */
  exit: Promise<TaskError | undefined>;
  stdin: Writable;
  stdout: Readable;
  stderr: Readable;
}

/** A daemon that left the group may hold the pipes for ever, and write to them, so they are read only this long. */
const DRAIN_MS = 500;

async function spawnWithPipes({ file, args, cwd, env, hasChannel }: Launch): Promise<Omit<Started, 'exit'>> {
  const channel = hasChannel ? ['pipe' as const] : [];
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

export async function startChild(launch: Launch): Promise<Started> {
  const spawned = await spawnWithPipes(launch);
  const exit = once(spawned.child, 'exit').then(
    () => undefined,
    (error: unknown) => cannotStart(launch.file, error),
  );
  if (spawned.child.pid !== undefined) rankBelowNode(spawned.child.pid);
  return { ...spawned, exit };
}

export function killGroup(child: ChildProcess): void {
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

/** Returns whether something still held the stream's other end, or it was given up. */
async function drain(stream: Readable): Promise<boolean> {
  if (stream.closed) return !stream.readableEnded;
  // Timers run before reads do, so a thread that was busy first gets a turn, in which it empties the pipe.
  const timer = setTimeout(() => setImmediate(() => stream.destroy()), DRAIN_MS);
  await new Promise((resolve) => stream.once('close', resolve));
  clearTimeout(timer);
  return !stream.readableEnded;
}

export async function superviseChild(started: Started, conversation: Conversation): Promise<Ending> {
  const { signal } = conversation;
  const { child, stdin, stdout, stderr } = started;
  watchdog().guard(child.pid);

  const listeners = new Map<Readable, (bytes: Buffer) => void>([
    [stdout, (bytes) => conversation.onStdout(bytes)],
    [stderr, (bytes) => conversation.onStderr(bytes)],
  ]);
  const channel = child.stdio?.[3] as Socket | undefined;
  if (channel) listeners.set(channel, (bytes) => conversation.onChannel?.(bytes, channel));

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

  const feeding = feed(stdin, conversation.stdin).catch(fail);
  const startError = await started.exit;
  if (startError) fail(startError);
  hasExited = true;
  killGroup(child);
  stdin.destroy();
  const [, ...wereHeld] = await Promise.all([feeding, ...[...listeners.keys()].map(drain)]);
  if (child.pid !== undefined && wereHeld.includes(true)) watchdog().sweep();
  watchdog().guard(undefined);
  signal.removeEventListener('abort', cancel);
  if (errors.length > 0) throw errors[0];
  return { exitStatus: child.exitCode ?? undefined, signal: child.signalCode ?? undefined };
}

export async function runChild(invocation: Launch & Conversation): Promise<Ending> {
  return superviseChild(await startChild(invocation), invocation);
}
