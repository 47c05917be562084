// The rules of the queue: what is refused and when, what a job leaves behind, and how much is remembered.

import { expect, test } from 'vitest';
import { MIB, atOnce } from '../../../src/base/index.ts';
import type { AttemptRecord } from '../../../src/jobs/attempts.ts';
import { inPieces } from '../../../src/jobs/master/large-commands.ts';
import {
  MAX_QUEUED_JOBS,
  MAX_RUNNING_JOBS,
  entriesToStart,
  entryToEnd,
} from '../../../src/jobs/master/queue.ts';
import { MAX_ATTEMPTS_PER_JOB, MAX_ENDED_JOBS } from '../../../src/jobs/master/state.ts';
import { jobIdOf } from '../../../src/jobs/methods.ts';
import type { JobSpec } from '../../../src/jobs/spec.ts';
import { juiceSpec, mapleSpec, runSpec } from '../simulation/driven-state.ts';
import { World } from '../simulation/world.ts';

function worldWithInput(): World {
  const world = new World(1, 2);
  world.write('in', MIB);
  return world;
}

test('a job is named by its id or its number', () => {
  expect(['7', 'job-7', 'JOB-0007', '12345', 'x'].map(jobIdOf)).toEqual([
    'job-0007',
    'job-0007',
    'job-0007',
    'job-12345',
    'x',
  ]);
});

test('what is certain to fail is refused, and leaves no job', () => {
  const world = worldWithInput();
  const refusals = [
    runSpec('in', 'in'),
    runSpec('missing'),
    juiceSpec('keys', 'out'),
    mapleSpec('in', 'in/keys'),
  ];
  expect(refusals.map((spec) => world.submit(spec).refusal)).toEqual([
    'name-taken',
    'not-found',
    'not-found',
    'name-taken',
  ]);
  expect(world.table.jobs.size).toBe(0);
});

test('a job may wait for the input that an earlier one makes, and for the name that it frees', () => {
  const world = worldWithInput();
  world.submit(mapleSpec('in', 'keys'));
  world.finish();
  const specs = [juiceSpec('keys', 'out'), mapleSpec('out', 'keys'), juiceSpec('keys', 'again')];
  const ids = specs.map((spec) => world.submit(spec).job);
  expect(ids.map((id) => world.record(id).state)).toEqual(['running', 'queued', 'queued']);
  world.finish();
  expect(world.names()).toEqual(['again', 'in', 'out']);
});

test('an output that appears while a job waits, or runs, fails it and stays', () => {
  const world = worldWithInput();
  const ids = [runSpec('in', 'out'), runSpec('in', 'out')].map((spec) => world.submit(spec).job);
  world.write('out', 7);
  world.finish();
  for (const id of ids) expect(world.record(id).error).toContain('already exists');
  expect(world.record(ids[1]).startedMs).toBeUndefined();
  expect(world.namespace.files.get('out')?.sizeBytes).toBe(7);
  expect(world.held()).toEqual([]);
});

test('a job reads its input as it was at its start', () => {
  const world = worldWithInput();
  const { job } = world.submit(runSpec('in', 'out'));
  world.apply({ type: 'sdfs.delete', names: ['in'], ignoreMissing: false });
  expect(world.namespace.retired.size).toBe(0);
  world.finish();
  expect(world.record(job).totals?.localInputBytes).toBe(MIB);
});

test('a juice fails with its maple, though older keys are there, unless a later maple replaces them', () => {
  const world = worldWithInput();
  world.submit(mapleSpec('in', 'keys'));
  world.finish();
  const replace = mapleSpec('in', 'keys', {}, { force: true });
  const ids = [replace, juiceSpec('keys', 'a'), replace, juiceSpec('keys', 'b')].map(
    (spec) => world.submit(spec).job,
  );
  world.cancel(ids[0]);
  world.finish();
  expect(ids.map((id) => world.record(id).state)).toEqual(['cancelled', 'failed', 'succeeded', 'succeeded']);
  expect(world.record(ids[1]).error).toContain(`Its maple, ${ids[0]}, was cancelled`);
});

test('keys are added to only with --append, and only in their own format', () => {
  const world = worldWithInput();
  for (const append of [false, true]) {
    world.submit(mapleSpec('in', 'keys', { maples: 2 }, { append }));
    world.finish();
  }
  expect(world.madeFrom('keys').map(({ task }) => task)).toEqual([
    'maple-1',
    'maple-2',
    'maple-1',
    'maple-2',
  ]);
  expect(world.submit(mapleSpec('in', 'keys')).message).toContain('--append');
  expect(world.submit(mapleSpec('in', 'keys', { separator: ',' }, { append: true })).message).toContain(
    '--separator',
  );
});

test('a juice that is cancelled halfway leaves its input, and no output or scratch', () => {
  const world = worldWithInput();
  world.submit(mapleSpec('in', 'keys', { maples: 2 }));
  world.finish();
  const { job } = world.submit(juiceSpec('keys', 'out', { juices: 8 }));
  world.runUntil(() => world.held().length > 2);
  world.cancel(job);
  expect([world.names(), world.held()]).toEqual([['in', 'keys'], []]);
});

test('a result that has no name is held until it is released', () => {
  const world = worldWithInput();
  const { uploadId, fileId } = world.write('', 50);
  const spec = {
    ...runSpec('', undefined, { juices: 3 }),
    inputs: { kind: 'files', sources: [{ name: 'a.txt', fileId }] },
    uploadIds: [uploadId],
  };
  const { job } = world.submit(spec as JobSpec);
  world.finish();
  expect(world.record(job).result).toEqual([{ fileId: world.held()[0], sizeBytes: 300 }]);
  expect(world.held()).toHaveLength(1);
  world.commit({ type: 'jobs.release-result', job: job! });
  expect(world.held()).toEqual([]);
});

