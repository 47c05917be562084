// Vitest's global setup: tests run the bundle, so it must be as new as the source.

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { TestProject } from 'vitest/node';
import { bundle } from './bundle.ts';

export async function setup(project: TestProject): Promise<() => void> {
  await bundle();
  project.onTestsRerun(bundle);
  // Tests start the bundle hundreds of times, and with this it is compiled only once.
  const cache = mkdtempSync(join(tmpdir(), 'mj-compile-cache-'));
  process.env.NODE_COMPILE_CACHE = cache;
  return (): void => rmSync(cache, { recursive: true, force: true });
}
