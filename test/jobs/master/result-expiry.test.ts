// A master drops a result a week after its job ended, whoever was master meanwhile.

import { expect, onTestFinished, test, vi } from 'vitest';
import { JobManager, type JobMasterContext } from '../../../src/jobs/master/manager.ts';
import type { JobCommand } from '../../../src/jobs/master/state.ts';
import { RESULT_KEPT_MS } from '../../../src/jobs/methods.ts';
import type { LeaderTerm } from '../../../src/raft/leader-term.ts';
import { runSpec } from '../simulation/driven-state.ts';
import { World } from '../simulation/world.ts';

test("a new master counts a result's days from the end of its job", async () => {
  const world = new World(1, 2);
  world.write('in', 100);
  const { job } = world.submit(runSpec('in'));
  world.finish();
  vi.useFakeTimers({ now: world.record(job).endedMs! + RESULT_KEPT_MS - 3600_000 });
  onTestFinished(() => void vi.useRealTimers());
  const node = {
    table: world.table,
    confirmMaster: () => Promise.resolve(),
    commit: (command: JobCommand) => Promise.resolve(world.commit(command)),
    log: { info: () => undefined },
  };
  const term = { number: 2, signal: new AbortController().signal } as LeaderTerm;
  const manager = new JobManager(node as unknown as JobMasterContext, term);
  await vi.advanceTimersByTimeAsync(3590_000);
  expect(world.held()).toHaveLength(1);
  await vi.advanceTimersByTimeAsync(20_000);
  expect(world.held()).toEqual([]);
  manager.end();
});
