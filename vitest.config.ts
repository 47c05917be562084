// Tests start real processes, so the source is bundled first and a busy machine is given time.

import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

/** The folders of test/ that `npm test` leaves to a suite of their own. `--mode NAME` runs one suite. */
const SUITES: Record<string, string[]> = {
  // These start several nodes for a test, and would double its time.
  cluster: ['agent', 'client', 'cluster', 'files', 'jobs', 'jobs-cli'],
  // These need programs that npm cannot install.
  pages: ['pages'],
  interop: ['interop'],
  // This needs the last release's binary.
  upgrade: ['upgrade'],
};

function testsIn(folders: string[]): string[] {
  return folders.map((folder) => `test/${folder}/**/*.test.ts`);
}

export default defineConfig(({ mode }) => ({
  test: {
    include: mode in SUITES ? testsIn(SUITES[mode]!) : ['test/**/*.test.ts'],
    exclude: mode in SUITES ? [] : testsIn(Object.values(SUITES).flat()),
    globalSetup: 'build/test-setup.ts',
    // A process for each file would load and compile vitest and most of src/ again.
    isolate: false,
    setupFiles: 'test/support/between-files.ts',
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 60_000 } },
    // Many tests wait for a node's timers, and leave their core idle meanwhile.
    maxWorkers: availableParallelism() + 2,
  },
}));
