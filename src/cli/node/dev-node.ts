// One node of `maplejuice dev`: a process that cannot outlive this one.

import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { devNull } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { OperationError, UsageError, printable, selfCommand } from '../../base/index.ts';
import { printLine } from '../terminal.ts';

const KILL_AFTER_MS = 10_000;
const USAGE_STATUS = 2;
/** How a command reports its failure under `--json`. */
const FAILURE_START = '{"state":"failed"';

export interface DevNodeOptions {
  port: number;
  /** The first node founds the cluster, and has none. */
  joinAddress: string | undefined;
  folder: string;
  secret: string;
  log2screen: boolean;
}

function startProcess(options: DevNodeOptions, dataFolder: string): ChildProcessWithoutNullStreams {
  const { file, args } = selfCommand();
  const flags = [
    ...['--headless', '--supervised', '--json', '--port', String(options.port), '--data', dataFolder],
    ...(options.joinAddress ? ['--join', options.joinAddress] : ['--introducer']),
    ...(options.log2screen ? ['--log2screen'] : []),
    // Settings that are meant for a real cluster must not lead these nodes into it.
    ...['--introducers', devNull],
  ];
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('MAPLEJUICE_'));
  return spawn(file, [...args, 'node', ...flags], {
    env: { ...Object.fromEntries(inherited), MAPLEJUICE_SECRET: options.secret },
    // Ctrl-C reaches the parent alone, which then knows that the nodes' ends are its own doing.
    detached: true,
  });
}

export class DevNode {
  readonly address: string;
  readonly dataFolder: string;
  /** Resolves when the node listens. */
  readonly started: Promise<unknown>;
  /** Resolves when the process has gone, with the reason. */
  readonly ended: Promise<OperationError>;
  readonly #child: ChildProcessWithoutNullStreams;
  #failure: string | undefined;

  constructor(options: DevNodeOptions) {
    this.address = `127.0.0.1:${options.port}`;
    this.dataFolder = join(options.folder, `node-${options.port}`);
    this.#child = startProcess(options, this.dataFolder);
    this.started = once(this.#child.stdout, 'data');
    createInterface({ input: this.#child.stderr }).on('line', (line) => {
      if (line.startsWith(FAILURE_START)) this.#failure = (JSON.parse(line) as { error: string }).error;
      else printLine(`${this.address} ${printable(line)}`);
    });
    this.#child.on('error', (error) => (this.#failure = `${error.message}.`));
    this.ended = new Promise((resolve) => {
      this.#child.on('close', (status, signal) => {
        const message = `The node at ${this.address} has ended. ${this.#failure ?? `It ${signal ? `got ${signal}` : `exited with ${status}`}.`}`;
        resolve(status === USAGE_STATUS ? new UsageError(message) : new OperationError(message));
      });
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  async stop(): Promise<void> {
    this.#child.kill('SIGTERM');
    // The user may have suspended it, to see what the others do.
    this.#child.kill('SIGCONT');
    const timer = setTimeout(() => this.#child.kill('SIGKILL'), KILL_AFTER_MS);
    await this.ended;
    clearTimeout(timer);
  }
}
