// Named totals that programs keep, within limits that stop a counter per record from filling memory.

import { quote } from '../base/index.ts';
import { MAX_COUNTERS, MAX_COUNTER_NAME_CHARACTERS } from './limits.ts';
import { TaskError } from './task-error.ts';

export function addToCounter(counters: Map<string, number>, name: string, amount: number): void {
  const total = counters.get(name);
  if (total === undefined && (counters.size >= MAX_COUNTERS || name.length > MAX_COUNTER_NAME_CHARACTERS)) {
    throw new TaskError(
      'stop',
      `The counter ${quote(name)} is past the limit of ${MAX_COUNTERS} counters a task, with names of up to ` +
        `${MAX_COUNTER_NAME_CHARACTERS} characters. To count many things, emit them as keys.`,
    );
  }
  counters.set(name, (total ?? 0) + amount);
}
