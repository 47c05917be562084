// Starts the commands of `each`. Node takes milliseconds to start a process, because it must copy the page tables of a
// large one. So each lane keeps a small bash, which forks for every item and gives it a process group of its own.
//
// All items write to the same two pipes. This thread holds a writing end of each, so that it sees no end of file between
// items. To learn whether an item's processes have all closed a pipe, it lets go of that end for one read.

import { once } from 'node:events';
import { closeSync, constants, fstatSync, openSync, readFileSync, readSync } from 'node:fs';
import { Socket, type SocketConstructorOpts } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode, unlessAborted } from '../../base/index.ts';
import { CHUNK_BYTES } from '../limits.ts';
import { kill, killSession, startChild, type StartedChild } from '../programs/child-process.ts';
import { watchdog } from '../programs/watchdog.ts';
import { TaskError } from '../task.ts';

const LENGTH_DIGITS = 8;
const POLL_MS = 5;
/** A filter on stderr, as in `exec 2> >(tee log >&2)`, has this long to finish after its command. */
const STDERR_GRACE_MS = 200;

// It is all one line, because bash counts the lines of an item's command from the line that evaluates it. A request is
// its length and then assignments. A reply is the exit status, and the process group if any of that is left. `exec`
// spares a simple command a second fork.
const SCRIPT = [
  'exec 2>/dev/null 4< <(:) 5< <(:)',
  'maplejuice_command=$1',
  '[[ $2 == */* || $(type -t -- "$2") == file ]] && maplejuice_command="exec $1"',
  'set --',
  'set -m -o pipefail',
  'echo',
  `while read -r -N ${LENGTH_DIGITS} maplejuice_request && read -r -N $((10#$maplejuice_request)) maplejuice_request`,
  'do eval "$maplejuice_request"',
  '{ ( exec >/proc/$$/fd/4 2>/proc/$$/fd/5 4<&- 5<&- && cd -- "$maplejuice_folder" || exit',
  'eval "$maplejuice_command" ) & wait $!',
  'maplejuice_reply=$?',
  '! kill -0 -- -$! || maplejuice_reply+=" $!"',
  '} <"$maplejuice_stdin" && echo "$maplejuice_reply" || echo -1',
  'done',
].join('; ');

/** A forked shell shares `$$` with its parent, and has not read the start-up file that judges a pipeline. Code
 * that a command loads may need either. */
