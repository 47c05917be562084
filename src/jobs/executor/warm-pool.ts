// A node's pool. It starts with the first job and stays for a while after the last, so that a node is quick
// while it is used and small while it is not.

import { IDLE_CHILDREN_MS, Pool } from '../../workers/index.ts';

const WARM_MS = IDLE_CHILDREN_MS + 60_000;

/** Tasks do not inherit the node's own settings, because the secret is among them. */
function inheritedVariables(): Record<string, string> {
  const variables = Object.entries(process.env as Record<string, string>);
  return Object.fromEntries(variables.filter(([name]) => !name.startsWith('MAPLEJUICE_')));
}

export class WarmPool {
  readonly #threads: number;
  #pool: Pool | undefined;
  #userCount = 0;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(threads: number) {
    this.#threads = threads;
  }

  async use<Result>(work: (pool: Pool) => Promise<Result>): Promise<Result> {
    clearTimeout(this.#idleTimer);
    this.#userCount++;
    try {
      this.#pool ??= new Pool(this.#threads, inheritedVariables());
      return await work(this.#pool);
    } finally {
      if (--this.#userCount === 0) this.#idleTimer = setTimeout(() => void this.close(), WARM_MS).unref();
    }
  }

  async close(): Promise<void> {
    clearTimeout(this.#idleTimer);
    const pool = this.#pool;
    this.#pool = undefined;
    await pool?.close();
  }
}
