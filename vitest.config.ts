// Tests start real processes, so the source is bundled first and a busy machine is given time.

import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

/** Folders of test/ that need programs which npm cannot install. `--mode NAME` runs one of them. */
const SUITES = ['pages', 'interop'];

export default defineConfig(({ mode }) => ({
  test: {
    ...(SUITES.includes(mode)
      ? { include: [`test/${mode}/**/*.test.ts`] }
      : { include: ['test/**/*.test.ts'], exclude: SUITES.map((suite) => `test/${suite}/**`) }),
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