test('a result outlasts the history, even an empty one', () => {
  const world = worldWithInput();
  const spec = { ...runSpec(''), inputs: { kind: 'files', sources: [] } } as JobSpec;
  const { job } = world.submit(spec);
  world.finish();
  for (let count = 0; count <= MAX_ENDED_JOBS; count++) world.cancel(world.submit(runSpec('in')).job);
  world.restore();
  expect(world.record(job).result).toEqual([]);
});

test('a command of several megabytes arrives whole, also across a snapshot, or not at all', () => {
  const world = worldWithInput();
  const env = { TEXT: '"\\€🍕'.repeat(MIB / 2) };
  const pieces = inPieces({ type: 'jobs.queue', spec: runSpec('in', 'out', { env }), nowMs: 0 });
  for (const piece of pieces.slice(0, 3)) world.apply(piece);
  expect(world.table.jobs.size).toBe(0);
  for (const [index, piece] of pieces.entries()) {
    if (index === 2) world.restore();
    world.apply(piece);
  }
  expect(world.table.queued.get('job-0001')?.spec).toEqual(runSpec('in', 'out', { env }));
});

test('the queue and the history are bounded', () => {
  const world = worldWithInput();
  const ids = Array.from(
    { length: MAX_QUEUED_JOBS + MAX_RUNNING_JOBS },
    () => world.submit(runSpec('in')).job,
  );
  expect(world.submit(runSpec('in')).refusal).toBe('queue-full');
  for (const id of ids) world.cancel(id);
  expect([...world.table.jobs.keys()]).toEqual(ids.slice(-MAX_ENDED_JOBS));
  expect([ids[0]!, 'job-9999'].map((id) => world.table.isOver(id))).toEqual([true, false]);
});

test('of a long job, the history keeps the tasks that had trouble', () => {
  const world = worldWithInput();
  const { job } = world.submit(runSpec('in'));
  const attempts = Array.from({ length: MAX_ATTEMPTS_PER_JOB + 5 }, (_, index): AttemptRecord => {
    const state = index > MAX_ATTEMPTS_PER_JOB ? 'failed' : 'succeeded';
    return {
      id: `${index}`,
      task: `maple-${index}`,
      phase: 'maple',
      number: 1,
      nodeId: 'n0',
      node: 'n0',
      state,
      startedMs: 0,
    };
  });
  world.cancel(job, attempts);
  const entry = world.table.jobs.get(job!)!;
  expect([entry.attempts.length, entry.omittedTasks]).toEqual([MAX_ATTEMPTS_PER_JOB, 5]);
  expect(entry.attempts.filter(({ state }) => state === 'failed')).toHaveLength(4);
});

test('the end of one job does not start the next, which is for the master to propose', () => {
  const world = worldWithInput();
  const ids = [runSpec('in', 'out'), runSpec('in', 'out')].map((spec) => world.submit(spec).job);
  world.commit(entryToEnd(world.table, ids[0]!, { state: 'cancelled' }, [], 1));
  expect(ids.map((id) => world.record(id).state)).toEqual(['cancelled', 'queued']);
});

test('a submission that is repeated makes one job, also across a snapshot', () => {
  const world = worldWithInput();
  const command = { type: 'jobs.queue', spec: runSpec('in'), requestId: 'once', nowMs: 0 } as const;
  const { job } = world.commit(command);
  world.restore();
  expect([world.commit(command).job, world.table.jobs.size]).toEqual([job, 1]);
});

test('an input that is deleted between its listing and the start of the job is still read', () => {
  const world = worldWithInput();
  const { job } = world.commit({ type: 'jobs.queue', spec: runSpec('in', 'out'), nowMs: 0 });
  const [start] = atOnce(entriesToStart(world.table, world.table.queued.get(job!)!, 0));
  world.apply({ type: 'sdfs.delete', names: ['in'], ignoreMissing: false });
  const fileIds = [...world.namespace.retired.keys()];
  expect(fileIds).toHaveLength(1);
  expect(world.commit(start)).toEqual({});
  world.apply({ type: 'sdfs.reclaim', fileIds });
  world.restore();
  world.finish();
  expect(world.record(job).totals?.localInputBytes).toBe(MIB);
  expect([...world.namespace.retired.keys()]).toEqual(fileIds);
});

test('many inputs are pinned in several entries, and a new master lists them afresh', () => {
  const world = new World(1, 2);
  for (let file = 0; file < 4100; file++) world.write(`in/${file}`, 1);
  const { job } = world.commit({ type: 'jobs.queue', spec: runSpec('in', 'out'), nowMs: 0 });
  const entries = atOnce(entriesToStart(world.table, world.table.queued.get(job!)!, 0));
  expect(entries.map(({ type }) => type)).toEqual(['jobs.inputs', 'jobs.inputs', 'jobs.start']);
  for (const entry of entries.slice(0, 2)) world.commit(entry);
  world.apply({ type: 'sdfs.delete', names: ['in/0'], ignoreMissing: false });
  world.failOver(0);
  world.finish();
  expect(world.record(job).totals).toMatchObject({ inputFiles: 4099, inputBytes: 4099 });
  expect(world.held()).toEqual([]);
});
