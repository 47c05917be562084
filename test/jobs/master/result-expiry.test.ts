// A master drops a result, or a list of rejects for a client, a week after its job ended, whoever was master meanwhile.

import { expect, onTestFinished, test, vi } from 'vitest';
import { JobManager, type JobMasterContext } from '../../../src/jobs/master/manager.ts';
import type { JobCommand } from '../../../src/jobs/master/state.ts';
import { RESULT_KEPT_MS } from '../../../src/jobs/methods.ts';
import type { LeaderTerm } from '../../../src/raft/leader-term.ts';
import { runSpec } from '../simulation/driven-state.ts';
import { World } from '../simulation/world.ts';

function startMaster(world: World, nowMs: number): void {
  vi.useFakeTimers({ now: nowMs });
  onTestFinished(() => void vi.useRealTimers());
  const node = {
    table: world.table,
    confirmMaster: () => Promise.resolve(),
    commit: (command: JobCommand) => Promise.resolve(world.commit(command)),
    log: { info: () => undefined },
  };
  const term = { number: 2, signal: new AbortController().signal } as LeaderTerm;
  const manager = new JobManager(node as unknown as JobMasterContext, term);
  onTestFinished(() => manager.end());
}

test("a new master counts a result's days from the end of its job", async () => {
  const world = new World(1, 2);
  world.write('in', 100);
  const { job } = world.submit(runSpec('in'));
  world.finish();
  startMaster(world, world.record(job).endedMs! + RESULT_KEPT_MS - 3600_000);
  await vi.advanceTimersByTimeAsync(3590_000);
  expect(world.held()).toHaveLength(1);
  await vi.advanceTimersByTimeAsync(20_000);
  expect(world.held()).toEqual([]);
});

test('a list of rejects that waits for a client expires too, and one beside an output stays', async () => {
  const world = new World(1, 2);
  for (const name of ['.out.rejects.jsonl', '.rejects-job-0007.jsonl']) world.write(name, 100);
  startMaster(world, RESULT_KEPT_MS - 60_000);
  await vi.advanceTimersByTimeAsync(50_000);
  expect(world.names()).toHaveLength(2);
  await vi.advanceTimersByTimeAsync(20_000);
  expect(world.names()).toEqual(['.out.rejects.jsonl']);
});
