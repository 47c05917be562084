// What keeps a job of many files or many tasks from holding a node's main thread, or filling one Raft entry.

import { expect, onTestFinished, test, vi } from 'vitest';
import { SimulatedMaster, fillNamespace, specOf } from '../../../bench/cluster/simulated-master.ts';
import { ITEMS_PER_STEP, ITEMS_PER_TURN, MIB, atOnce, takeTurn } from '../../../src/base/index.ts';
import { CommitTable, type TaskCommit } from '../../../src/jobs/attempts.ts';
import { JobRun, MAX_JOB_COUNTERS } from '../../../src/jobs/job-run.ts';
import { findSources } from '../../../src/jobs/master/inputs.ts';
import { ITEMS_PER_PART, entriesOf } from '../../../src/jobs/master/large-commands.ts';
import { BlockLocations } from '../../../src/jobs/master/layout.ts';
import type { JobCommand } from '../../../src/jobs/master/state.ts';
import type { JobSpec } from '../../../src/jobs/spec.ts';
import { HOLDS_PER_RELEASE } from '../../../src/sdfs/state/job-data.ts';
import { DrivenState } from '../simulation/driven-state.ts';

const FILE_COUNT = 2 * ITEMS_PER_TURN;

function masterWithFiles(count = FILE_COUNT) {
  const master = new SimulatedMaster();
  onTestFinished(() => master.stop());
  fillNamespace(master, count);
  const entries: JobCommand[] = [];
  master.observer.entry = (entry) => entries.push(entry);
  const { jobs, namespace } = master.state;
  const run = async (spec: JobSpec) => {
    const { job } = await master.manager.submit(spec, `request-${entries.length}`);
    await master.until(() => jobs.isIdle && !jobs.data.hasDropped);
    return jobs.jobs.get(job!)!.record;
  };
  return { master, jobs, namespace, entries, run };
}

test.each(['logs', 'logs/*/host-*'])('%s is listed in short steps, as it was at the first', (source) => {
  const { master, jobs, namespace } = masterWithFiles();
  const append = (name: string): void => {
    const begin = { type: 'sdfs.begin', tag: 't', replicas: 1, force: true, nowMs: 0 } as const;
    const { uploadId } = master.apply({ ...begin, names: [] }) as { uploadId: string };
    const blocks = [{ id: `${uploadId}-0`, sizeBytes: 5, checksum: 0, holderIds: ['n0'] }];
    const quorum = { liveIds: ['n0'], stayingIds: ['n0'] };
    master.apply({
      type: 'sdfs.append',
      uploadId,
      file: { name, digest: '', blocks },
      quorum,
      isLast: true,
      nowMs: 0,
    });
  };
  append('logs/day-9/host-1.csv');
  master.store(['other']);
  const spec = specOf([{ source }, { source: 'other' }]);
  const before = atOnce(findSources(jobs.data, spec, []));
  expect(Math.max(...findSources(jobs.data, spec, []))).toBeLessThan(2 * ITEMS_PER_STEP);

  const listing = findSources(jobs.data, spec, []);
  expect(takeTurn(listing)).toBeUndefined();
  append('logs/day-9/host-1.csv');
  master.store(['logs/day-9/host-new']);
  master.apply({ type: 'sdfs.delete', names: ['other'], ignoreMissing: false });
  master.apply({ type: 'sdfs.rename', from: 'logs', to: 'moved', force: false });
  expect(namespace.files.get('moved/day-9/host-1.csv')?.sizeBytes).toBe(1010);
  expect(JSON.stringify(atOnce(listing))).toBe(JSON.stringify(before));
});

test('a small job is submitted and starts while a large one is listed, and a cancellation ends that listing', async () => {
  const { master, jobs, entries } = masterWithFiles(5 * ITEMS_PER_TURN);
  const large = master.manager.submit(specOf('logs'), 'large');
  await master.manager.submit({ ...specOf('logs/day-0/host-0.csv'), output: { kind: 'result' } }, 'small');
  expect([...jobs.running.keys()]).toEqual(['job-0002']);
  await master.manager.cancel('job-0001');
  await large;
  expect(entries.filter(({ type }) => type === 'jobs.inputs')).toEqual([]);
});

test('a source that is missing after a long one fails the job at its start', async () => {
  const { run } = masterWithFiles();
  expect(await run(specOf([{ source: 'logs' }, { source: 'missing' }]))).toMatchObject({
    error: expect.stringContaining('Nothing in SDFS matches "missing"'),
    exitStatus: 2,
  });
});

test('a job of one file takes five entries', async () => {
  const { entries, run } = masterWithFiles(1);
  await run(specOf('logs'));
  expect(entries.map(({ type }) => type.slice('jobs.'.length)).join(' ')).toBe(
    'queue start plan progress end',
  );
});

