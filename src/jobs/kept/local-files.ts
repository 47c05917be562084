// File operations for the work that is kept on this machine. No fault of the store may fail a job, so most of these give
// up quietly, and what they read is checked.

import {
  chmodSync,
  createReadStream,
  createWriteStream,
  linkSync,
  lstatSync,
  mkdirSync,
  readFileSync,
  readdirSync,
  renameSync,
  statfsSync,
  utimesSync,
  writeFileSync,
  type Stats,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { crc32 } from 'node:zlib';
import { MIB, errorCode } from '../../base/index.ts';
import { checksumText, removeFolder, sizeInChecksum } from '../../workers/files.ts';
import { withOutputPath } from '../../workers/results.ts';
import type { TaskCommit } from '../attempts.ts';

const PRIVATE_FILE = 0o600;
export const PRIVATE_FOLDER = 0o700;

const CRC_CHARACTERS = 8;
const NEWLINE = 10;
const MAX_RESERVE_BYTES = 512 * MIB;
const RESERVE_SHARE = 0.1;

export function unlessFailing<Result>(action: () => Result): Result | undefined {
  try {
    return action();
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
    return undefined;
  }
}

export function namesIn(folder: string): string[] {
  return unlessFailing(() => readdirSync(folder)) ?? [];
}

/** It gives undefined if the path is missing, or belongs to another user. A link is not followed. */
export function ownStatsOf(path: string): Stats | undefined {
  const stats = unlessFailing(() => lstatSync(path, { throwIfNoEntry: false }));
  return stats?.uid === process.geteuid?.() ? stats : undefined;
}

export function sizeOfFilesIn(folder: string): number {
  return namesIn(folder).reduce((total, name) => {
    const stats = ownStatsOf(join(folder, name));
    return total + (stats?.isFile() ? stats.size : 0);
  }, 0);
}

export function remove(path: string): void {
  unlessFailing(() => removeFolder(path));
}

export function touch(path: string): void {
  const now = new Date();
  unlessFailing(() => utimesSync(path, now, now));
}

/** Makes the folders above it too, and returns those that it made, the deepest first. */
export function makePrivateFolder(path: string): string[] {
  try {
    mkdirSync(path, PRIVATE_FOLDER);
    return [path];
  } catch (error) {
    if (errorCode(error) === 'EEXIST') return [];
    if (errorCode(error) !== 'ENOENT' || path === dirname(path)) throw error;
    const above = makePrivateFolder(dirname(path));
    mkdirSync(path, { mode: PRIVATE_FOLDER, recursive: true });
    return [path, ...above];
  }
}

/** Whether less of the disk is free than kept work must leave: a tenth of it, or 512 MiB if that is less. */
export function isLowOnSpace(path: string, wantedBytes: number = 0): boolean {
  const disk = unlessFailing(() => statfsSync(path));
  // Some network file systems report no size.
  if (disk === undefined || disk.blocks === 0) return false;
  const reserveBytes = Math.min(RESERVE_SHARE * disk.blocks * disk.frsize, MAX_RESERVE_BYTES);
  return disk.bavail * disk.frsize < reserveBytes + wantedBytes;
}

// Lines of JSON, each after its CRC-32

/** The checksum covers the names of the file and its folder, so that one entry cannot pass for another. */
function crcOf(path: string, json: Buffer): string {
  const seed = crc32(`${basename(dirname(path))}/${basename(path)}`);
  return crc32(json, seed).toString(16).padStart(CRC_CHARACTERS, '0');
}

function encodeLines(path: string, values: unknown[]): Buffer {
  return Buffer.concat(
    values.flatMap((value) => {
      const json = Buffer.from(JSON.stringify(value));
      return [Buffer.from(`${crcOf(path, json)} `), json, Buffer.of(NEWLINE)];
    }),
  );
}

export function appendLines(path: string, values: unknown[]): void {
  writeFileSync(path, encodeLines(path, values), { flag: 'a', mode: PRIVATE_FILE });
}

/** A reader sees the whole file or none of it. */
export function writeLine(path: string, value: unknown): void {
  const draft = `${path}.new`;
  writeFileSync(draft, encodeLines(path, [value]), { mode: PRIVATE_FILE });
  renameSync(draft, path);
}

/** Leaves out the lines that are damaged. It gives undefined if the file cannot be read. */
export function readLines<Line>(path: string): Line[] | undefined {
  const bytes = ownStatsOf(path)?.isFile() ? unlessFailing(() => readFileSync(path)) : undefined;
  if (bytes === undefined) return undefined;
  const lines: Line[] = [];
  let start = 0;
  for (let end = bytes.indexOf(NEWLINE); end >= 0; end = bytes.indexOf(NEWLINE, start)) {
    const json = bytes.subarray(start + CRC_CHARACTERS + 1, end);
    if (json.length > 0 && bytes.toString('latin1', start, start + CRC_CHARACTERS) === crcOf(path, json))
      lines.push(JSON.parse(json.toString()) as Line);
    start = end + 1;
  }
  return lines;
}

// Tasks' outputs

/** An output is named for its attempt. The path that the work was stored with is never used. */
export function locatedIn<Work extends Pick<TaskCommit, 'attempt' | 'outcome'>>(
  folder: string,
  work: Work,
): Work {
  const { attempt, outcome } = work;
  const result = withOutputPath(outcome.result, join(folder, basename(attempt.id)));
  return { ...work, outcome: { ...outcome, result } };
}

export function linkPrivately(source: string, target: string): void {
  linkSync(source, target);
  chmodSync(target, PRIVATE_FILE);
}

/** It removes a copy that it could not finish. */
export async function copyPrivately(source: string, target: string, signal?: AbortSignal): Promise<void> {
  try {
    await pipeline(
      createReadStream(source, { highWaterMark: MIB }),
      createWriteStream(target, { mode: PRIVATE_FILE, flags: 'wx' }),
      { signal },
    );
  } catch (error) {
    remove(target);
    throw error;
  }
}

export async function linkOrCopy(source: string, target: string, signal: AbortSignal): Promise<void> {
  try {
    linkPrivately(source, target);
  } catch {
    await copyPrivately(source, target, signal);
  }
}

export async function hasChecksum(path: string, checksum: string, signal: AbortSignal): Promise<boolean> {
  let [crc, sizeBytes] = [0, 0];
  const options = { end: Math.max(0, sizeInChecksum(checksum) - 1), highWaterMark: MIB, signal };
  for await (const bytes of createReadStream(path, options) as AsyncIterable<Buffer>) {
    crc = crc32(bytes, crc);
    sizeBytes += bytes.length;
  }
  return checksumText(sizeBytes, crc) === checksum;
}
