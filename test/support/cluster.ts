// Clusters of real node processes on loopback, each with its own folders, HOME and secret.
//
//   const cluster = await startCluster(4);
//   await cluster.nodes[0].kill();
//   await cluster.settled();
//   expect(await cluster.json(['ml'])).toHaveLength(4);

import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { BLOCK_PORTS, freePorts } from '../../bench/cluster/free-ports.ts';
import { members, type ListedMember } from '../../src/client/cluster-methods.ts';
import { httpTokens } from '../../src/net/http-app.ts';
import type { Method } from '../../src/net/method.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { deriveKeys, generateSecret } from '../../src/net/secret.ts';
import { MAPLEJUICE, start, type CommandOptions, type Outcome, type Running } from './command.ts';
import { waitFor } from './waiting.ts';

const MAX_VOTERS = 7;
const POLL_TIMEOUT_MS = 5000;
/** Polling is slow here, because each poll calls every node and settling can take seconds of their timers. */
const SETTLED_POLL_MS = 100;

export { freePorts };

export interface NodeOptions {
  /** Added to `node --port --data`. By default the first node founds, and the others join a running one. */
  args?: string[];
  env?: CommandOptions['env'];
  port?: number;
  /** Words before the command, such as `['prlimit', '--fsize=1000000']`. They must exec it. */
  prefix?: string[];
  /** The words that start the node and its commands, in place of this version's. */
  program?: string[];
}

/** Runs commands against a node, with the cluster's variables and in the cluster's folder. */
abstract class Commands {
  abstract begin(args: string[], options?: CommandOptions): Running;

  run(args: string[], options?: CommandOptions): Promise<Outcome> {
    return this.begin(args, options).outcome;
  }

  /** Throws unless the command succeeds. */
  async ok(args: string[], options?: CommandOptions): Promise<Outcome> {
    const outcome = await this.run(args, options);
    if (outcome.status === 0) return outcome;
    throw new Error(`${args.join(' ')} ended with ${outcome.status ?? outcome.signal}: ${outcome.stderr}`);
  }

  async json<Value = Record<string, unknown>>(args: string[], options?: CommandOptions): Promise<Value> {
    return JSON.parse((await this.ok([...args, '--json'], options)).stdout) as Value;
  }
}

export class TestNode extends Commands {
  readonly dataFolder: string;
  port: number;
  /** The latest process: its pid, what it has printed and how it ended. */
  process!: Running;
  isPaused = false;
  readonly #cluster: TestCluster;
  #options: NodeOptions;

  constructor(cluster: TestCluster, port: number, options: NodeOptions) {
    super();
    this.#cluster = cluster;
    this.#options = options;
    this.port = port;
    this.dataFolder = join(cluster.folder, `node-${cluster.nodes.length}`);
  }

  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  get httpUrl(): string {
    return `http://127.0.0.1:${this.port + 1}`;
  }

  get isRunning(): boolean {
    return this.process?.child.exitCode === null && this.process.child.signalCode === null;
  }

  /**
   * Starts the node, or restarts it with its last options and these changes. It may not have joined when this resolves.
   */
  async start(changes: NodeOptions = {}): Promise<void> {
    if (this.isRunning) throw new Error(`${this.address} is running already.`);
    this.#options = { ...this.#options, ...changes };
    const { args = [], env, prefix = [], program = MAPLEJUICE } = this.#options;
    this.port = changes.port ?? this.port;
    this.isPaused = false;
    // With --supervised it ends even if this process is killed.
    const words = ['node', '--supervised', '--json', '--port', String(this.port), '--data', this.dataFolder];
    this.process = this.#cluster.spawn([...prefix, ...program, ...words, ...args], { input: null, env });
    const { child, outcome } = this.process;
    const failure = await Promise.race([once(child.stdout, 'data').then(() => undefined), outcome]);
    if (failure) throw new Error(`${this.address} ended with ${failure.status}: ${failure.stderr}`);
  }

  /** The signal is sent at once, so `Promise.all` kills several nodes together. */
  kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<Outcome> {
    this.process.child.kill(signal);
    return this.process.outcome;
  }

  stop(): Promise<Outcome> {
    return this.kill('SIGTERM');
  }

  pause(): void {
    this.isPaused = this.process.child.kill('SIGSTOP');
  }

  resume(): void {
    this.process.child.kill('SIGCONT');
    this.isPaused = false;
  }

  wipe(): void {
    rmSync(this.dataFolder, { recursive: true, force: true });
  }

  log(): string {
    return readFileSync(join(this.dataFolder, 'vm.log'), 'utf8');
  }

  /** Starts no process, so it suits polling. */
  call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response> {
    return this.#cluster.rpc.call({ address: this.address }, method, request, { timeoutMs: POLL_TIMEOUT_MS });
  }

  members(): Promise<ListedMember[]> {
    return this.call(members, {});
  }

  begin(args: string[], options: CommandOptions = {}): Running {
    const env = { MAPLEJUICE_NODE: this.address, ...options.env };
    const { program = MAPLEJUICE } = this.#options;
    return this.#cluster.spawn([...program, ...args], { ...options, env });
  }
}

