// Jobs that keep their work and reuse it. The model knows nothing of that, so each must give what a clean run gives.

import { hash } from 'node:crypto';
import { causeOf } from '../../src/base/index.ts';
import type { WorkKeys } from '../../src/jobs/kept/work.ts';
import { clearKept, type JobView } from '../../src/jobs/methods.ts';
import type { Program } from '../../src/workers/task.ts';
import { connectTo } from './clients.ts';
import { filesOf, ampleAttempts, type Draft } from './job-specs.ts';
import { random, world } from './world.ts';

/** An executable's work is kept file by file, and a module's task by task. */
const MAPLES: Program[] = [
  { kind: 'command', command: 'mark' },
  { kind: 'module', source: { kind: 'file', name: 'mark.js' }, stage: 0, role: 'maple' },
];

const digestOf = (...values: unknown[]) => hash('sha256', JSON.stringify(values)).slice(0, 16);

/** A job's mark stands for its programs. `juice` is the version of its juices. */
export function keysOf({ stages, inputs, output }: Draft, mark: string, juice: number): WorkKeys {
  const counts = stages.map(({ options }) => [options.maples, options.juices, options.partitioner]);
  return {
    job: digestOf(mark, inputs, output, counts),
    recipe: { program: digestOf(mark), files: '', variables: '', options: '' },
    programs: {},
    juices: stages.map(() => digestOf(juice)),
  };
}

/** Makes some jobs incremental, and some fail when most of their work is done. */
export function withKeptWork(draft: Draft): Draft {
  const stages = structuredClone(draft.stages);
  const [first, last] = [stages[0], stages.at(-1)!];
  let { inputs } = draft;
  // The `juice` command has no maple, and only a Hadoop job has parts.
  if (draft.inputs.kind === 'files' && !last.parts && random.chance(0.4)) {
    first.maple = random.pick(MAPLES);
    first.options = { ...first.options, incremental: true, ...(random.chance(0.5) && { maples: undefined }) };
  }
  if (random.chance(0.25)) {
    // Only an executable's task with several files makes a checkpoint.
    if (inputs.kind === 'files' && !last.parts) {
      first.maple ??= MAPLES[0];
      if (random.chance(0.6)) first.options = { ...first.options, maples: 1 };
      inputs = { ...inputs, sources: [...inputs.sources, ...inputs.sources] };
    }
    const failsEarly = first === last && first.options.juices !== 0 && random.chance(0.4);
    const env = {
      ...last.options.env,
      ...(failsEarly && { FAILS: '1' }),
      FAILS_LATE: draft.output.kind === 'prefix' ? 'runs' : 'lines',
    };
    last.options = { ...last.options, attempts: 2, env };
  }
  return { ...draft, inputs, stages };
}

/** The same job with `--resume`, and mostly mended. An incremental one may get another input instead. */
export function again(draft: Draft, input: string): Draft {
  const { inputs, output } = draft;
  const isMended = random.chance(0.8);
  const stages = draft.stages.map(({ options, ...stage }) => {
    const { FAILS: _fails, FAILS_LATE: _failsLate, ...env } = options.env!;
    return {
      ...stage,
      options: { ...options, resume: true, ...(isMended && { env, attempts: ampleAttempts() }) },
    };
  });
  if (inputs.kind !== 'files' || !stages[0].options.incremental || random.chance(0.5))
    return { stages, inputs, output };
  const added = filesOf(input) as typeof inputs;
  const sources = random.shuffled([...inputs.sources, ...added.sources]);
  return { stages, inputs: { ...inputs, sources }, output };
}

export function noteReuse({ totals }: JobView) {
  const { reusedTasks = 0, maples = 0, reuse } = totals ?? {};
  if (reusedTasks === 0) return;
  world.reach(reuse?.resumed ? 'job resumed' : 'incremental work reused');
  if (reusedTasks > maples) world.reach('juices reused');
  if (reuse?.causes.lost) world.reach('kept work found lost');
}

/** From then on, whatever is left of a job is garbage. */
export async function clearKeptWork() {
  const machine = random.pick(world.machines.filter(({ member }) => member));
  if (machine.member!.state.jobs.kept.isEmpty) return;
  world.reach('kept work cleared');
  await connectTo(machine)
    .call(clearKept, { user: '' })
    .catch((error) => world.fail('clients are answered', causeOf(error)));
  if (!machine.member!.state.jobs.kept.isEmpty && machine.member!.isMaster)
    world.fail('garbage is gone', 'Work is still kept after it was cleared.');
}
