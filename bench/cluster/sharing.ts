// Jobs that share four nodes: how long a small job takes beside a large one, and how two equal jobs divide the slots.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { cancelJob, describeJob, listJobs, type AttemptView } from '../../src/jobs/methods.ts';
import { ONE_LINE_COUNTS } from '../cases.ts';
import { generatedInput } from '../inputs.ts';
import { sha256OfText } from '../measure.ts';
import { atLeast, atMost, figure, medianTime, ratio, worstTime, type Figure } from './figures.ts';
import type { Cluster } from './nodes.ts';
import { secondsSince, waitUntil } from './processes.ts';
import { checkBytes, type CaseContext } from './trial.ts';

const NODE_COUNT = 4;
const WAITING_JOB = join(import.meta.dirname, '../jobs/waiting.mjs');
const ONE_LINE_RUNS_PER_RUN = 5;
const SHORT_TASK_MS = 1000;
const LONG_TASK_MS = 600_000;
/** A job of this many short tasks outlasts any measurement beside it. */
const MANY_TASKS = 1000;
const EQUAL_TASKS = 48;
const EQUAL_TASK_MS = 250;

interface WaitingJob {
  args: string[];
  sha256: string;
}

/** Stores an input of one line for each task. The tasks only wait, so jobs compete for slots and not for cores. */
async function waitingJob(cluster: Cluster, taskCount: number, taskMs: number): Promise<WaitingJob> {
  const name = `lines-${taskCount}`;
  const lines = Array.from({ length: taskCount }, (_, index) => String(10_000 + index));
  writeFileSync(cluster.sandbox.path(name), lines.map((line) => `${line}\n`).join(''));
  await cluster.run(['put', '--force', name, name]);
  const options = ['--maples', String(taskCount), '--task-timeout', '0', '--env', `WAIT_MS=${taskMs}`];
  return {
    args: ['run', WAITING_JOB, `sdfs:${name}`, ...options],
    sha256: sha256OfText(lines.map((line) => `${line}\t1\n`).join('')),
  };
}

async function timeOneLine(cluster: Cluster): Promise<number> {
  const { seconds, stdout } = await cluster.run(['run', 'wordcount', 'sdfs:line']);
  checkBytes('the counts of one line', sha256OfText(stdout), sha256OfText(ONE_LINE_COUNTS));
  return seconds;
}

/** Times the one-line job once for each delay. A delay begins when the other job is seen to hold all that it can. */
async function timeBeside(
  cluster: Cluster,
  other: { taskCount: number; taskMs: number },
  delaysMs: number[],
): Promise<number[]> {
  const { args } = await waitingJob(cluster, other.taskCount, other.taskMs);
  const id = (await cluster.run([...args, '--detach'])).stdout.trim();
  const slotCount = Math.min(other.taskCount, NODE_COUNT);
  const samples: number[] = [];
  for (const delayMs of delaysMs) {
    await waitUntil(`${id} to hold ${slotCount} slots`, async () => {
      const { progress } = await cluster.call(cluster.master, describeJob, { id });
      return progress?.slots.held === slotCount;
    });
    await sleep(delayMs);
    samples.push(await timeOneLine(cluster));
  }
  const { state } = await cluster.call(cluster.master, cancelJob, { id });
  if (state !== 'cancelled') throw new Error(`The job that was to hold the slots has ${state}.`);
  return samples;
}

export async function smallJobBesideLarge(context: CaseContext): Promise<Figure[]> {
  const { outDir, runs } = context.settings;
  const cluster = await context.startCluster(NODE_COUNT);
  await cluster.run(['put', generatedInput('one-line', 0, outDir).plainFile, 'line']);
  const noDelays = (count: number): number[] => Array<number>(count).fill(0);
  const manyRuns = runs * ONE_LINE_RUNS_PER_RUN;
  const alone = await context.repeat(() => timeOneLine(cluster), manyRuns);
  const besideOne = await timeBeside(cluster, { taskCount: 1, taskMs: LONG_TASK_MS }, noDelays(manyRuns));
  // Without these delays, the job would come at the same point of the other's tasks every time.
  const spreadMs = Array.from({ length: 2 * runs }, (_, index) => (index * SHORT_TASK_MS) / (2 * runs));
  const besideShort = await timeBeside(cluster, { taskCount: MANY_TASKS, taskMs: SHORT_TASK_MS }, spreadMs);
  const besideLong = await timeBeside(
    cluster,
    { taskCount: MANY_TASKS, taskMs: LONG_TASK_MS },
    noDelays(runs),
  );
  return [
    medianTime('a one-line job alone', alone),
    medianTime('while another job holds one slot', besideOne),
    ratio('the second over the first', besideOne, alone, atMost(1.5)),
    worstTime('while a job of 1 s tasks holds every slot', besideShort, atMost(3)),
    worstTime('while a job of 10-minute tasks holds every slot', besideLong, atMost(15)),
  ];
}

/** For each of the last two jobs, its percentage of the slot time from the later start to the earlier end. */
async function sharesOfLastTwo(cluster: Cluster): Promise<number[]> {
  const headings = (await cluster.call(cluster.master, listJobs, {})).slice(-2);
  const jobs = await Promise.all(headings.map(({ id }) => cluster.call(cluster.master, describeJob, { id })));
  const fromMs = Math.max(...jobs.map(({ startedMs }) => startedMs!));
  const toMs = Math.min(...jobs.map(({ endedMs }) => endedMs!));
  if (toMs <= fromMs) throw new Error('The two jobs did not run at the same time.');
  const overlapMs = ({ startedMs, endedMs }: AttemptView): number =>
    Math.max(0, Math.min(endedMs!, toMs) - Math.max(startedMs, fromMs));
  const slotMs = jobs.map(({ tasks }) =>
    tasks.flatMap(({ attempts }) => attempts).reduce((total, attempt) => total + overlapMs(attempt), 0),
  );
  return slotMs.map((each) => (100 * each) / (slotMs[0]! + slotMs[1]!));
}

export async function equalJobs(context: CaseContext): Promise<Figure[]> {
  const cluster = await context.startCluster(NODE_COUNT);
  const run = async ({ args, sha256 }: WaitingJob): Promise<void> => {
    checkBytes("the waiting job's result", sha256OfText((await cluster.run(args)).stdout), sha256);
  };
  const time = async (work: () => Promise<unknown>): Promise<number> => {
    const startMs = performance.now();
    await work();
    return secondsSince(startMs);
  };
  // The first job starts each node's pool, which would count against the jobs in order.
  await run(await waitingJob(cluster, NODE_COUNT, EQUAL_TASK_MS));
  const job = await waitingJob(cluster, EQUAL_TASKS, EQUAL_TASK_MS);
  const rounds = await context.repeat(async () => ({
    inOrder: await time(() => run(job).then(() => run(job))),
    together: await time(() => Promise.all([run(job), run(job)])),
    shares: await sharesOfLastTwo(cluster),
  }));
  const inOrder = rounds.map((round) => round.inOrder);
  const together = rounds.map((round) => round.together);
  const shares = rounds.flatMap((round) => round.shares);
  return [
    medianTime(`two jobs of ${EQUAL_TASKS} tasks that each wait ${EQUAL_TASK_MS} ms, in order`, inOrder),
    medianTime('begun together', together),
    ratio('the second over the first', together, inOrder, atMost(1.1)),
    figure("a job's part of the slot time while both run (least)", Math.min(...shares), '%', atLeast(45)),
    figure('the same (most)', Math.max(...shares), '%', atMost(55)),
  ];
}
