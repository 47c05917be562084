// Tests start real processes, so the source is bundled first and a busy machine is given time.

import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'build/test-setup.ts',
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 60_000 } },
    // Tests mostly wait for other processes, so no core is kept back.
    maxWorkers: '100%',
  },
});
