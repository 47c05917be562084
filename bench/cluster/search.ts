// Search on 100,000 documents: indexing and queries beside Xapian, a stopped replica, memory, and indexing on a
// cluster. The documents are seeded, their words follow Zipf's law, and their lengths vary widely.

import { mkdirSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { Agent, get, type IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { KIB, MIB } from '../../src/base/index.ts';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import { LENGTH_OFFSET, SLOT_BYTES, inventVocabulary, writeZipfText } from '../../src/cli/bench/zipf-text.ts';
import type { Answer } from '../../src/search/query.ts';
import { atLeast, atMost, figure, medianTime, ratio, under, type Figure } from './figures.ts';
import { flushDisks, secondsSince, sendSignal, waitUntil, type Process } from './processes.ts';
import { checkBytes, makeOnce, type CaseContext } from './trial.ts';

const SEED = 6;
const MEAN_DOCUMENT_BYTES = 2 * KIB;
const DOCUMENTS_PER_FOLDER = 1000;
const QUERIES = 200;

/** Each kind of query: how many words it has, and between which ranks of frequency they lie. */
const KINDS = {
  rare: { words: 2, from: 50_000, to: 200_000 },
  common: { words: 3, from: 0, to: 100 },
};

type Queries = Record<keyof typeof KINDS, string[]>;

/** Writes documents whose names sort in the order of their numbers. */
function writeDocuments(folder: string, count: number): void {
  const random = new SeededRandom(SEED);
  const weights = Array.from({ length: count }, () => 0.1 - Math.log(1 - random.fraction()));
  writeZipfText(`${folder}.txt`, count * MEAN_DOCUMENT_BYTES, SEED);
  const text = readFileSync(`${folder}.txt`);
  rmSync(`${folder}.txt`);
  const bytesPerWeight = text.length / weights.reduce((sum, weight) => sum + weight, 0);
  let [start, goal] = [0, 0];
  for (const [number, weight] of weights.entries()) {
    goal += weight * bytesPerWeight;
    const end = text.indexOf('\n', Math.max(start, Math.floor(goal))) + 1 || text.length;
    const inner = join(folder, String(Math.floor(number / DOCUMENTS_PER_FOLDER)).padStart(5, '0'));
    if (number % DOCUMENTS_PER_FOLDER === 0) mkdirSync(inner, { recursive: true });
    writeFileSync(join(inner, `${String(number).padStart(8, '0')}.txt`), text.subarray(start, end));
    start = end;
  }
}

function inventQueries(): Queries {
  const random = new SeededRandom(SEED);
  const slots = inventVocabulary(KINDS.rare.to);
  const wordAt = (start: number): string =>
    slots.toString('latin1', start, start + slots[start + LENGTH_OFFSET]!);
  const invent = ({ words, from, to }: (typeof KINDS)['rare']): string[] =>
    Array.from({ length: QUERIES }, () =>
      Array.from({ length: words }, () => wordAt(SLOT_BYTES * (from + random.below(to - from)))).join(' '),
    );
  return { rare: invent(KINDS.rare), common: invent(KINDS.common) };
}

interface Timing {
  latenciesMs: number[];
  seconds: number;
}

class SearchService {
  /** By role, and then by shard. */
  readonly servers: Record<'index' | 'document', Process[][]> = { index: [], document: [] };
  readonly #agent = new Agent({ keepAlive: true });
  readonly #context: CaseContext;
  readonly #processes: Process[] = [];
  #url = '';

  constructor(context: CaseContext) {
    this.#context = context;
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
    await waitUntil(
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
    const started = this.#context.sandbox.start([
      this.#context.settings.binary,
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

function residentMib({ pid }: Process): number {
  return Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))?.[1]) / KIB;
}

const DOCUMENTS = 100_000;
const SHARDS = 2;
const REPLICAS = 2;
const CLIENTS = 16;
const WARMING_SECONDS = 6;
const LOAD_SECONDS = 3;
/** As for the local cases: a run that takes longer is not repeated. */
const MAX_REPEATED_SECONDS = 30;
/** Four nodes share this machine's cores, so they cannot be faster than the local run, and should cost little more. */
export const NEAR_LOCAL_TIME = atMost(1.5);

/** Debian's Xapian bindings work only with Debian's own Python. */
const PEER = ['/usr/bin/python3', join(import.meta.dirname, 'xapian-peer.py')];

type PeerReport = Record<keyof Queries, { answers: unknown[]; exact: Timing; estimated: Timing }>;

interface Corpus {
  count: number;
  documents: string;
  /** Xapian's databases are kept beside the documents, since they take minutes to make. */
  database: string;
  parts: string[];
}

export async function corpusOf(context: CaseContext): Promise<Corpus> {
  const { outDir, threads } = context.settings;
  const count = context.scaled(DOCUMENTS);
  const documents = join(outDir, `documents-${count}`);
  const database = join(outDir, `xapian-${count}-in-${threads}`);
  await makeOnce(documents, () => writeDocuments(documents, count));
  return {
    count,
    documents,
    database,
    parts: Array.from({ length: threads }, (_, part) => `${database}-${part}`),
  };
}

/** Every timed run starts with no dirty pages, and its input in the page cache. */
export async function prepare({ sandbox }: CaseContext, input: string): Promise<void> {
  flushDisks();
  await sandbox.run([
    'bash',
    '-c',
    'find "$0" -type f -print0 | xargs -0 -P 16 -n 1000 cat > /dev/null',
    input,
  ]);
}

function indexWords(input: string, output: string): string[] {
  return ['search', 'index', input, '-o', output, '--shards', String(SHARDS)];
}

async function indexHere(context: CaseContext, input: string, output: string): Promise<number> {
  const { sandbox, settings } = context;
  rmSync(sandbox.path(output), { recursive: true, force: true });
  await prepare(context, input);
  return (
    await sandbox.run([settings.binary, ...indexWords(input, output), '--threads', String(settings.threads)])
  ).seconds;
}

async function indexWithXapian(
  context: CaseContext,
  { documents, database, parts }: Corpus,
): Promise<number> {
  for (const path of [`${database}-parts.done`, ...parts]) rmSync(path, { recursive: true, force: true });
  await prepare(context, documents);
  const { seconds } = await context.sandbox.run([
    ...PEER,
    'index',
    documents,
    database,
    String(parts.length),
  ]);
  writeFileSync(`${database}-parts.done`, '');
  return seconds;
}

function mibOf(folder: string): number {
  return readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0) / MIB;
}

function percentileMs({ latenciesMs }: Timing, share: number): number {
  return latenciesMs.toSorted((a, b) => a - b)[Math.ceil(share * latenciesMs.length) - 1]!;
}

function timingFigures(what: string, timing: Timing): Figure[] {
  return [
    figure(`${what}: queries a second`, timing.latenciesMs.length / timing.seconds, ''),
    figure(`${what}: p50`, 1000 * percentileMs(timing, 0.5), 'µs'),
    figure(`${what}: p99`, 1000 * percentileMs(timing, 0.99), 'µs'),
  ];
}

async function askXapian(context: CaseContext, corpus: Corpus, queries: Queries): Promise<PeerReport> {
  const { sandbox } = context;
  const { database, parts } = corpus;
  await makeOnce(`${database}-parts`, () => indexWithXapian(context, corpus));
  await makeOnce(database, () => sandbox.run(['xapian-compact', ...parts, database]));
  await prepare(context, database);
  writeFileSync(sandbox.path('queries.json'), JSON.stringify(queries));
  return JSON.parse((await sandbox.run([...PEER, 'query', database, 'queries.json'])).stdout) as PeerReport;
}

async function queryFigures(
  service: SearchService,
  queries: Queries,
  peer: PeerReport | undefined,
): Promise<Figure[]> {
  const figures: Figure[] = [];
  await service.load([...queries.rare, ...queries.common], CLIENTS, WARMING_SECONDS);
  for (const kind of ['rare', 'common'] as const) {
    figures.push(
      ...timingFigures(`${kind} words, 1 client`, await service.load(queries[kind], 1, LOAD_SECONDS)),
    );
    figures.push(
      ...timingFigures(
        `${kind} words, ${CLIENTS} clients`,
        await service.load(queries[kind], CLIENTS, LOAD_SECONDS),
      ),
    );
    if (peer === undefined) continue;
    const answers = [];
    for (const query of queries[kind]) {
      const { total, results } = await service.search(query);
      answers.push([total, ...results.map(({ file }) => file)]);
    }
    if (JSON.stringify(answers) !== JSON.stringify(peer[kind].answers))
      throw new Error(`The results for ${kind} words differ from Xapian's.`);
    figures.push(...timingFigures(`${kind} words, Xapian`, peer[kind].exact));
    figures.push(...timingFigures(`${kind} words, Xapian estimating the total`, peer[kind].estimated));
  }
  return figures;
}

/** The master has had no warning, so the first queries meet the replica as it hangs. */
async function stoppedFigures(service: SearchService, queries: string[]): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const role of ['index', 'document'] as const) {
    sendSignal(service.servers[role][0]![0]!.pid, 'SIGSTOP');
    const timing = await service.load(queries, CLIENTS, LOAD_SECONDS);
    figures.push(figure(`${role} replica stopped: p99`, percentileMs(timing, 0.99) / 1000, 's', under(0.5)));
    figures.push(figure(`${role} replica stopped: the slowest query`, percentileMs(timing, 1) / 1000, 's'));
  }
  return figures;
}

