// All that the simulator replaces in the product. Everything else that `startNode` and the client reach is real.

import { readFileSync } from 'node:fs';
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
  'src/raft/store.ts': 'stores.ts',
  'src/sdfs/blocks/rows.ts': 'stores.ts',
  'src/sdfs/blocks/block-files.ts': 'stores.ts',
  'src/workers/pool.ts': 'pool.ts',
};

const BUILT_IN_STAND_INS: Record<string, string> = {
  'node:fs': 'files.ts',
  'node:fs/promises': 'files.ts',
  'node:sqlite': 'files.ts',
  'node:worker_threads': 'threads.ts',
};

/** Lets each seed choose the wait before an attempt makes way, which is a constant in the product. */
function withAdjustableWait(path: string) {
  const source = readFileSync(path, 'utf8').replace('const MAX_WAIT_FOR_SLOT_MS', 'let MAX_WAIT_FOR_SLOT_MS');
  return `${source}\nFairShare.setMaxWait = (waitMs) => { MAX_WAIT_FOR_SLOT_MS = waitMs; };`;
}

export const standIns: Plugin = {
  name: 'stand-ins',
  setup(build) {
    build.onResolve({ filter: /^\..*\.ts$/ }, ({ path, importer }) => {
      const fake = STAND_INS[relative(ROOT, join(dirname(importer), path))];
      return fake && join(FAKES, fake) !== importer ? { path: join(FAKES, fake) } : undefined;
    });
    build.onResolve({ filter: /^node:/ }, ({ path, importer }) =>
      path in BUILT_IN_STAND_INS && importer.startsWith(join(ROOT, 'src'))
        ? { path: BUILT_IN_STAND_INS[path], namespace: 'built-in' }
        : undefined,
    );
    build.onLoad({ filter: /src\/jobs\/fair-share\.ts$/ }, ({ path }) => ({
      contents: withAdjustableWait(path),
      loader: 'ts',
    }));
    // Through CommonJS, a function that the stand-in lacks is an error only if a node calls it.
    build.onLoad({ filter: /./, namespace: 'built-in' }, ({ path }) => ({
      contents: `module.exports = require('./${path}');`,
      resolveDir: FAKES,
    }));
    build.onResolve({ filter: /^(#wasm\/|piscina$|fastify$)/ }, ({ path }) => ({
      path,
      namespace: 'unused',
    }));
    build.onLoad({ filter: /./, namespace: 'unused' }, () => ({ contents: 'module.exports = {};' }));
  },
};
