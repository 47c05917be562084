// A node stops when it cannot write its log, so tasks leave some of that disk free.

import { statfsSync } from 'node:fs';
import { formatSize } from '../base/index.ts';

/** Fails as a write to a full disk does, if the folder's disk has less free than the reserve. */
export function checkReserve(folder: string, reserveBytes: number): void {
  if (reserveBytes === 0) return;
  const { bavail, frsize } = statfsSync(folder);
  if (bavail * frsize >= reserveBytes) return;
  throw Object.assign(new Error(`the node keeps ${formatSize(reserveBytes)} free`), { code: 'ENOSPC' });
}