function memoryFigures({ servers }: SearchService, when: string): Figure[] {
  return Object.entries(servers).map(([role, shards]) =>
    figure(`memory of one ${role} server, ${when}`, residentMib(shards[0]![0]!), 'MiB'),
  );
}

export async function searchIndexing(context: CaseContext): Promise<Figure[]> {
  const corpus = await corpusOf(context);
  const hasXapian = context.hasPeer('Xapian', 'xapian-compact');
  const peerSeconds: number[] = [];
  const seconds = await context.repeat(async () => {
    const own = await indexHere(context, corpus.documents, 'index');
    if (hasXapian && peerSeconds.every((each) => each <= MAX_REPEATED_SECONDS))
      peerSeconds.push(await indexWithXapian(context, corpus));
    return own;
  });
  return [
    medianTime(`\`search index\` of ${corpus.count} documents`, seconds),
    medianTime('the same with Xapian', peerSeconds),
    ratio("indexing speed over Xapian's", peerSeconds, seconds, atLeast(2)),
  ];
}

export async function searchQueries(context: CaseContext): Promise<Figure[]> {
  const corpus = await corpusOf(context);
  const queries = inventQueries();
  const peer = context.hasPeer('Xapian', 'xapian-compact')
    ? await askXapian(context, corpus, queries)
    : undefined;
  const figures = [
    figure('making the index', await indexHere(context, corpus.documents, 'index'), 's'),
    figure('size of the index', mibOf(context.sandbox.path('index')), 'MiB'),
    figure("size of Xapian's, compacted", peer && mibOf(corpus.database), 'MiB'),
  ];
  await indexHere(context, join(corpus.documents, '00000/00000000.txt'), 'tiny');
  const tiny = await new SearchService(context).start('tiny', SHARDS, 1);
  figures.push(...memoryFigures(tiny, 'with one document'));
  await tiny.close();
  const service = await new SearchService(context).start('index', SHARDS, REPLICAS);
  try {
    figures.push(...memoryFigures(service, 'at its start'), ...(await queryFigures(service, queries, peer)));
    return [
      ...figures,
      ...memoryFigures(service, 'after the load'),
      ...(await stoppedFigures(service, queries.common)),
    ];
  } finally {
    await service.close();
  }
}

