// Keeps a folder of files within bounds, by deleting the oldest.

import { rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { namesIn } from '../../base/index.ts';

export interface Allowance {
  files: number;
  sizeBytes: number;
  ageMs: number;
}

export async function prune(folder: string, allowance: Allowance): Promise<void> {
  const files = [];
  for (const name of await namesIn(folder)) {
    const { size, mtimeMs } = await stat(join(folder, name));
    files.push({ name, size, mtimeMs });
  }
  let totalBytes = 0;
  for (const [index, { name, size, mtimeMs }] of files.sort((a, b) => b.mtimeMs - a.mtimeMs).entries()) {
    totalBytes += size;
    const isAllowed =
      index < allowance.files && totalBytes <= allowance.sizeBytes && Date.now() - mtimeMs <= allowance.ageMs;
    if (!isAllowed) await rm(join(folder, name), { force: true });
  }
}
