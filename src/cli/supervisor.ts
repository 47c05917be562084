// The servers of a `dev` command. Each is a process of this program, and none can outlive the command.

import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { OperationError, USAGE_STATUS, UsageError, selfCommand, unlessAborted } from '../base/index.ts';

const KILL_AFTER_MS = 10_000;
/** How a command reports its failure under `--json`. */
const FAILURE_START = '{"state":"failed"';

interface SupervisedOptions {
  /** The subject of a message about the server, such as `The node at 127.0.0.1:7400`. */
  title: string;
  /** The command must take `--supervised` and `--json`. */
  args: string[];
  secret: string;
  /** Gets each line of the server's stderr, except the report of its failure. */
  onMessage?: (line: string) => void;
}

function startProcess({ args, secret }: SupervisedOptions): ChildProcessWithoutNullStreams {
  const self = selfCommand();
  // Settings that are meant for a real cluster must not lead these servers into it.
  const inherited = Object.entries(process.env).filter(
    ([name]) => !name.startsWith('MAPLEJUICE_') || name === 'MAPLEJUICE_HTTP_HOSTS',
  );
  return spawn(self.file, [...self.args, ...args, '--supervised', '--json'], {
    env: { ...Object.fromEntries(inherited), MAPLEJUICE_SECRET: secret },
    // Ctrl-C then reaches only the parent, which can tell a server that it stopped from one that failed.
    detached: true,
  });
}

export class Supervised {
  /** Resolves when the server listens, with the JSON that it prints then. */
  readonly started: Promise<string>;
  /** Resolves when the process has gone, with the reason. */
  readonly ended: Promise<OperationError>;
  readonly #child: ChildProcessWithoutNullStreams;
  #failure: string | undefined;

  constructor(options: SupervisedOptions) {
    this.#child = startProcess(options);
    this.started = once(createInterface({ input: this.#child.stdout }), 'line').then(([line]) =>
      String(line),
    );
    createInterface({ input: this.#child.stderr }).on('line', (line) => {
      if (line.startsWith(FAILURE_START)) this.#failure = (JSON.parse(line) as { error: string }).error;
      else options.onMessage?.(line);
    });
    this.#child.on('error', (error) => {
      this.#failure = `${error.message}.`;
    });
    this.ended = new Promise((resolve) => {
      this.#child.on('close', (status, signal) => {
        const message = `${options.title} has ended. ${this.#failure ?? `It ${signal ? `got ${signal}` : `exited with ${status}`}.`}`;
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

export class Supervisor {
  /** In the order in which they were started. */
  readonly servers: Supervised[] = [];
  readonly secret: string;
  /** Aborts on Ctrl-C, and before the servers are stopped. */
  readonly signal: AbortSignal;

  private constructor(secret: string, signal: AbortSignal) {
    this.secret = secret;
    this.signal = signal;
  }

  static async run(
    secret: string,
    interruption: AbortSignal,
    work: (supervisor: Supervisor) => Promise<void>,
  ): Promise<void> {
    const finished = new AbortController();
    const supervisor = new Supervisor(secret, AbortSignal.any([interruption, finished.signal]));
    try {
      await work(supervisor);
    } catch (error) {
      // Ctrl-C is how such a command ends.
      if (!interruption.aborted) throw error;
    } finally {
      finished.abort();
      await Promise.all(supervisor.servers.map((server) => server.stop()));
    }
  }

  start(options: Omit<SupervisedOptions, 'secret'>): Supervised {
    this.signal.throwIfAborted();
    const server = new Supervised({ ...options, secret: this.secret });
    this.servers.push(server);
    return server;
  }

  /** Fails as soon as a server ends, or the command is stopped. */
  unlessEnded<Result>(step: Promise<Result>): Promise<Result> {
    const ends = this.servers.map(async ({ ended }) => Promise.reject(await ended));
    return unlessAborted(Promise.race([step, ...ends]), this.signal);
  }
}
