// The servers of one `dev` command, which all stop when it ends.

import { unlessAborted } from '../base/index.ts';
import { Supervised, type SupervisedOptions } from './supervised.ts';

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