export class TestCluster extends Commands {
  readonly folder = realpathSync(mkdtempSync(join(tmpdir(), 'mj-cluster-')));
  readonly home = join(this.folder, 'home');
  readonly nodes: TestNode[] = [];
  readonly secret: string;
  readonly rpc: RpcClient;
  readonly #processes: Running[] = [];
  readonly #firstPorts: Promise<number>[] = [];
  #portCount = 0;

  /** The caller must `close` it. `startCluster`, `emptyCluster` and `clusterForFile` see to that. */
  constructor(secret = generateSecret()) {
    super();
    this.secret = secret;
    this.rpc = new RpcClient(deriveKeys(secret));
    mkdirSync(this.home);
  }

  get tokens() {
    return httpTokens(deriveKeys(this.secret));
  }

  /**
   * None of the developer's own settings reaches a command. Nodes use no certificates, but with NODE_EXTRA_CA_CERTS
   * set, every process that loads TLS would parse that file.
   */
  get env(): NonNullable<CommandOptions['env']> {
    const own = Object.keys(process.env).filter((name) => name.startsWith('MAPLEJUICE_'));
    const cleared = Object.fromEntries(own.map((name) => [name, undefined]));
    return {
      ...cleared,
      NODE_EXTRA_CA_CERTS: undefined,
      HOME: this.home,
      TMPDIR: this.folder,
      MAPLEJUICE_SECRET: this.secret,
    };
  }

  /** The nodes that are neither down nor paused. */
  get running(): TestNode[] {
    return this.nodes.filter((node) => node.isRunning && !node.isPaused);
  }

  /** Returns a free port. The port after it is free too, for a node's HTTP. */
  async freePort(): Promise<number> {
    const offset = 2 * this.#portCount++;
    const block = Math.floor(offset / (BLOCK_PORTS - 2));
    this.#firstPorts[block] ??= freePorts();
    return (await this.#firstPorts[block]) + (offset % (BLOCK_PORTS - 2));
  }

  /** Starts any program with the cluster's variables. `close` kills it. */
  spawn(words: string[], options: CommandOptions = {}): Running {
    const running = start(words, { cwd: this.folder, ...options, env: { ...this.env, ...options.env } });
    this.#processes.push(running);
    return running;
  }

  async addNode(options: NodeOptions = {}): Promise<TestNode> {
    const [member] = this.running;
    const args = options.args ?? (member ? ['--join', member.address] : ['--introducer']);
    const node = new TestNode(this, options.port ?? (await this.freePort()), { ...options, args });
    this.nodes.push(node);
    await node.start();
    return node;
  }

  /** Adds nodes, and waits until the cluster has settled. */
  async grow(count: number, options?: NodeOptions): Promise<void> {
    const founders = count > 0 && this.running.length === 0 ? [await this.addNode(options)] : [];
    await Promise.all(Array.from({ length: count - founders.length }, () => this.addNode(options)));
    await this.settled();
  }

  /**
   * Waits until each of `nodes` sees exactly them alive, and the same master, and until the votes are with
   * live nodes. Resolves with the master.
   */
  settled(nodes = this.running, timeoutMs?: number): Promise<TestNode> {
    const expected = String(nodes.map(({ address }) => address).sort());
    const voterCount = Math.min(MAX_VOTERS, nodes.length - 1 + (nodes.length % 2));
    const agreedMaster = async () => {
      const views = await Promise.all(nodes.map((node) => node.members()));
      const masterAddress = views[0]?.find(({ master }) => master)?.address;
      for (const view of views) {
        const alive = view.filter(({ state }) => state === 'alive');
        const isSettled =
          String(alive.map(({ address }) => address).sort()) === expected &&
          alive.some(({ master, address }) => master && address === masterAddress) &&
          alive.filter(({ voter }) => voter).length >= voterCount;
        if (!isSettled) throw new Error(`${expected} have not settled. One sees ${JSON.stringify(view)}`);
      }
      return nodes.find(({ address }) => address === masterAddress);
    };
    return waitFor(agreedMaster, timeoutMs, SETTLED_POLL_MS);
  }

  /** The command goes to the first running node. */
  begin(args: string[], options?: CommandOptions): Running {
    const node = this.running[0] ?? this.nodes[0];
    return node ? node.begin(args, options) : this.spawn([...MAPLEJUICE, ...args], options);
  }

  async close(): Promise<void> {
    this.rpc.close();
    await Promise.allSettled(
      this.#processes.map(({ child, outcome }) => {
        child.kill('SIGKILL');
        // The pipes are closed here, because a child of the killed process may still hold them open.
        for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
        return outcome;
      }),
    );
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Call it inside a test, and not a concurrent one. */
export function emptyCluster(secret?: string): TestCluster {
  const cluster = new TestCluster(secret);
  onTestFinished(() => cluster.close());
  return cluster;
}

/** Call it inside a test, and not a concurrent one. */
export async function startCluster(nodeCount: number, options?: NodeOptions): Promise<TestCluster> {
  const cluster = emptyCluster();
  await cluster.grow(nodeCount, options);
  return cluster;
}

/** Call it at the top of a file, for the tests that leave the cluster as the others need it. */
export function clusterForFile(nodeCount: number, options?: NodeOptions): TestCluster {
  const cluster = new TestCluster();
  beforeAll(() => cluster.grow(nodeCount, options));
  afterAll(() => cluster.close());
  return cluster;
}
