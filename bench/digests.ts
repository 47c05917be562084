// SHA-256 digests, by which outputs are compared with each other and with what is expected.

import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { MIB } from '../src/base/index.ts';

export function sha256OfText(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}

/** Hashes the files as one. If they are widened, each character counts as the one byte that it stands for. */
export async function sha256OfFiles(files: string[], isWidened = false): Promise<string> {
  const hash = createHash('sha256');
  for (const file of files) {
    const chunks = createReadStream(file, { highWaterMark: MIB, encoding: isWidened ? 'utf8' : undefined });
    for await (const chunk of chunks as AsyncIterable<string | Buffer>) {
      hash.update(typeof chunk === 'string' ? Buffer.from(chunk, 'latin1') : chunk);
    }
  }
  return hash.digest('hex');
}

/** Hashes a file, or the parts of a folder such as Spark writes. */
export function sha256OfOutput(path: string, isWidened?: boolean): Promise<string> {
  if (!statSync(path).isDirectory()) return sha256OfFiles([path], isWidened);
  const parts = readdirSync(path).filter((name) => name.startsWith('part-'));
  const files = parts.sort().map((name) => join(path, name));
  return sha256OfFiles(files, isWidened);
}

export async function sha256OfSortedLines(file: string, tmpDir: string): Promise<string> {
  console.error(`Sorting ${file} with sort, to check the output against`);
  const sort = spawn('sort', ['-S', '1G', '-T', tmpDir, file], {
    env: { ...process.env, LC_ALL: 'C' },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const hash = createHash('sha256');
  sort.stdout.on('data', (chunk: Buffer) => hash.update(chunk));
  await once(sort, 'close');
  if (sort.exitCode !== 0) throw new Error(`sort failed on ${file}. Check that ${tmpDir} has room.`);
  return hash.digest('hex');
}
