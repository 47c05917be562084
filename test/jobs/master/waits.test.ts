// Which jobs wait for which, and which fail with another.

import { expect, test, vi } from 'vitest';
import { MAX_RUNNING_JOBS, waitingOf } from '../../../src/jobs/master/queue.ts';
import type { JobSpec } from '../../../src/jobs/spec.ts';
import { DrivenState, juiceSpec, mapleSpec, runSpec } from '../simulation/driven-state.ts';

function stateWithInput(): DrivenState {
  const state = new DrivenState();
  state.write('in', 100);
  return state;
}

/** It skips the checks of a submission, so that the names need not exist. */
function queue(state: DrivenState, ...specs: JobSpec[]): string[] {
  return specs.map((spec) => state.commit({ type: 'jobs.queue', spec, nowMs: 0 }).job!);
}

function folderSpec(name: string): JobSpec {
  return { ...runSpec('in', name), stages: [{ options: {}, parts: { skipsEmpty: false } }] };
}

function keepingJuice(prefix: string, output: string): JobSpec {
  return { ...juiceSpec(prefix, output), inputs: { kind: 'prefix', name: prefix, deleteInput: false } };
}

const shipping = (source: string): JobSpec => ({ ...runSpec('in'), shipped: [{ source }] });

test.each<[string, JobSpec, JobSpec, 'runs' | 'waits' | 'needs it']>([
  ['read one input', runSpec('in', 'a'), runSpec('in', 'b'), 'runs'],
  ['read its file', runSpec('in', 'd/a'), runSpec('/d//a'), 'needs it'],
  ['read the folder of its file', runSpec('in', 'd/e/a'), runSpec('d/'), 'needs it'],
  [
    'leave its file out of a folder, as its own output',
    runSpec('in', 'd/a'),
    {
      ...runSpec('', 'd/a'),
      inputs: {
        kind: 'files',
        sources: [{ source: 'd' }],
        rule: { exclude: [], isOnlyInput: true, output: 'd/a' },
      },
    },
    'waits',
  ],
  ['read the root', runSpec('in', 'a'), runSpec('/'), 'needs it'],
  ['read a folder whose name begins alike', runSpec('in', 'logs2/a'), runSpec('logs'), 'runs'],
  ['give maple the beginning of its name', runSpec('in', 'logs2/a'), mapleSpec('logs', 'k'), 'needs it'],
  ['match its file with a glob', runSpec('in', 'd/a.tsv'), runSpec('{c,d}/*.tsv'), 'needs it'],
  ['miss its file with a glob', runSpec('in', 'd/a.tsv'), runSpec('d/*.log'), 'runs'],
  ['read a part of its folder', folderSpec('d'), runSpec('d/part-00000'), 'needs it'],
  ['match parts of its folder with a glob', folderSpec('d'), runSpec('*/part-*'), 'needs it'],
  ['ship its file', runSpec('in', 'lib/a'), shipping('lib'), 'needs it'],
  ['ship one of its keys', mapleSpec('in', 'k'), shipping('k_the'), 'needs it'],
  ['read its keys', mapleSpec('in', 'k'), juiceSpec('k', 'b'), 'needs it'],
  ['read the folder of its keys', mapleSpec('in', 'd/k'), runSpec('d'), 'waits'],
  ['replace its input', runSpec('d', 'a'), runSpec('in', 'd/b'), 'waits'],
  ['replace its shipped file', shipping('a'), runSpec('in', 'a'), 'waits'],
  ['write its output', runSpec('in', 'a'), runSpec('in', 'a'), 'waits'],
  ['write under its output', runSpec('in', 'a'), runSpec('in', 'a/b'), 'waits'],
  ['append to its keys', mapleSpec('in', 'k'), mapleSpec('in', 'k', {}, { append: true }), 'waits'],
  ['read the same keys', keepingJuice('k', 'a'), keepingJuice('k', 'b'), 'runs'],
  ['delete the keys that it reads', keepingJuice('k', 'a'), juiceSpec('k', 'b'), 'waits'],
  ['read the keys that it deletes', juiceSpec('k', 'a'), keepingJuice('k', 'b'), 'waits'],
  ['name it with --after', runSpec('in'), { ...runSpec('in'), after: ['job-0001'] }, 'needs it'],
  ['read a name that cannot be', runSpec('in', 'a'), runSpec('../a'), 'runs'],
])('a job that would %s', (_name, earlier, later, expected) => {
  const state = stateWithInput();
  const [first, second] = queue(state, earlier, later);
  const { waitsFor } = waitingOf(state.table, state.table.queued.get(second)!);
  expect(waitsFor!.map(({ job }) => job)).toEqual(expected === 'runs' ? [] : [first]);
  state.cancel(first);
  expect(state.record(second).error?.includes(first) ?? false).toBe(expected === 'needs it');
});

