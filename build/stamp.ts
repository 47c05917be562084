// Skips a step of the build when its inputs are as they were when it last succeeded.

import { createHash } from 'node:crypto';
import { existsSync, globSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { OUT, ROOT } from './paths.ts';

export interface Step {
  name: string;
  /** Glob patterns, from the root of the checkout. */
  inputs: string[];
  /** A file that the step writes. */
  output: string;
}

function digestOf(patterns: string[]): string {
  const hash = createHash('sha256');
  for (const path of globSync(patterns, { cwd: ROOT }).sort()) {
    hash.update(`${path}\0`).update(readFileSync(join(ROOT, path)));
  }
  return hash.digest('hex');
}

export async function runIfChanged({ name, inputs, output }: Step, run: () => Promise<void>): Promise<void> {
  const stamp = join(OUT, 'stamps', name);
  const digest = digestOf(inputs);
  if (existsSync(output) && existsSync(stamp) && readFileSync(stamp, 'utf8') === digest) return;
  rmSync(stamp, { force: true });
  await run();
  mkdirSync(dirname(stamp), { recursive: true });
  writeFileSync(stamp, digest);
}
