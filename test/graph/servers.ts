// Graph servers as real processes on loopback, in a test cluster's folder and under its secret.

import { once } from 'node:events';
import { join } from 'node:path';
import type { TestCluster } from '../support/cluster.ts';
import { MAPLEJUICE, type Running } from '../support/command.ts';
import { waitFor } from '../support/waiting.ts';
import { wireBodyOf, type Answer, type Request } from './plain-graph.ts';

export interface Status {
  leader: boolean;
  voter: boolean;
  nodes: number;
  edges: number;
  prepared: number;
  unconfirmed: number;
  disk_full: boolean;
}

export class Server {
  readonly port: number;
  readonly dataFolder: string;
  /** `-p`, `-r` and `-l`. */
  args: string[];
  process!: Running;
  readonly #cluster: TestCluster;

  constructor(cluster: TestCluster, port: number, args: string[] = []) {
    this.#cluster = cluster;
    this.port = port;
    this.args = args;
    this.dataFolder = join(cluster.folder, `graph-${port}`);
  }

  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  /** `prefix` is words before the command, which must exec it. */
  async start(prefix: string[] = []): Promise<this> {
    const words = ['graph', 'serve', String(this.port), '--json', '--data', this.dataFolder, ...this.args];
    this.process = this.#cluster.spawn([...prefix, ...MAPLEJUICE, ...words]);
    const { child, outcome } = this.process;
    const failure = await Promise.race([once(child.stdout, 'data').then(() => undefined), outcome]);
    if (failure) throw new Error(`It ended with ${failure.status}: ${failure.stderr}`);
    return this;
  }

  kill(signal: NodeJS.Signals = 'SIGKILL') {
    this.process.child.kill(signal);
    return this.process.outcome;
  }

  async post(name: string, body = '', headers: Record<string, string> = {}) {
    const response = await fetch(`http://${this.address}/api/v1/${name}`, { method: 'POST', body, headers });
    return { status: response.status, text: await response.text() };
  }

  /** A server that dies under a request leaves its outcome unknown, as a 503 does. */
  readonly send = async (request: Request): Promise<Answer> => {
    const { status, text } = await this.post(request.name, wireBodyOf(request)).catch(() => ({
      status: 503,
      text: '',
    }));
    return status === 200 ? `200 ${text}` : String(status);
  };

  async status(): Promise<Status> {
    return JSON.parse((await this.post('status')).text);
  }

  async lines(): Promise<string> {
    return (await this.post('export', '{"isolated":true}')).text;
  }
}

/** The servers of partitions with these numbers of replicas, in order. They are not started. */
export async function planServers(cluster: TestCluster, replicaCounts: number[]): Promise<Server[]> {
  const ports: number[][] = [];
  for (const count of replicaCounts)
    ports.push(await Promise.all(Array.from({ length: count }, () => cluster.freePort())));
  const list = ports.map((replicas) => replicas.map((port) => `127.0.0.1:${port + 1}`).join());
  return ports.flatMap((replicas, partition) =>
    replicas.map(
      (port, replica) =>
        new Server(cluster, port, ['-p', `${partition + 1}`, '-r', `${replica + 1}`, '-l', ...list]),
    ),
  );
}

export async function startServers(cluster: TestCluster, replicaCounts: number[]): Promise<Server[]> {
  return Promise.all((await planServers(cluster, replicaCounts)).map((server) => server.start()));
}

/** Waits until no lock is held, and no decision is owed. */
export function atRest(servers: Server[]) {
  return waitFor(async () => {
    const statuses = await Promise.all(servers.map((server) => server.status()));
    return statuses.every(({ prepared, unconfirmed }) => prepared + unconfirmed === 0);
  });
}
