// A recovery may drop jobs from the Raft log and give their ids to new ones, so an executor keeps nothing through one.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { startExecutor, type ExecutorOptions } from '../../../src/jobs/executor/executor.ts';
import { startAttempt, watchExecutor } from '../../../src/jobs/executor/methods.ts';
import { termNumberOf } from '../../../src/raft/leader-term.ts';

vi.mock('../../../src/workers/pool.ts');

const JOB = 'job-0004';
const FAILED = { state: 'failed', failure: { remedy: 'retry', message: 'It failed.' } };

/** The executor has had one attempt of a job that never ends. */
async function executorWithJob() {
  const handlers = new Map();
  const node = {
    epoch: 1,
    onChange: () => {},
    endedJobs: [] as string[],
    deletion: Promise.withResolvers<void>(),
  };
  const taskIo = {
    async call(name: string, [job]: string[]) {
      if (name === 'openKeptRuns') return [];
      if (name !== 'endJob') return name === 'resumeRuns' ? undefined : FAILED;
      node.endedJobs.push(job);
      return node.deletion.promise;
    },
  };
  startExecutor({
    threads: 1,
    taskIo,
    router: { handle: (method, handler) => handlers.set(method, handler) },
    log: { info: () => {} },
    isOver: () => false,
    marks: () => ({ endedJobs: 0, drops: 0, epoch: node.epoch }),
    epoch: () => node.epoch,
    onChange: (listener) => (node.onChange = listener),
  } as unknown as ExecutorOptions);
  const call = async (method, epoch: number, request: object) =>
    handlers.get(method)({ term: termNumberOf({ epoch, term: 1 }), ...request }, {});
  const watch = (epoch: number) => call(watchExecutor, epoch, { waitMs: 0 });
  await call(startAttempt, 1, { assignment: { attempt: { id: `${JOB}.1.1`, job: JOB, task: 'maple-1' } } });
  return { node, watch };
}

test("a later epoch's master is answered only once the earlier jobs' scratch is deleted", async () => {
  const { node, watch } = await executorWithJob();
  const before = await watch(1);
  expect(before.attempts).toHaveLength(1);
  const onAnswer = vi.fn((status) => status);
  const answer = watch(2).then(onAnswer);
  await vi.waitFor(() => expect(node.endedJobs).toEqual([JOB]));
  await nextTurn();
  expect(onAnswer).not.toHaveBeenCalled();
  node.deletion.resolve();
  expect((await answer).attempts).toEqual([]);
  expect((await answer).instanceId).not.toBe(before.instanceId);
});

test("a node whose log enters a later epoch deletes the scratch, and refuses the earlier epoch's master", async () => {
  const { node, watch } = await executorWithJob();
  node.epoch = 2;
  node.onChange();
  await vi.waitFor(() => expect(node.endedJobs).toEqual([JOB]));
  await expect(watch(1)).rejects.toMatchObject({ code: 'deposed' });
});