test('a failure goes down a chain, and each job names the one that it needed', () => {
  const state = stateWithInput();
  const specs = [
    runSpec('in', 'a'),
    runSpec('a', 'b'),
    { ...runSpec('in'), after: ['job-0002'] },
    runSpec('in'),
  ];
  const ids = specs.map((spec) => state.submit(spec).job);
  state.cancel(ids[0]);
  expect(ids.map((id) => state.record(id).error ?? state.record(id).state)).toEqual([
    'cancelled',
    'It reads "a" from job-0001, which was cancelled. Run both again.',
    'It was to run after job-0002, which failed. Run both again.',
    'running',
  ]);
});

test('the waits of a chain are told with few look-ups for each job, as jobs end in any order', () => {
  const state = stateWithInput();
  const { table } = state;
  const ids = queue(state, ...Array.from({ length: 200 }, () => runSpec('in', 'a')));
  const overview = () => [...table.queued.values()].map((job) => waitingOf(table, job));
  overview();
  for (const id of [ids[0], ids[100], ids[197]]) state.cancel(id);
  const isOver = vi.spyOn(table, 'isOver');
  expect(overview().at(-1)).toEqual({
    waitsFor: [...ids.slice(188, 197), ids[198]].map((job) => ({ job, name: 'a' })),
    jobsAhead: 196,
  });
  expect(isOver.mock.calls.length).toBeLessThan(15 * ids.length);
});

test('waits outlast a snapshot, and those that have ended by then hold nothing up', () => {
  const state = stateWithInput();
  const ids = [1, 2, 3].map(() => state.submit(runSpec('in', 'a')).job!);
  state.cancel(ids[0]);
  state.restore();
  const last = state.table.queued.get(ids[2])!;
  expect(last.waits!.map(({ job }) => job)).toEqual(ids.slice(0, 2));
  expect(waitingOf(state.table, last)).toEqual({ jobsAhead: 1, waitsFor: [{ job: ids[1], name: 'a' }] });
  state.cancel(ids[1]);
  expect(state.record(ids[2]).state).toBe('running');
});

test('a missing input is refused at once, unless an earlier job may make it', () => {
  const state = stateWithInput();
  state.submit(runSpec('in', 'a'));
  expect(['a', 'typo'].map((name) => state.submit(runSpec(name)).refusal)).toEqual([undefined, 'not-found']);
});

test('--after is refused if its job is unknown or has not succeeded', () => {
  const state = stateWithInput();
  state.cancel(state.submit(runSpec('in')).job);
  const messages = ['job-0001', 'job-0002'].map(
    (id) => state.submit({ ...runSpec('in'), after: [id] }).message,
  );
  expect(messages).toEqual([
    expect.stringContaining('was cancelled'),
    expect.stringContaining('no such job'),
  ]);
});

test('only so many jobs run, but those of a lower priority hold up none of a higher one', () => {
  const state = stateWithInput();
  const submit = (priority: 'low' | 'normal' | 'high') =>
    state.submit(runSpec('in', undefined, { priority })).job;
  const [first] = Array.from({ length: MAX_RUNNING_JOBS }, () => submit('normal'));
  const ids = [submit('low'), submit('normal'), submit('high')];
  expect(ids.map((id) => state.record(id).state)).toEqual(['queued', 'queued', 'running']);
  state.cancel(ids[2]);
  state.cancel(first);
  expect(ids.map((id) => state.record(id).state)).toEqual(['queued', 'running', 'cancelled']);
});
