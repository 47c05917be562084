// How much longer a job takes when each of four nodes is restarted in turn while it runs.

import { writeFileSync } from 'node:fs';
import { listJobs, type PhaseProgress } from '../../src/jobs/methods.ts';
import { sha256OfText } from '../measure.ts';
import { atMost, medianTime, ratio, type Figure } from './figures.ts';
import type { Cluster } from './nodes.ts';
import { sendSignal, waitUntil } from './processes.ts';
import { checkBytes, type CaseContext } from './trial.ts';

const MAPLES = 32;
const JUICES = 16;
const LINES_PER_MAPLE = 100;
/** The tasks only wait, so that the nodes that are up do not gain the cores of the one that is down. */
const PROGRAM = 'sleep 1; cat';

/** Each node gets SIGTERM, and the next waits until the cluster has settled with it again. */
async function restartInTurn(cluster: Cluster): Promise<void> {
  for (const { process } of cluster.nodes) {
    sendSignal(process.pid, 'SIGTERM');
    await process.ended;
    await cluster.restartDeadNodes();
  }
}

async function restartDuring(cluster: Cluster, phase: 'maple' | 'juice'): Promise<void> {
  const progress = async (): Promise<PhaseProgress | undefined> =>
    (await cluster.call(cluster.master, listJobs, {})).at(-1)?.progress;
  await waitUntil(`the ${phase} phase`, async () => {
    const { kind, doneTasks = 0 } = (await progress()) ?? {};
    return kind === phase && (phase === 'juice' || doneTasks >= MAPLES / 2);
  });
  await restartInTurn(cluster);
  if ((await progress()) === undefined) throw new Error('The job ended before the last restart.');
}

export async function rollingRestart(context: CaseContext): Promise<Figure[]> {
  // Every maple task has keys for every juice task.
  const keyOf = (index: number): number =>
    1000 + (index % LINES_PER_MAPLE) * MAPLES + Math.floor(index / LINES_PER_MAPLE);
  const lines = Array.from({ length: MAPLES * LINES_PER_MAPLE }, (_, index) => `${keyOf(index)}\t1\n`);
  writeFileSync(context.sandbox.path('lines'), lines.join(''));
  const sha256 = sha256OfText(lines.toSorted().join(''));
  const cluster = await context.startCluster(4);
  await cluster.run(['put', 'lines', 'lines']);

  const time = async (phase?: 'maple' | 'juice'): Promise<number> => {
    const tasks = ['--maples', String(MAPLES), '--juices', String(JUICES)];
    const [{ seconds, stdout }] = await Promise.all([
      cluster.run(['run', '--maple', PROGRAM, '--juice', PROGRAM, 'sdfs:lines', ...tasks]),
      phase && restartDuring(cluster, phase),
    ]);
    checkBytes("the job's result", sha256OfText(stdout), sha256);
    return seconds;
  };
  // The undisturbed job only waits, so one run gives its time.
  const undisturbed = [await time()];
  const inMaple = await context.repeat(() => time('maple'));
  const inJuice = await context.repeat(() => time('juice'));
  return [
    medianTime(`${MAPLES} maple and ${JUICES} juice tasks of 1 s, undisturbed`, undisturbed),
    medianTime('with 4 nodes restarted in turn, from halfway through the maple tasks', inMaple),
    ratio('over the undisturbed job', inMaple, undisturbed, atMost(1.5)),
    medianTime('the same from the first juice task', inJuice),
    ratio('over the undisturbed job', inJuice, undisturbed, atMost(1.5)),
  ];
}
