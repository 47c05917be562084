// Watches the peak memory of a process and all its descendants, through Linux's /proc.
//
// The peak is the largest sum of their resident sets (VmRSS) at any sample, and never less than the kernel's
// exact high-water mark (VmHWM) of any one of them, which catches a spike between samples. Pages that several
// of them share count once for each, so the sum errs high; proportional sizes would walk page tables, and
// slow the process being timed. Growth after the last sample is missed.

import { existsSync, readdirSync, readFileSync } from 'node:fs';

// A sample costs well under a millisecond. They start dense, so that a short run gets some, and then thin out.
const FIRST_INTERVAL_MS = 2;
const LAST_INTERVAL_MS = 50;
const INTERVAL_GROWTH = 1.1;

/** Starts watching. The function returned stops, and gives the peak in bytes if one was seen. */
export function watchTreeMemory(rootPid: number): () => number | undefined {
  if (!existsSync('/proc/self/status')) return () => undefined;
  // Each process's ancestry is read once, so a sample reads only the files of the tree itself.
  const isInTreeByPid = new Map([[rootPid, true]]);
  let peakBytes = 0;
  let intervalMs = FIRST_INTERVAL_MS;
  let timer = setTimeout(sample, intervalMs);

  function isInTree(pid: number): boolean {
    if (pid === 0) return false;
    const answer = isInTreeByPid.get(pid) ?? isInTree(field(readStatus(pid), 'PPid'));
    isInTreeByPid.set(pid, answer);
    return answer;
  }

  function sample(): void {
    const pids = new Set(allPids());
    // The number of a process that has ended may be given to another.
    for (const pid of isInTreeByPid.keys()) if (!pids.has(pid)) isInTreeByPid.delete(pid);
    const statuses = [...pids].filter(isInTree).map(readStatus);
    const residentKib = statuses.reduce((sum, status) => sum + field(status, 'VmRSS'), 0);
    const highWaterKib = statuses.map((status) => field(status, 'VmHWM'));
    peakBytes = Math.max(peakBytes, 1024 * Math.max(residentKib, ...highWaterKib));
    intervalMs = Math.min(LAST_INTERVAL_MS, intervalMs * INTERVAL_GROWTH);
    timer = setTimeout(sample, intervalMs);
  }

  return () => {
    clearTimeout(timer);
    return peakBytes || undefined;
  };
}

/** A process and its descendants, as they are now. */
export function processTree(rootPid: number): number[] {
  const childrenByParent = Map.groupBy(allPids(), (pid) => field(readStatus(pid), 'PPid'));
  const treeOf = (pid: number): number[] => [pid, ...(childrenByParent.get(pid) ?? []).flatMap(treeOf)];
  return treeOf(rootPid);
}

function allPids(): number[] {
  return readdirSync('/proc').map(Number).filter(Number.isInteger);
}

function readStatus(pid: number): string {
  try {
    return readFileSync(`/proc/${pid}/status`, 'utf8');
  } catch {
    // It ended after it was listed.
    return '';
  }
}

function field(status: string, name: string): number {
  return Number(new RegExp(`^${name}:\\s*(\\d+)`, 'm').exec(status)?.[1] ?? 0);
}
