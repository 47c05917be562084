// What `findReuse` gives a job always fits that job's plan. synthetic-jobs.ts checks that at every task.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import type { StageSpec } from '../../../src/jobs/stages.ts';
import type { InputFile, Program } from '../../../src/workers/task.ts';
import { SyntheticStore, type SyntheticJob } from './synthetic-jobs.ts';

const EXECUTABLE: Program = { kind: 'executable', name: 'maple' };
const MODULE: Program = { kind: 'module', source: { kind: 'file', name: 'm.js' }, stage: 0, role: 'maple' };
const SUM: Program = { kind: 'fold', fold: 'sum' };
const MAX: Program = { kind: 'fold', fold: 'max' };
const JUICES: Program[] = [
  { kind: 'command', command: 'cat' },
  { kind: 'command', command: 'uniq' },
  SUM,
  MAX,
];

const optional = <Value>(value: fc.Arbitrary<Value>) => fc.option(value, { nil: undefined, freq: 2 });
const stageShape = fc.record({
  juices: optional(fc.integer({ min: 0, max: 4 })),
  partitioner: fc.constantFrom('range' as const, 'hash' as const),
});
const fileShape = fc.record({
  sizeBytes: fc.constantFrom(1, 5000, 3 * MIB, 40 * MIB, 300 * MIB),
  extension: fc.constantFrom('txt', 'csv', 'csv', 'gz'),
});
const jobShape = fc.record({
  isCluster: fc.boolean(),
  maple: fc.constantFrom(EXECUTABLE, MODULE),
  maples: fc.option(fc.integer({ min: 1, max: 9 }), { nil: undefined, freq: 2 }),
  stages: fc.array(stageShape, { minLength: 1, maxLength: 3 }),
  files: fc.array(fileShape, { minLength: 1, maxLength: 8 }),
});
type JobShape = typeof jobShape extends fc.Arbitrary<infer Shape> ? Shape : never;

const failure = fc.record({ phase: fc.nat(8), doneBits: fc.nat(255) });
const step = fc.record({
  edit: fc.constantFrom(
    'none',
    'none',
    'none',
    'add',
    'change',
    'remove',
    'move',
    'repeat',
    'juice',
    'combine',
  ),
  at: fc.nat(20),
  file: fileShape,
  slots: fc.integer({ min: 1, max: 6 }),
  incremental: fc.boolean(),
  resumes: fc.constantFrom(true, true, true, false),
  failure: fc.option(failure, { nil: undefined }),
  lost: fc.oneof(fc.constant([]), fc.array(fc.nat(12), { maxLength: 3 })),
  /** A cluster does not read the first bytes of the files that it would not cut. */
  isProbed: fc.constantFrom(true, true, false),
});
type Step = typeof step extends fc.Arbitrary<infer Shape> ? Shape : never;

/** A user's files and programs, as they change. */
class Project {
  readonly store: SyntheticStore;
  files: InputFile[];
  readonly #shape: JobShape;
  readonly #programs: Pick<StageSpec, 'juice' | 'combine'>[];
  #version = 0;

