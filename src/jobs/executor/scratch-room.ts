// Room from the trash for a task that no node's disk could take. Nobody knows how much a task needs, so each of
// its failures doubles what it had.

import { stat, statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import { MIB } from '../../base/index.ts';
import { askForRoom, type Cluster } from '../../sdfs/index.ts';
import { reserveBytesOf } from './job-folders.ts';

export interface ScratchRoom {
  roomBytes: number;
  reserveBytes: number;
}

/** Undefined if tasks write to another disk than the one that has the trash. */
export async function measureScratch(tmp: string, dataFolder: string): Promise<ScratchRoom | undefined> {
  const [scratch, data, { bavail, frsize }, reserveBytes] = await Promise.all([
    stat(tmp).catch(() => stat(dirname(tmp))),
    stat(dataFolder),
    statfs(dataFolder),
    reserveBytesOf(dataFolder),
  ]);
  if (scratch.dev !== data.dev) return undefined;
  return { roomBytes: Math.max(bavail * frsize - reserveBytes, 0), reserveBytes };
}

/** Whether the node now has more room than it had. */
export function widenScratch(
  cluster: Cluster,
  nodeId: string,
  { roomBytes, reserveBytes }: ScratchRoom,
  signal: AbortSignal,
): Promise<boolean> {
  // The master counts from the blocks' reserve, which is twice the tasks'.
  const sizeBytes = Math.max(2 * roomBytes, reserveBytes) - reserveBytes;
  const leastBytes = Math.min(roomBytes + MIB - reserveBytes, sizeBytes);
  return askForRoom(cluster, { nodeIds: [nodeId], neededCount: 1, sizeBytes, leastBytes }, signal);
}
