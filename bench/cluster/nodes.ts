// A cluster of the real binary on loopback, with one thread for tasks on each node.

import { once } from 'node:events';
import { members, status, type ClusterStatus } from '../../src/client/cluster-methods.ts';
import { httpTokens } from '../../src/net/http-app.ts';
import type { Method } from '../../src/net/method.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { deriveKeys, generateSecret } from '../../src/net/secret.ts';
import { storeStatus } from '../../src/sdfs/methods.ts';
import type { Cluster as SdfsClient } from '../../src/sdfs/transfer/transfer.ts';
import { freePorts } from './free-ports.ts';
import { waitUntil, type Finished, type Process, type Sandbox, type Variables } from './processes.ts';

const MAX_VOTERS = 7;

export interface Node {
  port: number;
  address: string;
  /** The node's current process, which changes when it is restarted. */
  process: Process;
}

export class Cluster {
  readonly sandbox: Sandbox;
  readonly nodes: Node[] = [];
  readonly #binary: string;
  readonly #nodeVariables: Variables;
  readonly #secret = generateSecret();
  readonly #rpc = new RpcClient(deriveKeys(this.#secret));
  #master: Node | undefined;

  constructor(sandbox: Sandbox, binary: string, nodeVariables: Variables = {}) {
    this.sandbox = sandbox;
    this.#binary = binary;
    this.#nodeVariables = nodeVariables;
  }

  get running(): Node[] {
    return this.nodes.filter(({ process }) => process.isRunning);
  }

  /** The node that was master when the cluster last settled. */
  get master(): Node {
    return this.#master!;
  }

  get workers(): Node[] {
    return this.running.filter((node) => node !== this.master);
  }

  async start(nodeCount: number): Promise<void> {
    await this.#launchAll(nodeCount);
    await this.settle();
  }