  constructor(shape: JobShape) {
    this.#shape = shape;
    this.store = new SyntheticStore(shape.isCluster);
    this.files = shape.files.map((file) => this.#newFile(file));
    this.#programs = shape.stages.map((_stage, index) => ({
      juice: JUICES[(shape.files.length + index) % 4],
    }));
  }

  edit({ edit, at, file }: Step) {
    const { files } = this;
    const index = at % files.length;
    const { name } = files[index];
    const version = String(++this.#version);
    const stage = at % this.#programs.length;
    if (edit === 'add') files.splice(index, 0, this.#newFile(file));
    if (edit === 'change')
      this.files = files.map((each) => (each.name === name ? { ...each, version } : each));
    if (edit === 'remove' && files.length > 1) files.splice(index, 1);
    if (edit === 'move') files.push(...files.splice(index, 1));
    if (edit === 'repeat') files.push({ ...files[index] });
    if (edit === 'juice') this.#programs[stage].juice = JUICES[at % 4];
    // A job with another first combiner is another job.
    if (edit === 'combine' && stage > 0)
      this.#programs[stage].combine = [SUM, MAX, undefined][this.#version % 3];
  }

  job({ slots, incremental, resumes, failure, isProbed }: Step): SyntheticJob {
    const { maple, maples, isCluster } = this.#shape;
    return {
      stages: this.#shape.stages.map((options, index) => ({
        maple,
        ...(options.juices !== 0 && this.#programs[index]),
        options: { ...options, incremental, ...(index === 0 && { maples }) },
      })),
      files: this.files.map((file) =>
        isCluster && !isProbed && maples === undefined ? { ...file, isSplittable: false } : file,
      ),
      slots,
      resumes,
      failure: failure && {
        phase: failure.phase,
        isDone: (index) => ((failure.doneBits >> (index % 8)) & 1) > 0,
      },
    };
  }

  #newFile({ sizeBytes, extension }: JobShape['files'][number]): InputFile {
    const name = `${++this.#version}.${extension}`;
    const format = extension === 'gz' ? { compression: 'gzip' as const } : {};
    return {
      name,
      path: name,
      version: '0',
      sizeBytes,
      textStart: 0,
      isSplittable: extension !== 'gz',
      ...format,
    };
  }
}

test('reused work fits the plan, whatever has changed, failed or been lost', async () => {
  const reusedKinds = new Set<string>();
  await fc.assert(
    fc.asyncProperty(jobShape, fc.array(step, { minLength: 3, maxLength: 8 }), async (shape, steps) => {
      const project = new Project(shape);
      for (const each of steps) {
        project.edit(each);
        const newestFirst = [...project.store.outputs].reverse();
        for (const index of each.lost) project.store.outputs.delete(newestFirst[index]);
        const { reusedTasks } = await project.store.run(project.job(each));
        for (const id of reusedTasks) reusedKinds.add(id.replace(/-\d+$/, ''));
      }
    }),
    { seed: 1, numRuns: 1500 },
  );
  const kinds = [
    'scan',
    'maple',
    'partition',
    'ranges',
    'juice',
    'merge',
    'copy',
    'stage3-maple',
    'stage3-juice',
  ];
  expect([...reusedKinds]).toEqual(expect.arrayContaining(kinds));
});

test('a resumed job runs no finished task again, on any number of slots', async () => {
  await fc.assert(
    fc.asyncProperty(jobShape, step, failure, step, async (shape, first, failure, { slots, isProbed }) => {
      const project = new Project(shape);
      const failed = await project.store.run(project.job({ ...first, failure }));
      if (failed.hasSucceeded) return;
      const job = project.job({ ...first, slots, isProbed, resumes: true, failure: undefined });
      const resumed = await project.store.run(job);
      const overlapping = resumed.mapped.filter(([file, start, end]) =>
        failed.mapped.some((done) => done[0] === file && done[1] < end && start < done[2]),
      );
      expect(overlapping).toEqual([]);
      const isLater = (id: string) => !/^(scan|maple)-/.test(id);
      expect(resumed.reusedTasks.filter(isLater)).toEqual(failed.ranTasks.filter(isLater));
    }),
    { seed: 2, numRuns: 500 },
  );
});

test('an incremental executable maps only new and changed files, on any number of slots', async () => {
  await fc.assert(
    fc.asyncProperty(jobShape, fc.array(step, { minLength: 2, maxLength: 6 }), async (shape, steps) => {
      const project = new Project({ ...shape, maple: EXECUTABLE, maples: undefined });
      const seen = new Set<string>();
      for (const each of steps.filter(({ edit }) => edit !== 'repeat' && edit !== 'juice')) {
        project.edit(each);
        const { mapped } = await project.store.run(
          project.job({ ...each, incremental: true, failure: undefined }),
        );
        const ids = new Set(project.files.map(({ name, version }) => `${name}@${version}`));
        expect(new Set(mapped.map(([file]) => file))).toEqual(ids.difference(seen));
        for (const id of ids) seen.add(id);
      }
    }),
    { seed: 3, numRuns: 300 },
  );
});
