// Tells the states of a local file apart without reading it. A version covers the time of the inode's last change, which
// no program can set back. So once a file has been written, its old version never returns, and work that was done while
// the file changed is never found again.

import { hash, randomBytes } from 'node:crypto';
import type { Stats } from 'node:fs';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';

const VERSION_CHARACTERS = 11;

/** The kernel stamps files from a clock that ticks every 10 ms or faster. Two writes in one tick get the same stamp. */
const TICK_MS = 20;
/** FAT counts in steps of two seconds, and ext3, HFS+ and some network file systems in steps of one. */
const COARSE_TICK_MS = 2000 + TICK_MS;

/** Another machine has the same device and inode numbers for other files. */
const HOST = hash('sha256', hostname(), 'buffer').readUIntLE(0, 6);

export type FileStamp = Pick<Stats, 'dev' | 'ino' | 'size' | 'mtimeMs' | 'ctimeMs'>;

function isInCoarseTick({ mtimeMs, ctimeMs }: FileStamp, nowMs: number): boolean {
  return ctimeMs % 1000 === 0 && nowMs < Math.max(mtimeMs, ctimeMs) + COARSE_TICK_MS;
}

/** Whether the file could still be written at that time and keep its stamp. */
export function isRacy(stamp: FileStamp, nowMs: number): boolean {
  return nowMs < stamp.ctimeMs + TICK_MS || isInCoarseTick(stamp, nowMs);
}

/** It equals no other version, so it stands for a state that cannot be told. */
export function unknownVersion(): string {
  return randomBytes(8).toString('base64url');
}

/** The version stands for the bytes that are read after `awaitNextTick`. A coarse tick is too long to wait for. */
export function fileVersionOf(stamp: FileStamp, nowMs: number = Date.now()): string {
  if (isInCoarseTick(stamp, nowMs)) return unknownVersion();
  const numbers = Float64Array.of(HOST, stamp.dev, stamp.ino, stamp.size, stamp.mtimeMs, stamp.ctimeMs);
  return hash('sha256', numbers, 'base64url').slice(0, VERSION_CHARACTERS);
}

/** Waits, if one of the files has only just been written, until another write would give it another stamp. */
export async function awaitNextTick(files: readonly { stats?: FileStamp | undefined }[]): Promise<void> {
  const tickStartMs = Date.now() - TICK_MS;
  if (files.some(({ stats }) => stats !== undefined && stats.ctimeMs > tickStartMs)) await sleep(TICK_MS);
}
