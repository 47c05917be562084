// How jobs spread over more nodes: to where their input is, and over all that have a thread free.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sha256OfText } from '../digests.ts';
import { atLeast, figure, medianTime, ratio, type Figure } from './figures.ts';
import { checkBytes, type Trial } from './trial.ts';
import { countLocally, timeWordCount } from './word-counts.ts';

const WAITING_JOB = join(import.meta.dirname, '../jobs/waiting.mjs');
const WAITING_TASKS = 32;
const LINES_PER_TASK = 10;
const WAIT_PER_LINE_MS = 100;

interface JobJson {
  id: string;
  totals: { localInputBytes: number; remoteInputBytes: number };
}

export async function locality(trial: Trial): Promise<Figure[]> {
  const { input, sha256 } = await countLocally(trial, 1);
  const cluster = await trial.startCluster(10);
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

export async function scaling(trial: Trial): Promise<Figure[]> {
  const lines = Array.from({ length: WAITING_TASKS * LINES_PER_TASK }, (_, index) => String(1000 + index));
  writeFileSync(trial.site.path('lines'), lines.map((line) => `${line}\n`).join(''));
  const sha256 = sha256OfText(lines.map((line) => `${line}\t1\n`).join(''));
  const waitMs = trial.scaled(WAIT_PER_LINE_MS);

  const timeOn = async (nodeCount: number, runs: number): Promise<number[]> => {
    const cluster = await trial.startCluster(nodeCount);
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
    const samples = await trial.repeat(async () => {
      const { seconds, stdout } = await cluster.run(job);
      checkBytes("the waiting job's result", sha256OfText(stdout), sha256);
      return seconds;
    }, runs);
    await cluster.kill(cluster.running);
    return samples;
  };
  const alone = await timeOn(1, 1);
  const together = await timeOn(8, trial.settings.runs);
  return [
    medianTime(`${WAITING_TASKS} tasks that each wait ${LINES_PER_TASK * waitMs} ms, on 1 node`, alone),
    medianTime('on 8 nodes', together),
    ratio('speed-up', alone, together, atLeast(6)),
  ];
}
