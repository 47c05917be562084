// What a master does when its entries are applied and do not become durable, as while a live node is stalled, and
// when they cannot be applied.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { JobManager, type JobMasterContext } from '../../../src/jobs/master/manager.ts';
import type { JobCommand } from '../../../src/jobs/master/state.ts';
import type { LeaderTerm } from '../../../src/raft/leader-term.ts';
import { DrivenState, runSpec } from '../simulation/driven-state.ts';

/** Its one executor is never given a task, since the tests end each job that has input. */
function stalledMaster(throwsFor = (_command: JobCommand) => false) {
  const state = new DrivenState();
  const durability = Promise.withResolvers<void>();
  const members = [{ id: 'n0', address: 'n0', state: 'alive', isLeaving: false }];
  const status = { cursor: '', threads: 1, memoryBytes: 2 ** 30, attempts: [] };
  const node = {
    table: state.table,
    members: () => members,
    rpc: {
      call: (_peer: unknown, _method: unknown, { since, waitMs }: { since?: string; waitMs?: number }) =>
        waitMs !== undefined && since === undefined ? Promise.resolve(status) : new Promise(() => {}),
    },
    confirmMaster: () => Promise.resolve(),
    commit: async (command: JobCommand, _requestId: string, isDurable: boolean) => {
      await nextTurn();
      if (throwsFor(command)) throw new TypeError('a bug');
      const result = state.commit(command);
      manager.follow();
      if (isDurable) await durability.promise;
      return result;
    },
    log: { info: () => undefined, error: () => undefined },
  };
  const term = { number: 1, signal: new AbortController().signal } as LeaderTerm;
  const manager = new JobManager(node as unknown as JobMasterContext, term);
  onTestFinished(() => manager.end());
  const expectStates = (...states: string[]): Promise<void> =>
    vi.waitFor(() =>
      expect([...state.table.jobs.values()].map(({ record }) => record.state)).toEqual(states),
    );
  return { state, manager, expectStates, recover: durability.resolve };
}

test('submissions and cancellations take effect at once, and are answered when they are durable', async () => {
  const { state, manager, expectStates, recover } = stalledMaster();
  state.write('in', 100);
  const calls: Promise<unknown>[] = ['a', 'b'].map((id) => manager.submit(runSpec('in', 'out'), id));
  await expectStates('running', 'queued');
  calls.push(manager.cancel('job-0001'));
  await expectStates('cancelled', 'running');
  await manager.settled('job-0001');
  expect(await Promise.race([...calls, nextTurn('unanswered')])).toBe('unanswered');
  recover();
  expect(await Promise.all(calls)).toEqual([{ job: 'job-0001' }, { job: 'job-0002' }, undefined]);
});

test('the next job starts at once after a success, which is settled only when it is durable', async () => {
  const { state, manager, expectStates, recover } = stalledMaster();
  state.write('empty', 0);
  state.write('in', 100);
  void manager.submit(runSpec('empty'), 'a');
  void manager.submit({ ...runSpec('in'), after: ['job-0001'] }, 'b');
  await expectStates('succeeded', 'running');
  const settled = manager.settled('job-0001');
  expect(await Promise.race([settled, nextTurn('unsettled')])).toBe('unsettled');
  recover();
  await settled;
});

test.each(['jobs.start', 'jobs.plan', 'jobs.end'])(
  'a job whose %s entry always throws fails, and no other does',
  async (type) => {
    const { state, manager, expectStates } = stalledMaster(
      (command) =>
        command.type === type &&
        'job' in command &&
        command.job === 'job-0002' &&
        !('ending' in command && command.ending.state === 'failed'),
    );
    state.write('empty', 0);
    state.write('in', 100);
    void manager.submit(runSpec('in'), 'a');
    void manager.submit(runSpec('empty'), 'b');
    await expectStates('running', 'failed');
    expect(state.record('job-0002').error).toContain('a bug');
  },
);
