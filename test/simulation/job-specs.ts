// The jobs that clients choose. Most touch a few shared names, so that they must wait for each other in every way.

import type { JobOptions } from '../../src/jobs/options.ts';
import type { JobSpec } from '../../src/jobs/spec.ts';
import type { StageSpec } from '../../src/jobs/stages.ts';
import { SHARED_SOURCES } from './job-model.ts';
import { random, world } from './world.ts';

export type Draft = Pick<JobSpec, 'stages' | 'inputs' | 'output' | 'after'>;

/** `work/sub` cannot be a file while `work/sub/c` is one. */
const FILES = ['work/a', 'work/a', 'work/b', 'work/b', 'work/sub/c', 'work/sub'];
const FOLDER = 'work/sub';
const PREFIXES = ['keys/x', 'keys/x', 'keys/x', 'keys/y'];

/** A job gets more attempts than faults can use up, unless the seed may destroy its input for good. */
export const ampleAttempts = () => (world.mayBreakPromise ? 3 : 1000);

export const filesOf = (...sources: string[]): JobSpec['inputs'] => ({
  kind: 'files',
  sources: sources.map((source) => ({ source })),
});

/** The variables tell the pool's stand-in how the program behaves. */
export function chooseOptions(attempts = ampleAttempts()): JobOptions {
  return {
    maples: random.between(1, 4),
    juices: random.between(1, 4),
    partitioner: random.pick(['range', 'hash']),
    priority: random.pick(['low', 'normal', 'normal', 'high']),
    ...(random.chance(0.25) && { cpus: random.between(2, 3) }),
    ...(random.chance(0.2) && { maxTasks: random.between(1, 2) }),
    env: {
      ...(random.chance(0.5) && { ERRATIC: '1' }),
      // There are two programs, so that a node's cache has some bundles and lacks others.
      ...(random.chance(0.2) && { PROGRAM: random.pick(['cat', 'tee']) }),
    },
    attempts,
  };
}

/** Only a job's first stage is sure to have a juice. */
export function chooseStages(options: JobOptions, needsJuice = false): StageSpec[] {
  const count = random.pick([1, 1, 1, 1, 1, 2, 2, 3]);
  return Array.from({ length: count }, (_, index) => {
    const hasJuice = (needsJuice && index === 0) || random.chance(count === 1 ? 0.7 : 0.5);
    return { options: hasJuice ? options : { ...options, juices: 0 } };
  });
}

function chooseBehaviour(): JobOptions {
  const options = chooseOptions();
  if (random.chance(0.08)) return { ...options, attempts: 2, env: { ...options.env, FAILS: '1' } };
  if (random.chance(0.12)) return { ...options, maples: 6, env: { ...options.env, MAPLE_MS: '1500' } };
  return options;
}

/** Mostly a source that an earlier job is to write, as a job that is refused at once tests little. */
function chooseSources(input: string, earlier: Draft[]) {
  const written = earlier.flatMap(({ output }) => (output.kind === 'file' ? output.name : []));
  const sources = Object.keys(SHARED_SOURCES);
  const likely = sources.filter((source) => written.some((name) => SHARED_SOURCES[source].test(name)));
  const source = random.pick(random.chance(0.06) ? sources : likely);
  if (source === undefined || random.chance(0.3)) return filesOf(input);
  return random.chance(0.25) ? filesOf(source, input) : filesOf(source);
}

/** `input` is a file that no job changes, and no other job touches `ownOutput`. */
export function chooseJob(input: string, ownOutput: string, earlier: Draft[]): Draft {
  const options = chooseBehaviour();
  const force = random.chance(0.85);
  const output = { kind: 'file', name: random.chance(0.3) ? ownOutput : random.pick(FILES), force } as const;
  const prefix = random.pick(earlier.flatMap((job) => (job.output.kind === 'prefix' ? job.output.name : [])));
  if (prefix !== undefined && random.chance(0.35)) {
    const inputs = { kind: 'prefix', name: prefix, deleteInput: random.chance(0.5) } as const;
    return { stages: chooseStages(options, true), inputs, output };
  }
  const inputs = chooseSources(input, earlier);
  if (random.chance(0.3)) {
    const append = random.chance(0.5);
    const keys = { kind: 'prefix', name: random.pick(PREFIXES), append, force: force && !append } as const;
    return { stages: [{ options }], inputs, output: keys };
  }
  const stages = chooseStages(options);
  if (!random.chance(0.08)) return { stages, inputs, output };
  stages.at(-1)!.parts = { skipsEmpty: false };
  return { stages, inputs, output: { ...output, name: FOLDER } };
}
