// Files of seeded noise, which no store can compress, and a digest for folders of them.

import { createCipheriv, createHash } from 'node:crypto';
import { appendFileSync, mkdirSync, readFileSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { MIB } from '../../src/base/index.ts';

const PIECE_BYTES = 16 * MIB;

/** The file's name is its seed. Returns its SHA-256. */
export function writeNoise(path: string, sizeBytes: number): string {
  const key = createHash('sha256').update(basename(path)).digest();
  const cipher = createCipheriv('aes-256-ctr', key, Buffer.alloc(16));
  const hash = createHash('sha256');
  for (let doneBytes = 0; doneBytes < sizeBytes; doneBytes += PIECE_BYTES) {
    const piece = cipher.update(Buffer.alloc(Math.min(PIECE_BYTES, sizeBytes - doneBytes)));
    hash.update(piece);
    appendFileSync(path, piece);
  }
  return hash.digest('hex');
}

/** The files are named `0.bin`, `1.bin` and so on. Returns the folder's SHA-256. */
export function writeNoiseFolder(folder: string, fileCount: number, fileBytes: number): string {
  mkdirSync(folder);
  for (let index = 0; index < fileCount; index++) writeNoise(join(folder, `${index}.bin`), fileBytes);
  return sha256OfFolder(folder);
}

export function sha256OfFolder(folder: string): string {
  const hash = createHash('sha256');
  for (const name of readdirSync(folder).sort()) hash.update(name).update(readFileSync(join(folder, name)));
  return hash.digest('hex');
}
