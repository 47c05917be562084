// Narrows a plan to one task, for debugging it. The phases before it still run, as they make its input.

import { UsageError } from '../base/index.ts';
import type { TaskResult } from '../workers/index.ts';
import { mergeTask, type Phase, type Plan, type PlannedTask } from './plan.ts';

export interface Isolation {
  taskId: string;
  /** Whether the result is the task's input, not its output. */
  printsInput: boolean;
}

function* runAlone(phase: Phase, planned: PlannedTask, printsInput: boolean): Plan {
  const { task } = planned;
  if (task.kind !== 'maple' && task.kind !== 'juice')
    throw new UsageError(`${planned.id} runs no program. Name a maple or a juice task.`);
  const alone = (only: PlannedTask['task'], isFinal: boolean, id: string = planned.id): Phase => ({
    ...phase,
    tasks: [{ ...planned, id, task: only }],
    limits: { ...phase.limits, attempts: 1 },
    isFinal,
  });
  const output = { kind: 'lines' } as const;
  if (printsInput) {
    yield alone(
      task.kind === 'maple' ? { ...task, maple: undefined, output } : { ...task, juice: undefined, output },
      true,
    );
  } else if (task.kind === 'maple' && task.combine !== undefined && task.output.kind === 'runs') {
    const results = yield alone({ ...task, output: { kind: 'runs', hashPartitions: 0 } }, false);
    yield { ...alone(mergeTask(results, task.settings), true, `${planned.id}-merge`), kind: 'merge' };
  } else {
    yield alone({ ...task, output }, true);
  }
}

export function* isolateTask(plan: Plan, { taskId, printsInput }: Isolation): Plan {
  const lastIds: string[] = [];
  let results: TaskResult[] = [];
  for (let next; !(next = plan.next(results)).done;) {
    const phase = next.value;
    const planned = phase.tasks.find(({ id }) => id === taskId);
    if (planned !== undefined) return yield* runAlone(phase, planned, printsInput);
    if (phase.kind !== 'ranges') lastIds.push(phase.tasks.at(-1)?.id ?? '');
    const isPast = phase.isFinal || phase.tasks[0]?.id === taskId.replace(/\d+$/, '1');
    if (isPast) break;
    results = yield phase;
  }
  const known = lastIds.length === 0 ? 'It has no input' : `Its tasks go up to ${lastIds.join(' and ')}`;
  throw new UsageError(`This job has no task ${taskId}. ${known}.`);
}
