// A search service of the real binary, and the clients that load it.

import { readFileSync } from 'node:fs';
import { Agent, get, type IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import { KIB } from '../../src/base/index.ts';
import type { Answer } from '../../src/search/index.ts';
import { secondsSince, until, type Process } from '../cluster/site.ts';
import type { Trial } from '../cluster/trial.ts';

export interface Timing {
  latenciesMs: number[];
  seconds: number;
}

export class Service {
  /** By role, and then by shard. */
  readonly servers: Record<'index' | 'document', Process[][]> = { index: [], document: [] };
  readonly #agent = new Agent({ keepAlive: true });
  readonly #trial: Trial;
  readonly #processes: Process[] = [];
  #url = '';

  constructor(trial: Trial) {
    this.#trial = trial;
  }

  async start(index: string, shards: number, replicas: number): Promise<this> {
    const master = this.#serve({ GCARole: 'master', bind: '127.0.0.1', MACE_PORT: 0, HTTP_PORT: 0 });
    await master.printed(/"url".*\n/);
    const { address, url } = JSON.parse(master.stdout) as { address: string; url: string };
    this.#url = url;
    for (const role of ['index', 'document'] as const) {
      this.servers[role] = Array.from({ length: shards }, (_, shard) =>
        Array.from({ length: replicas }, () =>
          this.#serve({ GCARole: role, GCAShardID: shard, GCAIndex: index, GCAMaster: address }),
        ),
      );
    }
    const count = 2 * shards * replicas;
    await until(
      'the shard servers',
      async () => (await this.#get<{ servers: [] }>('status')).servers.length === count,
    );
    return this;
  }

  search(q: string): Promise<Answer> {
    return this.#get(`search?${new URLSearchParams({ q })}`);
  }

  /** Each client sends its next query when it has the answer to its last. One that fails ends the case. */
  async load(queries: string[], clients: number, seconds: number): Promise<Timing> {
    const startMs = performance.now();
    const latenciesMs: number[] = [];
    let sent = 0;
    const client = async (): Promise<void> => {
      while (secondsSince(startMs) < seconds) {
        const sentMs = performance.now();
        await this.search(queries[sent++ % queries.length]!);
        latenciesMs.push(performance.now() - sentMs);
      }
    };
    await Promise.all(Array.from({ length: clients }, client));
    return { latenciesMs, seconds: secondsSince(startMs) };
  }

  async close(): Promise<void> {
    this.#agent.destroy();
    await Promise.all(this.#processes.map((each) => each.kill()));
  }

  #serve(settings: Record<string, string | number>): Process {
    const flags = Object.entries(settings).map(([key, value]) => `-${key}=${value}`);
    const started = this.#trial.site.start([
      this.#trial.settings.binary,
      'search',
      'serve',
      '--json',
      ...flags,
    ]);
    this.#processes.push(started);
    return started;
  }

  async #get<Reply>(path: string): Promise<Reply> {
    const response = await new Promise<IncomingMessage>((resolve, reject) =>
      get(this.#url + path, { agent: this.#agent }, resolve).on('error', reject),
    );
    const body = await json(response);
    if (response.statusCode !== 200) throw new Error(`A query failed: ${JSON.stringify(body)}`);
    return body as Reply;
  }
}

export function residentMib({ pid }: Process): number {
  return Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))?.[1]) / KIB;
}
