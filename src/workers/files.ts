// Synchronous file operations for task code. A task may block on its disk, because it has a thread to itself, and it
// must, because the kernel asks for blocks in the middle of a merge.

import {
  chmodSync,
  closeSync,
  openSync,
  readSync,
  readdirSync,
  rmSync,
  statfsSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { KIB, formatSize } from '../base/index.ts';
import { joinCrcs } from './crc.ts';

/** Reading fewer bytes than this again is quicker than joining their CRC. */
const MIN_JOINED_BYTES = 16 * KIB;

/** Fills `target` from `position`. Returns how much it got, which is less only at the file's end. */
export function readAt(descriptor: number, target: Uint8Array, position: number): number {
  let filled = 0;
  while (filled < target.length) {
    const length = readSync(descriptor, target, filled, target.length - filled, position + filled);
    if (length === 0) break;
    filled += length;
  }
  return filled;
}

/** Like `readAt`, but it keeps no file open between calls, so any number of files can be read in turn. */
export function readFileAt(path: string, target: Uint8Array, position: number): number {
  const descriptor = openSync(path, 'r');
  try {
    return readAt(descriptor, target, position);
  } finally {
    closeSync(descriptor);
  }
}

/** The file's first `count` bytes, or all of a shorter one. */
export function readHead(path: string, count: number): Buffer {
  const head = Buffer.allocUnsafe(count);
  return head.subarray(0, readFileAt(path, head, 0));
}

function unlockFolders(folder: string): void {
  chmodSync(folder, 0o700);
  for (const entry of readdirSync(folder, { withFileTypes: true }))
    if (entry.isDirectory()) unlockFolders(join(folder, entry.name));
}

/** Removes a folder of ours, even if a program left read-only folders in it. */
export function removeFolder(folder: string): void {
  const options = { recursive: true, force: true };
  try {
    rmSync(folder, options);
  } catch {
    unlockFolders(folder);
    rmSync(folder, { ...options, maxRetries: 3 });
  }
}

/** The checksum of a task's output. It has the size too, because a checkpoint covers only the start of its file. */
export function checksumText(sizeBytes: number, crc: number): string {
  return `${sizeBytes}-${crc.toString(16)}`;
}

export function sizeInChecksum(checksum: string): number {
  return Number.parseInt(checksum, 10);
}

export class FileWriter {
  readonly path: string;
  sizeBytes = 0;
  /** If it is set to 0 before the first write, it stays the CRC-32 of what has been written. */
  crc: number | undefined;
  readonly #onWrite: ((bytes: number) => void) | undefined;
  #descriptor: number | undefined;

  constructor(path: string, onWrite?: (bytes: number) => void) {
    this.path = path;
    this.#onWrite = onWrite;
    this.#descriptor = openSync(path, 'w');
  }

  /** `known` is the CRC of the bytes from an offset to their end, if the caller has it. */
  write(bytes: Uint8Array, known?: { offset: number; crc: number }): void {
    if (this.#descriptor === undefined) throw new Error(`${this.path} is closed`);
    for (let written = 0; written < bytes.length;) written += writeSync(this.#descriptor, bytes, written);
    this.sizeBytes += bytes.length;
    if (this.crc !== undefined) {
      this.crc =
        known && bytes.length >= MIN_JOINED_BYTES
          ? joinCrcs(crc32(bytes.subarray(0, known.offset), this.crc), known.crc, bytes.length - known.offset)
          : crc32(bytes, this.crc);
    }
    this.#onWrite?.(bytes.length);
  }

  reopen(): void {
    this.#descriptor ??= openSync(this.path, 'a');
  }

  close(): void {
    const descriptor = this.#descriptor;
    this.#descriptor = undefined;
    if (descriptor !== undefined) closeSync(descriptor);
  }
}

/**
 * Throws ENOSPC if the folder's disk has less free space than the reserve. Tasks leave that much free because a node
 * stops when it cannot write its Raft log.
 */
export function checkReserve(folder: string, reserveBytes: number): void {
  if (reserveBytes === 0) return;
  const { bavail, frsize } = statfsSync(folder);
  if (bavail * frsize >= reserveBytes) return;
  throw Object.assign(new Error(`the node keeps ${formatSize(reserveBytes)} free`), { code: 'ENOSPC' });
}
