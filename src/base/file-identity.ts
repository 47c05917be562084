// Tells whether a local file still holds the bytes that it held when it was listed. Logs are rotated, truncated
// and rewritten while jobs read them, and a path alone would then lead to other data. A file may grow.

import { fstatSync, readSync, type Stats } from 'node:fs';
import { crc32 } from 'node:zlib';
import { printable } from './format.ts';

export interface FileIdentity {
  inode: number;
  sizeBytes: number;
  modifiedMs: number;
  /** It covers the first and last bytes, which tell a file that grew from one that was written anew. */
  checksum?: number;
}

const SAMPLE_BYTES = 1024;

function checksumOf(descriptor: number, sizeBytes: number): number {
  const sample = Buffer.allocUnsafe(Math.min(SAMPLE_BYTES, sizeBytes));
  const add = (position: number, checksum: number): number =>
    crc32(sample.subarray(0, readSync(descriptor, sample, 0, sample.length, position)), checksum);
  const first = add(0, 0);
  return sizeBytes > SAMPLE_BYTES ? add(sizeBytes - SAMPLE_BYTES, first) : first;
}

/** Without the open file there is no checksum, and a rewrite that makes it longer passes for growth. */
export function identityOf({ ino, size, mtimeMs }: Stats, descriptor?: number): FileIdentity {
  const checksum = descriptor === undefined ? undefined : checksumOf(descriptor, size);
  return { inode: ino, sizeBytes: size, modifiedMs: mtimeMs, checksum };
}

function changeOf(descriptor: number, listed: FileIdentity): string | undefined {
  const { ino, size, mtimeMs } = fstatSync(descriptor);
  const isUntouched = size === listed.sizeBytes && mtimeMs === listed.modifiedMs;
  const hasSameSample = (): boolean => listed.checksum === checksumOf(descriptor, listed.sizeBytes);
  // Some network file systems give a file a new inode number when it drops out of their cache.
  if (ino !== listed.inode)
    return isUntouched && hasSameSample() ? undefined : 'was replaced by another file';
  if (isUntouched) return undefined;
  if (size < listed.sizeBytes) return 'got shorter';
  const hasGrown = size > listed.sizeBytes;
  return hasGrown && (listed.checksum === undefined || hasSameSample()) ? undefined : 'was modified';
}

/** The message for a file that has changed in that way. */
export function changedInput(name: string, change: string): string {
  return `${printable(name)} ${change} while the job ran. Run the job again, on files that stay as they are or only grow.`;
}

/** The message for an open file that no longer starts with the listed bytes. */
export function findChange(name: string, descriptor: number, listed: FileIdentity): string | undefined {
  const change = changeOf(descriptor, listed);
  return change && changedInput(name, change);
}
