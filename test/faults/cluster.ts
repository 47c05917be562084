// The seven hosts together, as an operator and a client see them.

import assert from 'node:assert/strict';
import { mkdirSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import { becomeMaster, members } from '../../src/client/cluster-methods.ts';
import { connect, type Connection } from '../../src/client/connection.ts';
import type { Method } from '../../src/net/method.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { deriveKeys, generateSecret } from '../../src/net/secret.ts';
import { Host, makeBridge, system } from './host.ts';
import { eventually } from './reporting.ts';

const HOST_COUNT = 7;
const CALL_TIMEOUT_MS = 20_000;
/** The round mounts a /run of its own, so this folder disappears with it. */
export const FOLDER = '/run/maplejuice';

export class Random extends SeededRandom {
  pick<Item>(items: Item[]): Item {
    return items[this.below(items.length)];
  }

  shuffle<Item>(items: Item[]): Item[] {
    const rest = [...items];
    return items.map(() => rest.splice(this.below(rest.length), 1)[0]);
  }

  /** Returns an independent generator, for a client whose draws must not depend on the timing of others. */
  fork(): Random {
    return new Random(this.below(2 ** 32));
  }
}

export class FaultCluster {
  readonly hosts = Array.from({ length: HOST_COUNT }, (_, index) => new Host(index + 1, FOLDER));
  /** Only `restartAll` ends the nodes of these hosts, so a leak has time to show. */
  readonly longRunning = this.hosts.slice(0, 2);
  readonly killable = this.hosts.slice(2);
  readonly #secret = generateSecret();
  readonly #keys = deriveKeys(this.#secret);
  readonly #rpc = new RpcClient(this.#keys);

  async build(logFolder: string): Promise<void> {
    // A new network namespace has no address, not even loopback's. In a container, any shell may be process 1.
    const isIsolated = process.ppid === 1 && Object.keys(networkInterfaces()).length === 0;
    assert(isIsolated, 'A round needs namespaces of its own. Use npm run test:faults.');
    await system(['mount', '-t', 'tmpfs', 'run', '/run']);
    mkdirSync(FOLDER);
    mkdirSync(logFolder, { recursive: true });
    for (const name of Object.keys(process.env)) if (name.startsWith('MAPLEJUICE_')) delete process.env[name];
    Object.assign(process.env, { HOME: FOLDER, TMPDIR: FOLDER, MAPLEJUICE_SECRET: this.#secret });
    process.chdir(FOLDER);
    await makeBridge();
    for (const host of this.hosts) await host.install(this.hosts, logFolder);
    await Promise.all(this.hosts.map((host) => host.start()));
    await this.settled();
  }

  /** Calls this one host, and tries no other. */
  call<Request, Response>(
    host: Host,
    method: Method<Request, Response>,
    request: Request,
  ): Promise<Response> {
    return this.#rpc.call({ address: host.address }, method, request, { timeoutMs: CALL_TIMEOUT_MS });
  }

  /** Works as a command given `--node HOST` does. */
  async withConnection<Result>(
    host: Host,
    work: (connection: Connection) => Promise<Result>,
  ): Promise<Result> {
    const connection = connect({ address: host.address, keys: this.#keys });
    try {
      return await work(connection);
    } finally {
      connection.close();
    }
  }

  /** Resolves with the master. */
  settled(): Promise<Host> {
    return eventually('all hosts list seven live voters and one master', async () => {
      const lists = await Promise.all(this.hosts.map((host) => this.call(host, members, {})));
      const alive = lists.map((list) => list.filter(({ state }) => state === 'alive'));
      for (const list of alive) assert.deepEqual(list, alive[0]);
      assert.equal(alive[0].filter(({ voter }) => voter).length, HOST_COUNT, JSON.stringify(lists[0]));
      const master = this.hosts.find((host) => host.address === alive[0].find((one) => one.master)?.address);
      assert(master, 'There is no master.');
      return master;
    });
  }

  async makeMaster(host: Host): Promise<Host> {
    await eventually(`${host.name} is master`, () => this.call(host, becomeMaster, {}));
    return host;
  }
}
