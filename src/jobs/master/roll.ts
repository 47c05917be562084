// The tasks that a scheduler is given: those of the current phase, and behind them those whose kept runs it reads.

import type { Task } from '../../workers/index.ts';
import { parseLocator } from '../locators.ts';
import type { FailedAttempt } from '../job-failure.ts';
import type { PlannedTask } from '../plan.ts';
import type { Leg } from './course.ts';
import type { Places } from './places.ts';

/** Of a failed task whose failing piece is not known. */
const MAX_PIECES_REPORTED = 1000;

export interface Item {
  planned: PlannedTask;
  leg: Leg;
  /** Within its phase. */
  index: number;
  holders?: string[];
}

/** The tasks whose kept runs this one reads. */
export function sourcesOf(task: Task): Set<string> {
  const slices = task.kind === 'juice' ? task.partition.slices : task.kind === 'ranges' ? task.runs : [];
  const located = slices.map(({ path }) => parseLocator(path));
  return new Set(located.flatMap((place) => (place.kind === 'local' ? [place.task] : [])));
}

/** Keeps what a user needs to find the fault, as the history is held in memory by every node. */
export function cutDown(failed: FailedAttempt): FailedAttempt {
  const { planned, failure } = failed;
  const { task } = planned;
  if (task.kind === 'ranges') return { ...failed, planned: { ...planned, task: { ...task, runs: [] } } };
  if (task.kind === 'describe') return failed;
  const settings = { ...task.settings, env: {}, header: undefined };
  if (task.kind === 'juice') {
    const partition = { ...task.partition, slices: [] };
    return { ...failed, planned: { ...planned, task: { ...task, settings, partition } } };
  }
  const piece = task.pieces[failure.piece ?? -1];
  const pieces = piece ? [piece] : task.pieces.slice(0, MAX_PIECES_REPORTED);
  return {
    ...failed,
    planned: { ...planned, task: { ...task, settings, pieces } },
    failure: { ...failure, piece: piece && 0 },
  };
}

export class Roll {
  readonly current: Leg;
  readonly items: Item[];
  readonly totalBytes: number;
  readonly #positions: Map<string, number>;

  constructor(current: Leg, source: Leg | undefined, places: Places) {
    this.current = current;
    this.items = [current, ...(source ? [source] : [])].flatMap((leg) =>
      leg.phase.tasks.map((planned, index): Item => {
        const holders = planned.task.kind === 'maple' ? places.holdersOf(planned.task.pieces) : undefined;
        return { planned, leg, index, holders };
      }),
    );
    this.totalBytes = current.phase.tasks.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
    this.#positions = new Map(this.items.map(({ planned }, position) => [planned.id, position]));
  }

  /** What the scheduler calls that task. */
  positionOf(taskId: string): number | undefined {
    return this.#positions.get(taskId);
  }

  at(position: number): Item {
    return this.items[position] as Item;
  }

  get(taskId: string): Item | undefined {
    return this.items[this.positionOf(taskId) ?? -1];
  }
}