const NEEDS_NEW_SHELL = /(?<!\|)\|(?!\|)|\$\{?\$|PPID|pipefail|\b(?:eval|source)\b|(?:^|[\s;&(])\. /;
/** One program with its arguments and redirections. */
const SIMPLE_COMMAND = /^([\w./+-]+)(?: [^;&|()`\n]*)?$/;

export interface ItemRun {
  folder: string;
  /** The path of the file that the command gets as its stdin. */
  stdin: string;
  /** They are exported. One that is undefined is unset. */
  variables: Record<string, Buffer | string | undefined>;
  /** The bytes are valid only during the call. If one of these throws, the run fails with that error. */
  onStdout(bytes: Buffer): void;
  onStderr(bytes: Buffer): void;
  signal: AbortSignal;
}

/** The result is ASCII, so bash reads it alike in every locale. */
function quoted(value: Buffer | string): string {
  const escape = (byte: string): string => `\\x${byte.charCodeAt(0).toString(16).padStart(2, '0')}`;
  return `$'${Buffer.from(value)
    .toString('latin1')
    .replace(/[^\w ./-]/g, escape)}'`;
}

function requestOf({ folder, stdin, variables }: ItemRun): string {
  const exports = Object.entries(variables).map(([name, value]) =>
    value === undefined ? `;unset ${name}` : `;export ${name}=${quoted(value)}`,
  );
  const text = `maplejuice_folder=${quoted(folder)} maplejuice_stdin=${quoted(stdin)}${exports.join('')}`;
  return String(text.length).padStart(LENGTH_DIGITS, '0') + text;
}

class SharedPipe {
  readonly inode: number;
  readonly #socket: Socket;
  readonly #path: string;
  readonly #reader: number;
  readonly #buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  readonly #onData: (bytes: Buffer) => void;
  #writer: number;

  constructor(path: string, onData: (bytes: Buffer) => void) {
    this.#path = path;
    this.#onData = onData;
    this.#writer = openSync(path, constants.O_WRONLY);
    this.#reader = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
    this.inode = fstatSync(this.#reader).ino;
    const callback = (length: number): boolean => {
      onData(this.#buffer.subarray(0, length));
      return true;
    };
    const options = { fd: this.#reader, writable: false, onread: { buffer: this.#buffer, callback } };
    this.#socket = new Socket(options as SocketConstructorOpts).unref();
  }

  /** Passes on what is left in the pipe. Returns false if a process still writes to it, or could. */
  drain(): boolean {
    const writer = this.#writer;
    this.#writer = -1;
    closeSync(writer);
    try {
      // The second read is the end of the file, unless a process goes on writing.
      for (let count = 0; count < 2; count++) {
        const length = readSync(this.#reader, this.#buffer);
        if (length === 0) return true;
        this.#onData(this.#buffer.subarray(0, length));
      }
      return false;
    } catch (error) {
      if (errorCode(error) === 'EAGAIN') return false;
      throw error;
    } finally {
      this.#writer = openSync(this.#path, constants.O_WRONLY);
    }
  }

  close(): void {
    if (this.#writer >= 0) closeSync(this.#writer);
    this.#socket.destroy();
  }
}

export class Shell {
  /** What it was started for. */
  readonly key: string;
  hasEnded = false;
  /** Set while the command has exited, and what it has started keeps its stdout open. */
  isAwaitingStdout = false;
  readonly #started: StartedChild;
  readonly #stdout: SharedPipe;
  readonly #stderr: SharedPipe;
  #current: { run: ItemRun; reply: PromiseWithResolvers<string>; error?: Error } | undefined;

  constructor(key: string, started: StartedChild) {
    this.key = key;
    this.#started = started;
    const pipeAt = (descriptor: number, listener: 'onStdout' | 'onStderr'): SharedPipe =>
      new SharedPipe(`/proc/${started.child.pid}/fd/${descriptor}`, (bytes) => {
        try {
          this.#current?.run[listener](bytes);
        } catch (error) {
          this.#fail(error as Error);
        }
      });
    this.#stdout = pipeAt(4, 'onStdout');
    this.#stderr = pipeAt(5, 'onStderr');
    started.stdout.on('data', (reply: Buffer) => this.#current?.reply.resolve(reply.toString()));
    started.stdin.on('error', () => undefined);
    void started.exit.then(() => {
      this.#fail(new TaskError('retry', 'The shell that had started the command was killed.'));
      this.stop();
    });
    for (const handle of [started.child, started.stdin, started.stdout, started.stderr])
      (handle as Socket).unref();
  }

  /** A text that changes as the running command reads its stdin. */
  get stdinPosition(): string {
    try {
      return readFileSync(`/proc/${this.#started.child.pid}/fdinfo/0`, 'latin1');
    } catch {
      return '';
    }
  }

  /** Resolves with the command's exit status, once its processes are gone. If it throws, the shell has ended. */
  async run(run: ItemRun): Promise<number> {
    const { signal } = run;
    signal.throwIfAborted();
    const reply = Promise.withResolvers<string>();
    const cancel = (): void => this.#fail(signal.reason as Error);
    this.#current = { run, reply };
    signal.addEventListener('abort', cancel);
    try {
      this.#started.stdin.write(requestOf(run));
      const [status = 0, group] = (await reply.promise).split(' ').map(Number);
      if (status < 0) throw new TaskError('retry', `Cannot read ${run.stdin}.`);
      // What a command has left running in the background may still be printing its output.
      this.isAwaitingStdout = true;
      const isOutputWhole = await this.#untilClosed(this.#stdout, status === 0 ? Infinity : 0);
      this.isAwaitingStdout = false;
      const isLogWhole = await this.#untilClosed(this.#stderr, STDERR_GRACE_MS);
      if (!isOutputWhole || !isLogWhole) this.stop();
      else if (group !== undefined) kill(-group);
      return status;
    } catch (error) {
      this.stop();
      throw error;
    } finally {
      this.#current = undefined;
      signal.removeEventListener('abort', cancel);
    }
  }

  /** Kills the shell and all that it has started. */
  stop(): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    const { child, stdin, stdout, stderr } = this.#started;
    killSession({ child, inodes: [this.#stdout.inode, this.#stderr.inode] });
    for (const pipe of [this.#stdout, this.#stderr]) pipe.close();
    for (const stream of [stdin, stdout, stderr]) stream.destroy();
  }

  /** It is undefined once the shell has ended, because another process may then get that id. */
  get pid(): number | undefined {
    return this.hasEnded ? undefined : this.#started.child.pid;
  }

  #fail(error: Error): void {
    if (this.#current === undefined) return;
    this.#current.error ??= error;
    this.#current.reply.reject(error);
  }

  async #untilClosed(pipe: SharedPipe, maxWaitMs: number): Promise<boolean> {
    for (let waitedMs = 0; ; waitedMs += POLL_MS) {
      const isClosed = !this.hasEnded && pipe.drain();
      if (this.#current?.error) throw this.#current.error;
      if (isClosed || waitedMs >= maxWaitMs) return isClosed;
      await sleep(POLL_MS);
    }
  }
}

/** By the number of their lane. */
const threadShells = new Map<number, Shell>();
/** The watchdog makes the pipes of one new process at a time. */
let lastStart: Promise<unknown> = Promise.resolve();

export function stopShells(): void {
  for (const shell of threadShells.values()) shell.stop();
  threadShells.clear();
}

/** Gives the lane's shell for this command, which the job's next task on the thread uses too. */
export function shellFor(
  lane: number,
  command: string,
  env: NodeJS.ProcessEnv,
  signal: AbortSignal,
): Promise<Shell> {
  const key = JSON.stringify([command, env]);
  const starting = lastStart.then(async () => {
    let shell = threadShells.get(lane);
    if (shell?.key !== key || shell.hasEnded) {
      shell?.stop();
      shell = await startShell(key, command, env, signal);
      threadShells.set(lane, shell);
    }
    watchdog().guard(...threadShells.values().map(({ pid }) => pid));
    return shell;
  });
  lastStart = starting.catch(() => undefined);
  return starting;
}

async function startShell(
  key: string,
  command: string,
  { BASH_ENV: startUpFile, ...env }: NodeJS.ProcessEnv,
  signal: AbortSignal,
): Promise<Shell> {
  const needsNewShell = startUpFile !== undefined || NEEDS_NEW_SHELL.test(command);
  const text = needsNewShell ? `exec "$BASH" -o pipefail -c -- ${quoted(command)} bash` : command;
  const program = needsNewShell ? '' : (SIMPLE_COMMAND.exec(command)?.[1] ?? '');
  const args = ['--norc', '-c', SCRIPT, 'bash', text, program];
  const started = await startChild({ file: 'bash', args, cwd: '/', env });
  const failure = started.exit.then((error) => {
    throw error ?? new TaskError('retry', 'Programs are started with the help of bash, which ended early.');
  });
  try {
    await unlessAborted(Promise.race([once(started.stdout, 'data'), failure]), signal);
    return new Shell(key, started);
  } catch (error) {
    killSession(started);
    for (const stream of [started.stdin, started.stdout, started.stderr]) stream.destroy();
    throw error;
  }
}