  /**
   * Starts a build that may speak another protocol than this source, and so can be asked only through its own commands.
   */
  async startByCommands(nodeCount: number): Promise<void> {
    await this.#launchAll(nodeCount);
    await this.#waitForAgreement(
      async (node) => JSON.parse((await this.run(['status', '--json'], node)).stdout) as ClusterStatus,
    );
  }

  async #launchAll(nodeCount: number): Promise<void> {
    const firstPort = await freePorts();
    for (let index = 0; index < nodeCount; index++) {
      const port = firstPort + 2 * index;
      const process = this.#launch(port, index === 0 ? ['--introducer'] : ['--join', this.nodes[0]!.address]);
      this.nodes.push({ port, address: `127.0.0.1:${port}`, process });
      if (index === 0) await process.printed(/"address"/);
    }
  }

  /** Fetches `/metrics`, as Prometheus would. The first request makes a node load the code of its HTTP port. */
  async scrape({ port }: Node): Promise<void> {
    const headers = { authorization: `Bearer ${httpTokens(deriveKeys(this.#secret)).read}` };
    const response = await fetch(`http://127.0.0.1:${port + 1}/metrics`, { headers });
    const text = await response.text();
    if (!response.ok) throw new Error(`/metrics failed: ${text}`);
  }

  async kill(victims: Node[]): Promise<void> {
    await Promise.all(victims.map(({ process }) => process.kill()));
  }

  /** Starts the nodes that are down. */
  async restartDeadNodes(): Promise<void> {
    for (const node of this.nodes) if (!node.process.isRunning) node.process = this.#launch(node.port, []);
    await this.settle();
  }

  /** Waits until the running nodes agree on who is alive and who is master, with all votes and replicas in place. */
  async settle(): Promise<void> {
    await this.#waitForAgreement((node) => this.call(node, status, {}));
    await this.replicated();
  }

  async #waitForAgreement(statusOf: (node: Node) => Promise<ClusterStatus>): Promise<void> {
    const { running } = this;
    await Promise.all(running.map(({ process }) => process.printed(/"address"/)));
    const survivableFailures = (Math.min(running.length, MAX_VOTERS) - 1) >> 1;
    this.#master = await waitUntil('the nodes to agree', async () => {
      const views = await Promise.all(running.map(statusOf));
      const isAgreed = views.every(
        (view) =>
          view.master === views[0]!.master &&
          view.survivableFailures >= survivableFailures &&
          view.members.filter(({ state }) => state === 'alive').length === running.length,
      );
      return isAgreed ? running.find(({ address }) => address === views[0]!.master) : undefined;
    });
  }

  /** Waits until every block has all its replicas on running nodes. */
  async replicated(): Promise<void> {
    const { running } = this;
    await waitUntil('all replicas', async () => {
      const listed = await this.call(running[0]!, members, {});
      // Until a dead node is noticed, its replicas count.
      if (listed.filter(({ state }) => state !== 'failed').length !== running.length) return false;
      const { missing, underReplicated } = await this.call(running[0]!, storeStatus, {});
      return missing + underReplicated === 0;
    });
  }

  /** Lets the client library run in this process, against the master. */
  get client(): SdfsClient {
    return { rpc: this.#rpc, call: (method, request) => this.call(this.master, method, request) };
  }

  /** Starts no process, so it suits polling. */
  call<Request, Response>(
    node: Node,
    method: Method<Request, Response>,
    request: Request,
  ): Promise<Response> {
    return this.#rpc.call({ address: node.address }, method, request);
  }

  /** By default a command goes to a worker, so that its time includes the hop to the master. */
  run(args: string[], node?: Node, variables?: Variables): Promise<Finished> {
    return this.sandbox.run([this.#binary, ...args], { ...this.#variables(node), ...variables });
  }

  async json<Value>(args: string[]): Promise<Value> {
    return JSON.parse((await this.run([...args, '--json'])).stdout) as Value;
  }

  /** Runs a line of bash, in which `$0` is the binary. */
  shell(line: string, ...args: string[]): Promise<Finished> {
    return this.sandbox.run(['bash', '-o', 'pipefail', '-c', line, this.#binary, ...args], this.#variables());
  }

  async sha256Of(name: string): Promise<string> {
    return (await this.shell('"$0" cat "$1" | sha256sum', name)).stdout.split(' ')[0]!;
  }

  folderOf({ port }: Pick<Node, 'port'>): string {
    return this.sandbox.path(`node-${port}`);
  }

  close(): void {
    this.#rpc.close();
  }

  #variables(node = this.workers[0] ?? this.master): Variables {
    return { MAPLEJUICE_SECRET: this.#secret, MAPLEJUICE_NODE: node.address };
  }

  #launch(port: number, args: string[]): Process {
    // With --supervised it ends even if the benchmark is killed.
    const words = ['node', '--supervised', '--json', '--log2screen', '--threads', '1', ...args];
    const flags = ['--port', String(port), '--data', this.folderOf({ port })];
    return this.sandbox.start([this.#binary, ...words, ...flags], {
      ...this.#nodeVariables,
      MAPLEJUICE_SECRET: this.#secret,
    });
  }
}

// The memory that a node's threads still hold after a full collection, asked of V8's inspector.
//
// A resident set moves by tens of MiB with garbage and with the allocator, which would hide a leak of a few
// hundred bytes a write. This counts each thread's live objects and their buffers, but not what SQLite holds.

/** A node that is started with these prints where its inspector listens. */
export const INSPECTED: Variables = { NODE_OPTIONS: '--inspect=127.0.0.1:0' };

const ANSWER_MAX_WAIT_MS = 30_000;

interface Message {
  id?: number;
  method?: string;
  params?: { sessionId: string; message?: string };
  result?: { usedSize: number; backingStorageSize: number };
  error?: { message: string };
}

export async function liveBytesOf({ output }: Process): Promise<number> {
  const url = /ws:\/\/127\.0\.0\.1:\S+/.exec(output)?.[0];
  if (url === undefined)
    throw new Error('The node has opened no inspector. Its binary must heed NODE_OPTIONS.');
  const socket = new WebSocket(url);
  const answers = new EventTarget();
  const threadIds: string[] = [];
  let lastId = 0;

  function receive(text: string): void {
    const message = JSON.parse(text) as Message;
    const { id, method, params } = message;
    if (method === 'NodeWorker.attachedToWorker') threadIds.push(params!.sessionId);
    else if (method === 'NodeWorker.receivedMessageFromWorker') receive(params!.message!);
    else if (id !== undefined) answers.dispatchEvent(new CustomEvent(String(id), { detail: message }));
  }

  /** Without a `threadId` it asks the main thread, which also carries the others' messages. */
  async function ask(method: string, threadId?: string, params?: object): Promise<Message['result']> {
    const id = ++lastId;
    const message = JSON.stringify({ id, method, params });
    const carried = {
      id: 0,
      method: 'NodeWorker.sendMessageToWorker',
      params: { sessionId: threadId, message },
    };
    socket.send(threadId === undefined ? message : JSON.stringify(carried));
    const signal = AbortSignal.timeout(ANSWER_MAX_WAIT_MS);
    const [{ detail }] = (await once(answers, String(id), { signal })) as [CustomEvent<Message>];
    if (detail.error) throw new Error(`The inspector refused ${method}: ${detail.error.message}`);
    return detail.result;
  }

  socket.addEventListener('message', ({ data }) => receive(data as string));
  try {
    await once(socket, 'open', { signal: AbortSignal.timeout(ANSWER_MAX_WAIT_MS) });
    await ask('NodeWorker.enable', undefined, { waitForDebuggerOnStart: false });
    // The threads announce themselves while this runs.
    await ask('HeapProfiler.collectGarbage');
    let liveBytes = 0;
    for (const threadId of [undefined, ...threadIds]) {
      await ask('HeapProfiler.collectGarbage', threadId);
      const { usedSize, backingStorageSize } = (await ask('Runtime.getHeapUsage', threadId))!;
      liveBytes += usedSize + backingStorageSize;
    }
    return liveBytes;
  } finally {
    socket.close();
  }
}
