// Jobs on a cluster: the word count beside Spark and DuckDB, with a node killed or slowed, and on one line; and how
// jobs spread over more nodes.

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { formatSize } from '../../src/base/index.ts';
import { ONE_LINE_COUNTS, maplejuice } from '../cases.ts';
import { generatedInput } from '../inputs.ts';
import { measure, median, sha256OfFiles, sha256OfText } from '../measure.ts';
import { MAX_TIME_OVER_BASELINE, type Contender, type Input } from '../model.ts';
import { duckdbWordCount, emptyNodeScript, sparkWordCount, type ToolName } from '../peers.ts';
import { atLeast, atMost, figure, medianTime, ratio, worstTime, type Figure } from './figures.ts';
import type { Cluster, Node } from './nodes.ts';
import { flushDisks, whileSlowed } from './processes.ts';
import { checkBytes, type CaseContext } from './trial.ts';

const SLOWDOWN = 20;
const ONE_LINE_RUNS_PER_RUN = 5;

interface Reference {
  seconds: number[];
  sha256: string;
}

async function measureAlone(context: CaseContext, input: Input, contender: Contender): Promise<Reference> {
  const comparison = { name: 'reference', input, contenders: [contender], targets: [] };
  const { seconds, sha256s, failure } = (await measure([comparison], context.settings)).get(contender)!;
  if (failure) throw new Error(`${contender.name} failed: ${failure}.`);
  return { seconds, sha256: [...sha256s].join() };
}

/** The generated text, counted by the local `run`, whose bytes every cluster must give. */
async function countLocally(context: CaseContext, runs: number): Promise<Reference & { input: Input }> {
  const { settings } = context;
  const input = generatedInput('zipf', settings.sizeBytes, settings.outDir);
  return {
    input,
    ...(await measureAlone(context, input, { ...maplejuice(settings, input, ['wordcount']), runs })),
  };
}

async function timeWordCount(cluster: Cluster, name: string, sha256: string): Promise<number> {
  const output = cluster.sandbox.path('counts');
  rmSync(output, { force: true });
  const { seconds } = await cluster.run(['run', 'wordcount', `sdfs:${name}`, '-o', output]);
  checkBytes(`the counts of ${name}`, await sha256OfFiles([output]), sha256);
  return seconds;
}

/** A peer that is missing, or not needed, has no times. */
interface PeerSeconds {
  spark: number[];
  duckdb: number[];
}

async function countWithPeers(context: CaseContext, input: Input, sha256: string): Promise<PeerSeconds> {
  const time = async (contender: Contender, tool: ToolName): Promise<number[]> => {
    if (!context.hasPeer(contender.name, tool)) return [];
    const counted = await measureAlone(context, input, contender);
    checkBytes(`${contender.name}'s counts`, counted.sha256, sha256);
    return counted.seconds;
  };
  const { settings } = context;
  return {
    spark: await time(sparkWordCount(settings, input, '\t'), 'spark-submit'),
    duckdb: await time(
      duckdbWordCount(settings, input, { splitAt: 'white space', separator: '\t' }),
      'duckdb',
    ),
  };
}

/** These cases share one cluster of four nodes, its stored text, and the times that they are compared with. */
export class WordCounts {
  readonly #context: CaseContext;
  readonly #cluster: Cluster;
  readonly #local: Reference & { input: Input };
  readonly #peerSeconds: PeerSeconds;
  #undisturbedSeconds: number[] | undefined;

  private constructor(
    context: CaseContext,
    cluster: Cluster,
    local: Reference & { input: Input },
    peerSeconds: PeerSeconds,
  ) {
    this.#context = context;
    this.#cluster = cluster;
    this.#local = local;
    this.#peerSeconds = peerSeconds;
  }

  /** The peers and the local `run` go first, so that they have the machine to themselves. */
  static async prepare(context: CaseContext, needsPeers: boolean): Promise<WordCounts> {
    const local = await countLocally(context, context.settings.runs);
    const peerSeconds = needsPeers
      ? await countWithPeers(context, local.input, local.sha256)
      : { spark: [], duckdb: [] };
    const cluster = await context.startCluster(4);
    await cluster.run(['put', local.input.plainFile, 'text']);
    return new WordCounts(context, cluster, local, peerSeconds);
  }

