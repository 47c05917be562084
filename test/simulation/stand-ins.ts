// All that the simulator replaces in the product. Everything else that `startNode` and the client reach is real.

import { dirname, join, relative } from 'node:path';
import type { Plugin } from 'esbuild';
import { ROOT } from '../../build/paths.ts';

const FAKES = join(import.meta.dirname, 'fakes');

const STAND_INS: Record<string, string> = {
  'src/net/rpc-client.ts': 'rpc-client.ts',
  'src/net/datagrams.ts': 'datagrams.ts',
  'src/membership/messages.ts': 'gossip-messages.ts',
  'src/node/io-thread.ts': 'threads.ts',
  'src/node/http-thread.ts': 'threads.ts',
  'src/raft/store.ts': 'log-store.ts',
  'src/sdfs/blocks/rows.ts': 'rows.ts',
  'src/sdfs/blocks/block-files.ts': 'block-files.ts',
  'src/jobs/executor/task-io-link.ts': 'attempts.ts',
  'src/jobs/executor/node-attempt.ts': 'attempts.ts',
};

const ON_THE_SIMULATED_DISK = [
  'src/base/durable.ts',
  'src/node/data-folder.ts',
  'src/sdfs/blocks/store.ts',
];

export const standIns: Plugin = {
  name: 'stand-ins',
  setup(build) {
    build.onResolve({ filter: /^\..*\.ts$/ }, ({ path, importer }) => {
      const fake = STAND_INS[relative(ROOT, join(dirname(importer), path))];
      return fake && join(FAKES, fake) !== importer ? { path: join(FAKES, fake) } : undefined;
    });
    build.onResolve({ filter: /^node:(fs|sqlite)/ }, ({ importer }) =>
      ON_THE_SIMULATED_DISK.includes(relative(ROOT, importer))
        ? { path: join(FAKES, 'files.ts') }
        : undefined,
    );
    build.onResolve({ filter: /^(#wasm\/|piscina$|fastify$)/ }, ({ path }) => ({
      path,
      namespace: 'unused',
    }));
    build.onLoad({ filter: /./, namespace: 'unused' }, () => ({ contents: 'module.exports = {};' }));
  },
};
