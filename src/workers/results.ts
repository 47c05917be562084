// Takes tasks' results apart and moves them, for whoever keeps finished work for later.

import { CounterTotals } from './counters.ts';
import { addFindings } from './formats/warnings.ts';
import type { Counters, Findings, TaskResult, Unit } from './task.ts';

/** A task's lines or runs are all in one file. It is undefined if the task wrote neither. */
export function outputPathOf({ lines, runs }: TaskResult): string | undefined {
  return lines?.end ? lines.path : runs?.[0]?.path;
}

export function withOutputPath(result: TaskResult, path: string): TaskResult {
  const { lines, runs } = result;
  return { ...result, lines: lines && { ...lines, path }, runs: runs?.map((run) => ({ ...run, path })) };
}

/** What a task that read the pieces of these units would have found and counted. */
export function joinUnits(units: readonly Unit[]): { findings: Findings; counters: Counters } {
  const findings: Findings = {};
  const totals = new CounterTotals();
  for (const unit of units) {
    addFindings(findings, unit);
    if (unit.counters) totals.addAll(unit.counters);
  }
  return { findings, counters: totals.exact() };
}