  async run(): Promise<Figure[]> {
    const ours = await this.#undisturbed();
    return [
      medianTime(`word count of ${formatSize(this.#local.input.bytes)} on 4 nodes`, ours),
      medianTime('the same with Spark', this.#peerSeconds.spark),
      medianTime('the same with DuckDB', this.#peerSeconds.duckdb),
      medianTime('the same with the local `run`', this.#local.seconds),
      ratio("throughput over Spark's", this.#peerSeconds.spark, ours, atLeast(5)),
      ratio("throughput over DuckDB's", this.#peerSeconds.duckdb, ours),
      ratio("time over the local `run`'s", ours, this.#local.seconds),
    ];
  }

  async mapleThenJuice(): Promise<Figure[]> {
    const output = this.#cluster.sandbox.path('counts');
    const baseline = await this.#context.startBaselineCluster(4);
    await baseline?.run(['put', this.#local.input.plainFile, 'text']);
    const baselineSeconds: number[] = [];
    const seconds = await this.#context.repeat(async () => {
      if (baseline) baselineSeconds.push(await this.#timeMapleThenJuice(baseline, output));
      return this.#timeMapleThenJuice(this.#cluster, output);
    });
    await baseline?.kill(baseline.running);
    const keyCount = readFileSync(output, 'latin1').split('\n').length - 1;
    const figures = [
      medianTime(`\`maple\` then \`juice\`, ${keyCount} keys`, seconds),
      ratio("throughput over Spark's", this.#peerSeconds.spark, seconds, atLeast(3)),
    ];
    if (baseline === undefined) return figures;
    return [
      ...figures,
      medianTime('the same with the baseline', baselineSeconds),
      ratio("time over the baseline's", seconds, baselineSeconds, atMost(MAX_TIME_OVER_BASELINE)),
    ];
  }

  async #timeMapleThenJuice(cluster: Cluster, output: string): Promise<number> {
    rmSync(output, { force: true });
    flushDisks();
    const maple = await cluster.run(['maple', 'wordcount', '8', 'wc', 'text']);
    const juice = await cluster.run([
      'juice',
      'wordcount',
      '4',
      'wc',
      'counts',
      'delete_input=1',
      'partitioner=hash',
    ]);
    await cluster.run(['get', 'counts', output]);
    checkBytes("juice's counts", await sha256OfFiles([output]), this.#local.sha256);
    await cluster.run(['delete', '--purge', 'counts']);
    return maple.seconds + juice.seconds;
  }

  async oneLine(): Promise<Figure[]> {
    const { settings, sandbox } = this.#context;
    await this.#cluster.run(['put', generatedInput('one-line', 0, settings.outDir).plainFile, 'line']);
    const pairs = await this.#context.repeat(async () => {
      const job = await timeWordCount(this.#cluster, 'line', sha256OfText(ONE_LINE_COUNTS));
      return { job, script: (await sandbox.run(emptyNodeScript(1).command)).seconds };
    }, settings.runs * ONE_LINE_RUNS_PER_RUN);
    const [jobs, scripts] = [pairs.map(({ job }) => job), pairs.map(({ script }) => script)];
    return [
      medianTime('a one-line job on an idle cluster', jobs),
      medianTime('an empty Node script', scripts),
      ratio("the job's time over the script's", jobs, scripts, atMost(15)),
    ];
  }

  async killed(role: 'worker' | 'master'): Promise<Figure[]> {
    const usualSeconds = median(await this.#undisturbed());
    const delays = await this.#context.repeat(async () => {
      const victim = role === 'master' ? this.#cluster.master : this.#uninvolvedWorker();
      flushDisks();
      const [seconds] = await Promise.all([
        this.#count(),
        sleep(500 * usualSeconds).then(() => this.#cluster.kill([victim])),
      ]);
      if (seconds < usualSeconds / 2) throw new Error('The job ended before the kill. Give a larger --size.');
      await this.#cluster.restartDeadNodes();
      return seconds - usualSeconds;
    });
    return [worstTime(`delay when the ${role} is killed halfway`, delays, atMost(8))];
  }

  async slowNode(): Promise<Figure[]> {
    const cluster = this.#cluster;
    await this.#undisturbed();
    const victim = this.#uninvolvedWorker();
    const slowed = await whileSlowed(victim.process.pid, SLOWDOWN, () => this.#countRepeatedly());
    await cluster.kill([victim]);
    await cluster.settle();
    const without = await this.#countRepeatedly();
    await this.#cluster.restartDeadNodes();
    return [
      medianTime(`with one of 4 nodes ${SLOWDOWN} times slower`, slowed),
      medianTime('without that node', without),
      ratio('the first over the second', slowed, without, atMost(1.5)),
    ];
  }

  /** Returns a node that is neither the master nor the one that commands go to. */
  #uninvolvedWorker(): Node {
    return this.#cluster.workers.at(-1)!;
  }

  #count(): Promise<number> {
    return timeWordCount(this.#cluster, 'text', this.#local.sha256);
  }

  #countRepeatedly(): Promise<number[]> {
    return this.#context.repeat(() => {
      flushDisks();
      return this.#count();
    });
  }

  async #undisturbed(): Promise<number[]> {
    this.#undisturbedSeconds ??= await this.#countRepeatedly();
    return this.#undisturbedSeconds;
  }
}

const WAITING_JOB = join(import.meta.dirname, '../jobs/waiting.mjs');
const WAITING_TASKS = 32;
const LINES_PER_TASK = 10;
const WAIT_PER_LINE_MS = 100;

interface JobJson {
  id: string;
  totals: { localInputBytes: number; remoteInputBytes: number };
}

export async function locality(context: CaseContext): Promise<Figure[]> {
  const { input, sha256 } = await countLocally(context, 1);
  const cluster = await context.startCluster(10);
  await cluster.run(['put', input.plainFile, 'text']);
  const seconds = await timeWordCount(cluster, 'text', sha256);
  const [job] = await cluster.json<JobJson[]>(['jobs']);
  const { localInputBytes, remoteInputBytes } = (await cluster.json<JobJson>(['job', job!.id])).totals;
  const percent = (100 * localInputBytes) / (localInputBytes + remoteInputBytes);
  return [
    medianTime('the word count as the first job of 10 nodes', [seconds]),
    figure("maple input read from the node's own disk", percent, '%', atLeast(90)),
  ];
}

export async function scaling(context: CaseContext): Promise<Figure[]> {
  const lines = Array.from({ length: WAITING_TASKS * LINES_PER_TASK }, (_, index) => String(1000 + index));
  writeFileSync(context.sandbox.path('lines'), lines.map((line) => `${line}\n`).join(''));
  const sha256 = sha256OfText(lines.map((line) => `${line}\t1\n`).join(''));
  const waitMs = context.scaled(WAIT_PER_LINE_MS);

  const timeOn = async (nodeCount: number, runs: number): Promise<number[]> => {
    const cluster = await context.startCluster(nodeCount);
    await cluster.run(['put', 'lines', 'lines']);
    const job = [
      'run',
      WAITING_JOB,
      'sdfs:lines',
      '--maples',
      String(WAITING_TASKS),
      '--env',
      `WAIT_MS=${waitMs}`,
    ];
    const samples = await context.repeat(async () => {
      const { seconds, stdout } = await cluster.run(job);
      checkBytes("the waiting job's result", sha256OfText(stdout), sha256);
      return seconds;
    }, runs);
    await cluster.kill(cluster.running);
    return samples;
  };
  const alone = await timeOn(1, 1);
  const together = await timeOn(8, context.settings.runs);
  return [
    medianTime(`${WAITING_TASKS} tasks that each wait ${LINES_PER_TASK * waitMs} ms, on 1 node`, alone),
    medianTime('on 8 nodes', together),
    ratio('speed-up', alone, together, atLeast(6)),
  ];
}