export async function searchOnCluster(context: CaseContext): Promise<Figure[]> {
  const { sandbox } = context;
  const { count, documents } = await corpusOf(context);
  const here = await context.repeat(() => indexHere(context, documents, 'index'));
  const cluster = await context.startCluster(4);
  // The manifest holds a digest of every shard.
  const manifest = readFileSync(sandbox.path('index/index.json'), 'utf8');
  const uploading = await context.repeat(async (round) => {
    await prepare(context, documents);
    const { seconds } = await cluster.run(indexWords(documents, `fetched-${round}`));
    const fetched = readFileSync(sandbox.path(`fetched-${round}/index.json`), 'utf8');
    checkBytes('the index from local files', fetched, manifest);
    return seconds;
  });
  await cluster.run(['putdir', documents, 'docs']);
  await cluster.settle();
  const stored = await context.repeat(async (round) => {
    flushDisks();
    const { seconds } = await cluster.run(indexWords('sdfs:docs', `sdfs:index-${round}`));
    checkBytes(
      'the index in SDFS',
      (await cluster.run(['cat', `index-${round}/index.json`])).stdout,
      manifest,
    );
    return seconds;
  });
  return [
    medianTime(`\`search index\` of ${count} documents, on this machine`, here),
    medianTime('on 4 nodes, from local files to a local folder', uploading),
    ratio('that over the time on this machine', uploading, here, NEAR_LOCAL_TIME),
    medianTime('on 4 nodes, from SDFS to SDFS', stored),
    ratio('that over the time on this machine, from SDFS', stored, here, NEAR_LOCAL_TIME),
  ];
}
