// The graph store on three partitions: its import, its memory, and its rates beside Redis with an fsync for every
// write. The load comes from closed-loop clients on bare sockets, so that making it takes little of the machine.

import { once } from 'node:events';
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import { median, sha256OfFiles, sha256OfText } from '../measure.ts';
import { atLeast, figure, medianTime, ratio, under, type Figure } from './figures.ts';
import { freePorts } from './free-ports.ts';
import { flushDisks, secondsSince, type Process } from './processes.ts';
import { checkBytes, type CaseContext } from './trial.ts';

interface Protocol {
  addEdge(a: number, b: number): string;
  getNeighbors(id: number): string;
  /** Whether `reply` is whole. It throws if the request failed. */
  isWhole(reply: string): boolean;
  isNewEdge(reply: string): boolean;
}

function post(name: string, body: string): string {
  return `POST /api/v1/${name} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
}

const HTTP: Protocol = {
  addEdge: (a, b) => post('add_edge', `{"node_a_id":${a},"node_b_id":${b}}`),
  getNeighbors: (id) => post('get_neighbors', `{"node_id":${id}}`),
  isWhole(reply) {
    if (reply.startsWith('HTTP/1.1 204')) return reply.endsWith('\r\n\r\n');
    if (!reply.endsWith('}')) return false;
    if (reply.startsWith('HTTP/1.1 200')) return true;
    throw new Error(`A request failed: ${reply.split('\r\n').at(-1)}`);
  },
  isNewEdge: (reply) => reply.startsWith('HTTP/1.1 200'),
};

function redisCommand(...words: (string | number)[]): string {
  return `*${words.length}\r\n${words.map((word) => `$${String(word).length}\r\n${word}\r\n`).join('')}`;
}

/**
 * Redis keeps a set for each node. An edge is one transaction, sent in one write, and nothing checks that its nodes
 * exist.
 */
const REDIS: Protocol = {
  addEdge: (a, b) =>
    redisCommand('MULTI') + redisCommand('SADD', a, b) + redisCommand('SADD', b, a) + redisCommand('EXEC'),
  getNeighbors: (id) => redisCommand('SMEMBERS', id),
  isWhole(reply) {
    if (reply.includes('-')) throw new Error(`Redis answered ${reply}`);
    if (reply.startsWith('+')) return /\*2\r\n:\d\r\n:\d\r\n$/.test(reply);
    let lineCount = 0;
    for (let at = reply.indexOf('\n'); at >= 0; at = reply.indexOf('\n', at + 1)) lineCount++;
    return lineCount === 1 + 2 * parseInt(reply.slice(1));
  },
  isNewEdge: (reply) => reply.endsWith(':1\r\n'),
};

interface Load {
  protocol: Protocol;
  /** Clients are spread evenly over these ports. */
  ports: number[];
  clientCount: number;
  durationMs: number;
  nextRequest(): string;
  onReply?(reply: string): void;
}

interface Rate {
  perSecond: number;
  p99Seconds: number;
}

async function runLoad(load: Load): Promise<Rate> {
  const { protocol, ports, clientCount, durationMs } = load;
  const sockets = Array.from({ length: clientCount }, (_, index) =>
    connect({ host: '127.0.0.1', port: ports[index % ports.length]!, noDelay: true }).setEncoding('latin1'),
  );
  await Promise.all(sockets.map((socket) => once(socket, 'connect')));
  const latenciesMs: number[] = [];
  const startMs = performance.now();
  const clients = sockets.map(async (socket) => {
    let sentMs = performance.now();
    let reply = '';
    socket.write(load.nextRequest());
    for await (const text of socket as AsyncIterable<string>) {
      reply += text;
      if (!protocol.isWhole(reply)) continue;
      latenciesMs.push(performance.now() - sentMs);
      load.onReply?.(reply);
      reply = '';
      sentMs = performance.now();
      if (sentMs - startMs >= durationMs) return;
      socket.write(load.nextRequest());
    }
    throw new Error('A server closed its connection.');
  });
  await Promise.all(clients);
  const seconds = (performance.now() - startMs) / 1000;
  const sorted = Float64Array.from(latenciesMs).sort();
  return { perSecond: sorted.length / seconds, p99Seconds: sorted[Math.floor(0.99 * sorted.length)]! / 1000 };
}

const PARTITIONS = [1, 2, 3];

function residentBytesOf({ pid }: Process): number {
  return 1024 * Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))?.[1]);
}

class GraphServers {
  readonly ports: number[];
  readonly #context: CaseContext;
  readonly #folder: string;
  #processes: Process[] = [];

  static async start(context: CaseContext): Promise<GraphServers> {
    const servers = new GraphServers(context, await freePorts());
    await servers.#start();
    return servers;
  }

  private constructor(context: CaseContext, firstPort: number) {
    this.#context = context;
    this.#folder = mkdtempSync(context.sandbox.path('graph-'));
    this.ports = PARTITIONS.map((partition) => firstPort + 2 * partition);
  }

  get residentBytes(): number {
    return this.#processes.reduce((sum, each) => sum + residentBytesOf(each), 0);
  }

  /** Resolves when every partition answers. */
  async #start(): Promise<void> {
    const { sandbox, settings } = this.#context;
    const list = this.ports.map((port) => `127.0.0.1:${port + 1}`);
    this.#processes = this.ports.map((port, index) => {
      const flags = ['--data', `${this.#folder}/${index}`, '-p', String(index + 1), '-l', ...list];
      return sandbox.start([settings.binary, 'graph', 'serve', String(port), ...flags]);
    });
    await Promise.all(this.#processes.map((each) => each.printed(/Serving/)));
    for (const id of PARTITIONS) await this.post('get_node', { node_id: id });
  }

  async stop(): Promise<void> {
    await Promise.all(this.#processes.map((each) => each.kill()));
  }

  /** Runs a `graph` command, and resolves with the seconds that it took. */
  async run(...args: string[]): Promise<number> {
    const { sandbox, settings } = this.#context;
    return (await sandbox.run([settings.binary, 'graph', ...args, '--server', `127.0.0.1:${this.ports[0]}`]))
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

  /** Sums a field of `status` over all servers. */
  async total(field: 'edges' | 'memory_bytes'): Promise<number> {
    const texts = await Promise.all(this.ports.map((port) => this.post('status', {}, port)));
    return texts.reduce((sum, text) => sum + (JSON.parse(text) as Record<typeof field, number>)[field], 0);
  }
}

interface Redis {
  port: number;
  /** How much its resident set grew as it took the edges. */
  growthBytes: number;
}

async function startRedis({ sandbox }: CaseContext, neighbors: Map<number, Set<number>>): Promise<Redis> {
  const port = await freePorts();
  const flags = ['--bind', '127.0.0.1', '--port', String(port), '--dir', mkdtempSync(sandbox.path('redis-'))];
  const server = sandbox.start([
    'redis-server',
    ...flags,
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
  for await (const text of socket as AsyncIterable<string>) {
    replies += text;
    if (replies.endsWith('+PONG\r\n')) break;
  }
  if (replies.includes('-') || !replies.endsWith('+PONG\r\n'))
    throw new Error('Redis did not take the edges.');
  return { port, growthBytes: residentBytesOf(server) - emptyBytes };
}

const EDGES = 1_000_000;
const NODES = 100_000;
const HUB_EDGES = 2_000_000;
const MORE_COPIES = 3;
const MIN_SIZE = 100;
const CLIENTS = 64;
const LOAD_MS = 3000;
const MIN_LOAD_MS = 200;

/** Sends loads to one store, and counts the edges that they add. */
class LoadDriver {
  addedCount = 0;
  readonly alone: Rate[] = [];
  readonly adding: Rate[] = [];
  readonly reading: Rate[] = [];
  readonly #context: CaseContext;
  readonly #protocol: Protocol;
  readonly #ports: number[];

  constructor(context: CaseContext, protocol: Protocol, ports: number[]) {
    this.#context = context;
    this.#protocol = protocol;
    this.#ports = ports;
  }

  addEdges(clientCount: number, nextEdge: () => [number, number]): Promise<Rate> {
    const onReply = (reply: string): void => {
      if (this.#protocol.isNewEdge(reply)) this.addedCount++;
    };
    return this.#run(clientCount, () => this.#protocol.addEdge(...nextEdge()), onReply);
  }

  getNeighbors(nextId: () => number): Promise<Rate> {
    return this.#run(CLIENTS, () => this.#protocol.getNeighbors(nextId()));
  }

  #run(clientCount: number, nextRequest: () => string, onReply?: (reply: string) => void): Promise<Rate> {
    const durationMs = Math.min(LOAD_MS, Math.max(MIN_LOAD_MS, this.#context.scaled(LOAD_MS)));
    return runLoad({
      protocol: this.#protocol,
      ports: this.#ports,
      clientCount,
      durationMs,
      nextRequest,
      onReply,
    });
  }
}

const perSecond = (rates: Rate[]): number[] => rates.map((rate) => rate.perSecond);

function rateFigures(measure: string, rates: Rate[]): Figure[] {
  if (rates.length === 0) return [];
  const p99s = rates.map(({ p99Seconds }) => 1000 * p99Seconds);
  return [
    { ...figure(`${measure}, a second`, median(perSecond(rates)), ''), samples: perSecond(rates) },
    { ...figure('its p99, in ms', median(p99s), ''), samples: p99s },
  ];
}

function sizeOf(context: CaseContext): { nodeCount: number; edgeCount: number } {
  const nodeCount = Math.max(context.scaled(NODES), MIN_SIZE);
  return { nodeCount, edgeCount: (nodeCount * EDGES) / NODES };
}

function randomEdge(random: SeededRandom, nodeCount: number): [number, number] {
  const a = random.below(nodeCount);
  return [a, (a + 1 + random.below(nodeCount - 1)) % nodeCount];
}

/** Distinct edges, with a ring among them so that every node exists. */
function writeRandomGraph(
  path: string,
  random: SeededRandom,
  nodeCount: number,
  edgeCount: number,
): Map<number, Set<number>> {
  const neighbors = new Map(Array.from({ length: nodeCount }, (_, id) => [id, new Set<number>()]));
  const lines: string[] = [];
  const add = (a: number, b: number): void => {
    if (neighbors.get(a)!.has(b)) return;
    neighbors.get(a)!.add(b);
    neighbors.get(b)!.add(a);
    lines.push(`${a}\t${b}\n`);
  };
  for (let id = 0; id < nodeCount; id++) add(id, (id + 1) % nodeCount);
  while (lines.length < edgeCount) add(...randomEdge(random, nodeCount));
  writeFileSync(
    path,
    lines
      .map((line) => ({ line, rank: random.fraction() }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ line }) => line)
      .join(''),
  );
  return neighbors;
}

async function checkExport(
  { sandbox }: CaseContext,
  servers: GraphServers,
  neighbors: Map<number, Set<number>>,
): Promise<number> {
  const seconds = await servers.run('export', '-o', 'exported');
  const linesOf = ([a, set]: [number, Set<number>]): string[] =>
    [...Uint32Array.from(set).sort()].filter((b) => b > a).map((b) => `${a} ${b}\n`);
  checkBytes(
    'the export',
    await sha256OfFiles([sandbox.path('exported')]),
    sha256OfText([...neighbors].flatMap(linesOf).join('')),
  );
  return seconds;
}

async function checkEdgeCount(servers: GraphServers, expected: number): Promise<void> {
  // An export waits for the changes that are acknowledged but not finished.
  await servers.run('export', '-o', '/dev/null');
  const count = await servers.total('edges');
  if (count !== expected) throw new Error(`The graph has ${count} edges, and ${expected} were acknowledged.`);
}

export async function graphRates(context: CaseContext): Promise<Figure[]> {
  const random = new SeededRandom(1);
  const { nodeCount, edgeCount } = sizeOf(context);
  const neighbors = writeRandomGraph(context.sandbox.path('edges'), random, nodeCount, edgeCount);

  let servers!: GraphServers;
  const imports = await context.repeat(async (round) => {
    if (round > 0) await servers.stop();
    servers = await GraphServers.start(context);
    flushDisks();
    return servers.run('import', 'edges');
  });
  const exportSeconds = await checkExport(context, servers, neighbors);

  const redis = context.hasPeer('Redis', 'redis-server') ? await startRedis(context, neighbors) : undefined;
  const ours = new LoadDriver(context, HTTP, servers.ports);
  const theirs = new LoadDriver(context, REDIS, redis ? [redis.port] : []);
  const drivers = redis ? [ours, theirs] : [ours];
  const nextEdge = (): [number, number] => randomEdge(random, nodeCount);
  // Reads come first, while both hold the same graph. Node takes some seconds to compile the code of each load.
  for (const driver of [ours, ours, ...drivers]) await driver.getNeighbors(() => random.below(nodeCount));
  await context.repeat(async () => {
    for (const driver of drivers)
      driver.reading.push(await driver.getNeighbors(() => random.below(nodeCount)));
  });
  for (const driver of [ours, ours, ...drivers]) await driver.addEdges(CLIENTS, nextEdge);
  await context.repeat(async () => {
    for (const driver of drivers) {
      driver.adding.push(await driver.addEdges(CLIENTS, nextEdge));
      driver.alone.push(await driver.addEdges(1, nextEdge));
    }
  });
  await checkEdgeCount(servers, edgeCount + ours.addedCount);

  return [
    ...rateFigures(`\`add_edge\` with ${CLIENTS} clients`, ours.adding),
    ...rateFigures('Redis', theirs.adding),
    ratio('over Redis', perSecond(ours.adding), perSecond(theirs.adding)),
    ...rateFigures('`add_edge` with one client', ours.alone),
    ...rateFigures('Redis', theirs.alone),
    ratio(`${CLIENTS} clients over one`, perSecond(ours.adding), perSecond(ours.alone), atLeast(5)),
    ...rateFigures(`\`get_neighbors\` with ${CLIENTS} clients`, ours.reading),
    ...rateFigures('Redis', theirs.reading),
    ratio('over Redis', perSecond(ours.reading), perSecond(theirs.reading)),
    medianTime(`\`graph import\` of ${edgeCount} edges`, imports),
    ratio(
      `over \`add_edge\` with ${CLIENTS} clients`,
      imports.map((seconds) => edgeCount / seconds),
      perSecond(ours.adding),
      atLeast(20),
    ),
    medianTime('`graph export`', [exportSeconds]),
    figure("bytes an edge by which Redis's resident set grew", redis && redis.growthBytes / edgeCount, ''),
  ];
}

/** A resident set also grows by what any busy Node process needs, so the cost of further edges is given too. */
export async function graphMemory(context: CaseContext): Promise<Figure[]> {
  const random = new SeededRandom(1);
  const { nodeCount, edgeCount } = sizeOf(context);
  const servers = await GraphServers.start(context);
  const importCopy = async (copy: number): Promise<void> => {
    const lineOf = (): string =>
      `${randomEdge(random, nodeCount)
        .map((id) => id + copy * nodeCount)
        .join(' ')}\n`;
    writeFileSync(context.sandbox.path('edges'), Array.from({ length: edgeCount }, lineOf).join(''));
    await servers.run('import', 'edges');
  };
  const emptyBytes = servers.residentBytes;
  await importCopy(0);
  const first = { bytes: servers.residentBytes, edges: await servers.total('edges') };
  const arrayBytes = await servers.total('memory_bytes');
  for (let copy = 1; copy <= MORE_COPIES; copy++) await importCopy(copy);
  const furtherBytes = (servers.residentBytes - first.bytes) / ((await servers.total('edges')) - first.edges);
  return [
    figure(
      `bytes an edge in all servers' arrays, at ${first.edges} edges`,
      arrayBytes / first.edges,
      '',
      under(100),
    ),
    figure('by which their resident sets grew', (first.bytes - emptyBytes) / first.edges, '', under(100)),
    figure(`and then grew for ${MORE_COPIES} times as many more`, furtherBytes, '', under(100)),
  ];
}

/** Node 0 has an edge to every other. */
export async function graphHub(context: CaseContext): Promise<Figure[]> {
  const edgeCount = Math.max(context.scaled(HUB_EDGES), MIN_SIZE);
  const spareCount = Math.ceil(edgeCount / 10);
  const lineOf = (_: unknown, index: number): string => `${index < edgeCount ? 0 : index + 1} ${index + 1}\n`;
  writeFileSync(
    context.sandbox.path('star'),
    Array.from({ length: edgeCount + spareCount }, lineOf).join(''),
  );
  const servers = await GraphServers.start(context);
  const importSeconds = await servers.run('import', 'star');
  const timed = async (name: string, check: (text: string) => boolean): Promise<number> => {
    const startMs = performance.now();
    const text = await servers.post(name, { node_id: 0 });
    const seconds = secondsSince(startMs);
    if (!check(text)) throw new Error(`The answer to ${name} is wrong.`);
    return seconds;
  };
  const listings = await context.repeat(() =>
    timed('get_neighbors', (text) => text.split(',').length === edgeCount + 1),
  );
  let count = 0;
  const adding = await new LoadDriver(context, HTTP, servers.ports).addEdges(CLIENTS, () => [
    0,
    edgeCount + 1 + (count++ % spareCount),
  ]);
  const removal = await timed('remove_node', (text) => text === '{"node_id":0}');
  await checkEdgeCount(servers, 0);
  return [
    medianTime(`\`graph import\` of one node's ${edgeCount} edges`, [importSeconds]),
    medianTime('`get_neighbors` of that node', listings),
    ...rateFigures(`\`add_edge\` to it with ${CLIENTS} clients`, [adding]),
    medianTime('`remove_node`', [removal]),
  ];
}