test('no entry releases more than a share of the pins, and the next master releases the rest', async () => {
  const { master, jobs, namespace } = masterWithFiles();
  const pinnedCounts: number[] = [];
  master.observer.entry = ({ type }) => {
    if (jobs.isIdle) pinnedCounts.push(namespace.holds.pinnedCount);
    if (type === 'jobs.end') master.stop();
  };
  await master.manager.submit(specOf('logs'), 'request');
  await master.until(() => jobs.isIdle);
  const restoration = master.state.startRestore();
  for (const chunk of master.state.snapshot()) restoration.add(chunk);
  restoration.finish();
  master.elect();
  await master.until(() => !jobs.data.hasDropped);
  expect(pinnedCounts).toEqual([3, 2, 1, 0].map((count) => count * HOLDS_PER_RELEASE));
});

test('a folder of many parts is planned over several turns, and published whole from short entries', async () => {
  const { master, namespace, entries, run } = masterWithFiles(ITEMS_PER_TURN);
  const holdersOf = vi.spyOn(BlockLocations.prototype, 'holdersOf');
  const prepare = vi.spyOn(JobRun.prototype, 'prepare');
  onTestFinished(() => void vi.restoreAllMocks());
  const partCounts = new Set<number>();
  master.observer.entry = (entry) => {
    entries.push(entry);
    partCounts.add(namespace.files.total.fileCount - ITEMS_PER_TURN);
  };
  const splitRule = { count: 2, minBytes: 1, maxBytes: MIB };
  const record = await run(specOf('logs', { splitRule, parts: { skipsEmpty: false } }));
  expect(record.totals).toMatchObject({
    maples: ITEMS_PER_TURN,
    counters: [['lines', 10 * ITEMS_PER_TURN]],
  });
  const [first = 0, last = 0] = [0, -1].map((at) => holdersOf.mock.invocationCallOrder.at(at));
  expect(prepare.mock.invocationCallOrder.some((order) => first < order && order < last)).toBe(true);
  expect([...partCounts]).toEqual([0, ITEMS_PER_TURN + 1]);
  expect(entries.filter(({ type }) => type === 'jobs.piece')).toEqual([]);
  expect(namespace.holds.objectTotal.fileCount).toBe(0);
});

test('files with long names get more tasks, and a number of tasks that is too few for them is refused', async () => {
  const { master, entries, run } = masterWithFiles(0);
  master.store(
    Array.from({ length: FILE_COUNT }, (_, index) => `long/${'x'.repeat(1000)}${index}`),
    1,
  );
  const listBytes: number[] = [];
  master.observer.task = ({ pieces }) => listBytes.push(JSON.stringify(pieces).length);
  expect(await run(specOf('long', { options: { maples: 1 } }))).toMatchObject({
    error: expect.stringMatching(/One maple task would read 16,?000 files.*Ask for more maple tasks/),
    exitStatus: 2,
  });
  expect(listBytes).toEqual([]);
  expect((await run(specOf('long'))).totals?.inputFiles).toBe(FILE_COUNT);
  expect(Math.max(...listBytes)).toBeLessThan(1.1 * MIB);
  expect(entries.filter(({ type }) => type === 'jobs.piece')).toEqual([]);
});

test('a long list in a command arrives whole, also across a snapshot, and no chunk of a snapshot has all of it', () => {
  const state = new DrivenState();
  const sources = Array.from({ length: 3 * ITEMS_PER_PART }, (_, index) => ({ source: `in-${index}` }));
  const entries = [...entriesOf({ type: 'jobs.queue', spec: specOf(sources), nowMs: 0 })].map(
    ({ entry }) => entry,
  );
  expect(entries.map(({ type }) => type)).toEqual(['jobs.part', 'jobs.part', 'jobs.part', 'jobs.rest']);
  state.apply(entries[0]!);
  expect(state.apply(entries[3]!).refusal).toBe('no-master');
  for (const entry of entries) {
    state.apply(entry);
    state.restore();
  }
  expect(state.table.queued.get('job-0001')?.spec).toEqual(specOf(sources));
  for (const chunk of state.table.snapshot())
    expect(chunk.length).toBeLessThan(JSON.stringify(sources).length / 2);
});

test('counters leave out a commit that was replaced or discarded', () => {
  const table = new CommitTable();
  const add = (phase: number, counters: [string, number][]): void =>
    table.add({ phase, index: 0, outcome: { result: {}, counters, checksum: '' } } as TaskCommit);
  add(0, [['first', 1]]);
  add(0, [['first', 1]]);
  add(1, [['juice', 2]]);
  expect(table.counters().join(' ')).toBe('first,1 juice,2');
  add(0, [['second', 3]]);
  expect(table.counters().join(' ')).toBe('juice,2 second,3');
  table.discardFrom(1);
  expect(table.counters().join(' ')).toBe('second,3');
});

test('tasks with many counters are recorded a few at a time, and too many counters fail the job', async () => {
  const { master, entries, run } = masterWithFiles(8);
  const perTask = MAX_JOB_COUNTERS / 5;
  master.countersOf = (task) => Array.from({ length: perTask }, (_, index) => [`${task} ${index}`, 1]);
  const record = await run(specOf('logs', { options: { maples: 8 } }));
  expect(record.error).toMatch(/different counters a job/);
  // A command that goes in pieces is parsed whole, so its size is that of them all.
  const pieceCounts = entries.map((entry) => (entry.type === 'jobs.piece' ? entry.count : 1));
  expect(Math.max(...pieceCounts)).toBe(1);
});
