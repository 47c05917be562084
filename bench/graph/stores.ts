// The two contenders, on loopback: a graph of three partitions, and Redis with an fsync for every write.

import { mkdtempSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { freePorts } from '../cluster/free-ports.ts';
import type { Process } from '../cluster/site.ts';
import type { Trial } from '../cluster/trial.ts';
import { redisCommand } from './load.ts';

const PARTITIONS = [1, 2, 3];

function residentBytesOf({ pid }: Process): number {
  return 1024 * Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))?.[1]);
}

export class GraphServers {
  readonly ports: number[];
  readonly #trial: Trial;
  readonly #folder: string;
  #processes: Process[] = [];

  static async start(trial: Trial): Promise<GraphServers> {
    const servers = new GraphServers(trial, await freePorts());
    await servers.#start();
    return servers;
  }

  private constructor(trial: Trial, firstPort: number) {
    this.#trial = trial;
    this.#folder = mkdtempSync(trial.site.path('graph-'));
    this.ports = PARTITIONS.map((partition) => firstPort + 2 * partition);
  }

  get residentBytes(): number {
    return this.#processes.reduce((sum, each) => sum + residentBytesOf(each), 0);
  }

  /** Resolves when every partition answers. */
  async #start(): Promise<void> {
    const { site, settings } = this.#trial;
    const list = this.ports.map((port) => `127.0.0.1:${port + 1}`);
    this.#processes = this.ports.map((port, index) => {
      const place = ['--data', `${this.#folder}/${index}`, '-p', String(index + 1), '-l', ...list];
      return site.start([settings.binary, 'graph', 'serve', String(port), ...place]);
    });
    await Promise.all(this.#processes.map((each) => each.printed(/Serving/)));
    for (const id of PARTITIONS) await this.post('get_node', { node_id: id });
  }

  async stop(): Promise<void> {
    await Promise.all(this.#processes.map((each) => each.kill()));
  }

  /** Resolves with its seconds. */
  async run(...args: string[]): Promise<number> {
    const { site, settings } = this.#trial;
    return (await site.run([settings.binary, 'graph', ...args, '--server', `127.0.0.1:${this.ports[0]}`]))
      .seconds;
  }

  async post(name: string, body: object, port = this.ports[0]): Promise<string> {
    const response = await fetch(`http://127.0.0.1:${port}/api/v1/${name}`, {
      method: 'POST',
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${name} failed: ${await response.text()}`);
    return response.text();
  }

  /** Over all servers. */
  async total(field: 'edges' | 'memory_bytes'): Promise<number> {
    const texts = await Promise.all(this.ports.map((port) => this.post('status', {}, port)));
    return texts.reduce((sum, text) => sum + (JSON.parse(text) as Record<typeof field, number>)[field], 0);
  }
}

export interface Redis {
  port: number;
  /** How much its resident set grew as it took the edges. */
  growthBytes: number;
}

export async function startRedis({ site }: Trial, neighbors: Map<number, Set<number>>): Promise<Redis> {
  const port = await freePorts();
  const place = ['--bind', '127.0.0.1', '--port', String(port), '--dir', mkdtempSync(site.path('redis-'))];
  const server = site.start([
    'redis-server',
    ...place,
    '--appendonly',
    'yes',
    '--appendfsync',
    'always',
    '--save',
    '',
  ]);
  await server.printed(/Ready to accept/);
  const emptyBytes = residentBytesOf(server);
  const socket = connect(port, '127.0.0.1').setEncoding('latin1');
  for (const [id, set] of neighbors) socket.write(redisCommand('SADD', id, ...set));
  socket.write(redisCommand('PING'));
  let replies = '';
  for await (const text of socket as AsyncIterable<string>)
    if ((replies += text).endsWith('+PONG\r\n')) break;
  if (replies.includes('-') || !replies.endsWith('+PONG\r\n'))
    throw new Error('Redis did not take the edges.');
  return { port, growthBytes: residentBytesOf(server) - emptyBytes };
}
