// A job of eight equal tasks whose master is killed while all of them run, on four nodes of two threads.

import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describeJob } from '../../src/jobs/methods.ts';
import type { TestCluster } from '../support/cluster.ts';
import { writeFiles } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';

const TASKS = 8;
/** A master records the start of an attempt that has run for two seconds. */
const AGE_AT_KILL_MS = 4000;

/**
 * The first attempts wait at a gate, which opens as soon as the new master has adopted them. A later attempt takes two
 * seconds. That is less than the first ones took, but far more than they took under the new master.
 */
export async function runThroughMasterChange(cluster: TestCluster) {
  const master = await cluster.settled();
  const survivor = cluster.running.find((node) => node !== master)!;
  const [held, gate] = [join(cluster.folder, 'held'), join(cluster.folder, 'gate')];
  mkdirSync(held);
  writeFiles(cluster.folder, { lines: 'key\tvalue\n'.repeat(TASKS) });
  await cluster.ok(['put', 'lines', 'lines']);
  const program = `[ -e ${gate} ] && sleep 2; touch ${held}/$$; until [ -e ${gate} ]; do sleep 0.1; done; cat`;
  const id = (await cluster.ok(['maple', program, String(TASKS), 'keys', 'lines', '--detach'])).stdout.trim();
  const attempts = async () =>
    (await survivor.call(describeJob, { id })).tasks.flatMap((task) =>
      task.attempts.map((attempt) => ({ ...attempt, task: task.id })),
    );

  await waitFor(() => readdirSync(held).length === TASKS);
  const before = await attempts();
  await waitFor(() => before.every(({ startedMs }) => Date.now() - startedMs > AGE_AT_KILL_MS));
  // The log commits in order, so the starts are safe once a later write is.
  await cluster.ok(['put', 'lines', 'later']);
  const killedMs = Date.now();
  await master.kill();

  await waitFor(async () => (await attempts()).some(({ state }) => state === 'lost'));
  const openedMs = Date.now();
  writeFiles(cluster.folder, { gate: '' });
  await survivor.ok(['wait', id]);
  return { id, master, survivor, before, killedMs, openedMs };
}
