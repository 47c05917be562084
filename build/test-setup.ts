// Vitest's global setup: tests run the bundle, so it must be as new as the source.

import type { TestProject } from 'vitest/node';
import { bundle } from './bundle.ts';

export async function setup(project: TestProject): Promise<void> {
  await bundle();
  project.onTestsRerun(bundle);
}
