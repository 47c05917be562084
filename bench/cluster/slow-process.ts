// Slows a process and its descendants by stopping them for most of the time, in slices too short to miss a heartbeat.

import { setTimeout as sleep } from 'node:timers/promises';
import { processTree } from '../tree-memory.ts';
import { sendSignal } from './site.ts';

const RUNNING_MS = 5;

/** While the work lasts, the tree may run for one part in `factor` of the time. */
export async function whileSlowed<Value>(
  rootPid: number,
  factor: number,
  work: () => Promise<Value>,
): Promise<Value> {
  let isDone = false;
  let stoppedPids: number[] = [];
  const resume = (): void => stoppedPids.forEach((pid) => sendSignal(pid, 'SIGCONT'));
  const cycle = async (): Promise<void> => {
    for (let pids = processTree(rootPid); !isDone;) {
      const resumedMs = performance.now();
      await sleep(RUNNING_MS);
      stoppedPids = pids;
      for (const pid of pids) sendSignal(pid, 'SIGSTOP');
      // The timer may have been late, so the pause goes by the time that the tree really had.
      const pause = sleep((performance.now() - resumedMs) * (factor - 1));
      pids = processTree(rootPid);
      await pause;
      resume();
    }
  };
  // A stopped child could not notice that its node has ended.
  process.prependListener('exit', resume);
  const cycling = cycle();
  try {
    return await work();
  } finally {
    isDone = true;
    await cycling;
    process.off('exit', resume);
  }
}
