// Jobs of a thousand tasks or more in each phase, on little text. Their time is all the cost of tasks and of their
// slices, and the cluster must stay calm and small while they run.

import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, MIB, formatSize } from '../../src/base/index.ts';
import { readOverview } from '../../src/client/cluster-methods.ts';
import { generatedInput } from '../inputs.ts';
import { sha256OfFiles } from '../measure.ts';
import { atMost, figure, medianTime, ratio, under, worstTime, type Figure } from './figures.ts';
import type { Cluster } from './nodes.ts';
import { checkBytes, type CaseContext } from './trial.ts';

const TEXT_BYTES = 9 * MIB;
const JUICES = 1000;
const PUT_INTERVAL_MS = 1000;
const RELEASE = resolve(
  process.env.MAPLEJUICE_RELEASE_BINARY ||
    join(import.meta.dirname, '../../build/out/last-release/maplejuice'),
);

interface WideJob {
  text: string;
  maples: number;
  juices: number;
}

interface Measured {
  seconds: number[];
  time: Figure;
  elections: Figure;
  putSeconds: number[];
  /** Each node's peak resident memory, in MiB. */
  peaks: number[];
}

function wideJob(context: CaseContext, maples: number): WideJob {
  const { plainFile } = generatedInput('zipf', context.scaled(TEXT_BYTES), context.settings.outDir);
  return { text: plainFile, maples: context.scaled(maples), juices: context.scaled(JUICES) };
}

async function countLocally(
  context: CaseContext,
  binary: string,
  args: string[],
): Promise<{ seconds: number; sha256: string }> {
  const output = context.sandbox.path('local-counts');
  rmSync(output, { force: true });
  const threads = ['--threads', String(context.settings.threads)];
  const { seconds } = await context.sandbox.run([
    binary,
    'run',
    'wordcount',
    ...args,
    ...threads,
    '-o',
    output,
  ]);
  return { seconds, sha256: await sha256OfFiles([output]) };
}

async function timeRelease(context: CaseContext, { text, maples, juices }: WideJob): Promise<number[]> {
  if (!existsSync(RELEASE)) {
    context.skipped.add('The last release was skipped: build it with .ci/build-last-release.');
    return [];
  }
  const args = [text, '--maples', String(maples), '--juices', String(juices)];
  return context.repeat(async () => (await countLocally(context, RELEASE, args)).seconds);
}

/** Stores a small file again and again until the work ends, and returns the time of each `put`. */
async function putsDuring(cluster: Cluster, work: Promise<unknown>): Promise<number[]> {
  writeFileSync(cluster.sandbox.path('note'), 'a small file\n');
  const ended = work.then(
    () => true,
    () => true,
  );
  const seconds: number[] = [];
  do seconds.push((await cluster.run(['put', 'note', 'note', '--force'])).seconds);
  while (!(await Promise.race([ended, sleep(PUT_INTERVAL_MS, false)])));
  return seconds;
}

function peakMemory({ nodes }: Cluster): number[] {
  return nodes.map(({ process }) => {
    const text = readFileSync(`/proc/${process.pid}/status`, 'utf8');
    return (KIB * Number(/^VmHWM:\s*(\d+)/m.exec(text)![1])) / MIB;
  });
}

async function mapleThenJuice(
  context: CaseContext,
  { text, maples, juices }: WideJob,
  runs: number,
): Promise<Measured> {
  const { sha256 } = await countLocally(context, context.settings.binary, [text]);
  const cluster = await context.startCluster(4);
  await cluster.run(['put', text, 'text']);
  const termNow = async (): Promise<number> => (await cluster.call(cluster.master, readOverview, {})).term;
  const firstTerm = await termNow();
  const putSeconds: number[] = [];
  const count = async (round: number): Promise<number> => {
    const maple = await cluster.run(['maple', 'wordcount', String(maples), `keys${round}`, 'text']);
    const juice = ['juice', 'wordcount', String(juices), `keys${round}`, `counts${round}`, 'delete_input=1'];
    return maple.seconds + (await cluster.run(juice)).seconds;
  };
  const seconds = await context.repeat(async (round) => {
    const counting = count(round);
    putSeconds.push(...(await putsDuring(cluster, counting)));
    const elapsed = await counting;
    checkBytes('the counts', await cluster.sha256Of(`counts${round}`), sha256);
    return elapsed;
  }, runs);
  const title = `${maples} maples, then ${juices} juices, on ${formatSize(context.scaled(TEXT_BYTES))}`;
  const elections = figure('elections meanwhile', (await termNow()) - firstTerm, '', atMost(0));
  return { seconds, time: medianTime(title, seconds), elections, putSeconds, peaks: peakMemory(cluster) };
}

export async function thousandTasks(context: CaseContext): Promise<Figure[]> {
  const job = wideJob(context, 1000);
  const releaseSeconds = await timeRelease(context, job);
  const { seconds, time, elections, putSeconds, peaks } = await mapleThenJuice(
    context,
    job,
    context.settings.runs,
  );
  return [
    time,
    medianTime("the same with the last release's local `run`", releaseSeconds),
    ratio("time over that `run`'s", seconds, releaseSeconds, atMost(3)),
    elections,
    { ...figure("a node's peak memory", Math.max(...peaks), 'MiB', under(600)), samples: peaks },
    worstTime('a small `put` meanwhile', putSeconds, under(1)),
  ];
}

export async function tenThousandMaples(context: CaseContext): Promise<Figure[]> {
  const { time, elections, peaks } = await mapleThenJuice(context, wideJob(context, 10_000), 1);
  return [time, elections, { ...figure("a node's peak memory", Math.max(...peaks), 'MiB'), samples: peaks }];
}
