import { expect, test } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { explainIdleSlots, type JobTerms, type SlotUse } from '../../src/jobs/idle-slots.ts';
import { planRun, type Phase } from '../../src/jobs/plan.ts';
import type { StageSpec } from '../../src/jobs/stages.ts';
import type { InputFile } from '../../src/workers/task.ts';

const SLOTS = 8;
const CAT = { kind: 'command', command: 'cat' } as const;
const GZIP = { compression: 'gzip', isSplittable: false } as const;
const RULE = { count: 2, minBytes: 1, maxBytes: 128 * MIB };

function file(name: string, sizeBytes: number, format: Partial<InputFile> = {}): InputFile {
  return { name, path: name, sizeBytes, textStart: 0, isSplittable: true, ...format };
}

function stageOf(changes: Partial<StageSpec> = {}): StageSpec {
  return { maple: CAT, juice: CAT, options: {}, ...changes };
}

/** By default only the first task is still running, and all other slots are idle. */
function advice(phase: Phase, terms: JobTerms, changes: Partial<SlotUse> = {}) {
  const { running = phase.tasks.slice(0, 1), slotsPerTask = 1 } = changes;
  return explainIdleSlots(terms, {
    phase,
    previous: undefined,
    totalBytes: phase.tasks.reduce((total, { sizeBytes }) => total + sizeBytes, 0),
    running,
    hasBacklog: false,
    slotsPerTask,
    slots: { idle: SLOTS - running.length * slotsPerTask, total: SLOTS },
    tooSmall: { idle: 0, total: 0 },
    ...changes,
  });
}

function mapleAdvice(
  inputs: InputFile[],
  stage: Partial<StageSpec> = {},
  { command = 'run', ...changes }: Partial<SlotUse & Pick<JobTerms, 'command'>> = {},
) {
  const stages = [stageOf(stage)];
  const plan = planRun({ stages, inputs, shippedFolder: '', slots: SLOTS, memoryBytes: 64 * MIB });
  return advice(plan.next().value as Phase, { command, stages }, changes);
}

function juiceAdvice(sizes: number[], stages: StageSpec[], command: JobTerms['command'] = 'run', ranges = 0) {
  const phase = { kind: 'juice', stage: 0, tasks: sizes.map((sizeBytes) => ({ sizeBytes })) } as Phase;
  const previous = ranges ? ({ tasks: [{ task: { kind: 'ranges', count: ranges } }] } as Phase) : undefined;
  return advice(phase, { command, stages }, { previous });
}

const LIST = [file('urls', 5000)];
const LARGE = [file('log', 100 * MIB)];

test('too few maple tasks are answered with the option that the command has', () => {
  expect(mapleAdvice(LIST)).toBe(
    '7 of 8 slots are idle, because there is only 1 maple task. Pass --maples 8.',
  );
  expect(mapleAdvice(LARGE, { options: { maples: 2 } }, { command: 'maple' })).toContain('8 as NUM_MAPLES');
  expect(mapleAdvice(LARGE, { splitRule: RULE })).toContain('-D mapreduce.job.maps=8');
  expect(mapleAdvice(LIST, {}, { slotsPerTask: 2 })).toContain('--maples 4');
  expect(mapleAdvice(LIST, { options: { maxTasks: 3 } })).toContain('--maples 3');
});

test('a file that cannot be cut is named, and more tasks are advised only for many such files', () => {
  const small = Array.from({ length: 20 }, (_, index) => file(`${index}.gz`, 2000, GZIP));
  expect(mapleAdvice([file('big.gz', 100 * MIB, GZIP), ...small])).toContain('"big.gz" is compressed');
  expect(mapleAdvice([file('unread.gz', 5000, { isSplittable: false })])).toContain('is compressed');
  expect(mapleAdvice([file('u', MIB, { encoding: 'utf-16le', isSplittable: false })])).toContain('to UTF-8');
  expect(mapleAdvice(LARGE, { options: { split: false } })).toContain('--no-split gives all of "log"');
  expect(mapleAdvice(small)).toContain('Pass --maples 8');
});

test('tasks that wait beside idle slots are put down to --max-tasks or --cpus', () => {
  expect(mapleAdvice(LARGE, { options: { maxTasks: 1 } }, { hasBacklog: true })).toContain(
    'Raise --max-tasks',
  );
  const use = { hasBacklog: true, slotsPerTask: 8, tooSmall: { idle: 12, total: 12 } };
  expect(mapleAdvice(LARGE, {}, use)).toMatch(/^12 of 20 slots are idle.* Lower --cpus\.$/);
});

test('too few juice tasks are answered with the option that changes only that stage', () => {
  const one = stageOf({ options: { juices: 1 } });
  expect(juiceAdvice([MIB], [stageOf()])).toMatch(
    /only 1 juice task\. Pass --juices 8, if there are many keys\.$/,
  );
  expect(juiceAdvice([MIB], [one], 'juice')).toContain(
    'NUM_JUICES, if there are many keys and the juice treats each on its own',
  );
  expect(juiceAdvice([MIB], [{ ...one, parts: { skipsEmpty: false } }])).toContain('-numReduceTasks 8');
  expect(juiceAdvice([MIB], [stageOf(), one])).toContain('Set juices: 8 in the options of stage 1');
});

test.each([
  ['the last task of a large phase', () => mapleAdvice(LARGE)],
  ['a tiny input', () => mapleAdvice([file('line', 28)])],
  ['slots that other jobs hold', () => mapleAdvice(LIST, {}, { slots: { idle: 3, total: SLOTS } })],
  ['a job that waits for its turn', () => mapleAdvice(LARGE, {}, { hasBacklog: true })],
  ['one task under --max-tasks 1', () => mapleAdvice(LIST, { options: { maxTasks: 1 } })],
  ['fewer ranges of keys than were asked for', () => juiceAdvice([100 * MIB], [stageOf()], 'run', 8)],
  [
    'a key that outweighs the rest',
    () => juiceAdvice([100 * MIB, MIB], [stageOf({ options: { juices: 2 } })]),
  ],
  [
    "a module's stage of one juice",
    () => juiceAdvice([MIB], [stageOf({ options: { juices: 1 } }), stageOf()]),
  ],
])('nothing is advised for %s', (_, explain) => {
  expect(explain()).toBeUndefined();
});

test('a job that reuses maples is not told to cut its input elsewhere, which would lose them', () => {
  const [inputs, stage] = [[file('a', 100 * MIB)], { options: { maples: 1 } }];
  expect(mapleAdvice(inputs, stage)).toContain('Pass --maples 8');
  expect(mapleAdvice(inputs, stage, { hasReusedWork: true })).toBeUndefined();
});
