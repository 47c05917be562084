// What a job's records say after its master has died in the middle of it.

import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { runThroughMasterChange } from './master-change.ts';

/** Each node has a steady clock of its own, which may be a little off the time of day. */
const CLOCK_ERROR_MS = 100;

test('adopted attempts keep their times, those of the dead master are lost, and no task gets a backup', async () => {
  const cluster = await startCluster(4, { env: { MAPLEJUICE_THREADS: '2' } });
  const { id, master, survivor, before, killedMs, openedMs } = await runThroughMasterChange(cluster);
  const between = (fromMs, toMs) => expect.toSatisfy((ms) => ms > fromMs - CLOCK_ERROR_MS && ms < toMs);
  const expected = before.map(({ task, node, startedMs }) => {
    const adopted = {
      number: 1,
      node,
      state: 'succeeded',
      startedMs: between(startedMs, killedMs),
      adoptedMs: between(killedMs, Infinity),
      endedMs: between(openedMs, Infinity),
    };
    const lost = {
      number: 1,
      node,
      state: 'lost',
      startedMs,
      endedMs: between(killedMs, openedMs + CLOCK_ERROR_MS),
      error: "The master changed, and the attempt's node did not answer.",
    };
    return {
      id: task,
      attempts: node === master.address ? [lost, { number: 2, state: 'succeeded' }] : [adopted],
    };
  });
  expect(before.filter(({ node }) => node === master.address)).toHaveLength(2);
  expect(await survivor.json(['job', id])).toMatchObject({ state: 'succeeded', tasks: expected });
  for (const node of cluster.running) expect(node.log()).not.toContain('straggler');
});
