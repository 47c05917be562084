// On a node, tasks come second: to the threads that send heartbeats and serve blocks, and when memory runs out.

import { writeFileSync } from 'node:fs';
import { constants, getPriority, setPriority } from 'node:os';

/** Linux gives a thread this much nicer a third of the share. Much more would starve tasks on a shared machine. */
const EXTRA_NICENESS = 5;
const FIRST_TO_BE_KILLED = '1000';

/** Set once this thread has run a node's task. */
let taskPriority: number | undefined;

export function yieldToNode(): void {
  if (taskPriority !== undefined) return;
  taskPriority = Math.min(getPriority() + EXTRA_NICENESS, constants.priority.PRIORITY_LOW);
  // Only Linux gives each thread a priority of its own, which the thread's children inherit.
  if (process.platform === 'linux') setPriority(taskPriority);
}

export function rankBelowNode(pid: number): void {
  if (taskPriority === undefined) return;
  try {
    if (process.platform === 'linux') writeFileSync(`/proc/${pid}/oom_score_adj`, FIRST_TO_BE_KILLED);
    else setPriority(pid, taskPriority);
  } catch {
    // The program has ended already, or this system forbids it. The task can run all the same.
  }
}
