// A master drops a result a week after its job ended, whoever was master meanwhile.

import { expect, onTestFinished, test, vi } from 'vitest';
import { RESULT_KEPT_MS } from '../../../src/jobs/index.ts';
import type { MasterHost } from '../../../src/jobs/master/host.ts';
import type { JobCommand } from '../../../src/jobs/master/queue/records.ts';
import { Reign } from '../../../src/jobs/master/reign.ts';
import { runSpec } from '../simulation/driven-state.ts';
import { World } from '../simulation/world.ts';

test("a new master counts a result's days from the end of its job", async () => {
  const world = new World(1, 2);
  world.write('in', 100);
  const { job } = world.submit(runSpec('in'));
  world.finish();
  vi.useFakeTimers({ now: world.record(job).endedMs! + RESULT_KEPT_MS - 3600_000 });
  onTestFinished(() => void vi.useRealTimers());
  const host = {
    queue: world.queue,
    confirmMaster: () => Promise.resolve(),
    commit: (command: JobCommand) => Promise.resolve(world.commit(command)),
    log: { info: () => undefined },
  };
  const reign = new Reign(host as unknown as MasterHost, { epoch: 0, term: 2 });
  await vi.advanceTimersByTimeAsync(3590_000);
  expect(world.held()).toHaveLength(1);
  await vi.advanceTimersByTimeAsync(20_000);
  expect(world.held()).toEqual([]);
  reign.end();
});
