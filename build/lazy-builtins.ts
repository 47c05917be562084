// An esbuild plugin that loads Node's heavier modules at their first use, not at their import.
// Most jobs need few of them, and each thread would pay for all.

import { createRequire } from 'node:module';
import type { Plugin } from 'esbuild';

const HEAVY_BUILTINS = /^node:(child_process|crypto|net|zlib)$/;
const NAMESPACE = 'lazy-builtin';

function standIn(builtin: string): string {
  const names = Object.keys(createRequire(import.meta.url)(builtin) as object);
  return `
    let loaded;
    for (const name of ${JSON.stringify(names)}) {
      const get = () => (loaded ??= require('${builtin}'))[name];
      Object.defineProperty(exports, name, { get, enumerable: true });
    }`;
}

export const lazyBuiltins: Plugin = {
  name: NAMESPACE,
  setup(build): void {
    // Code that calls `require` itself gets the real module, which it may mean to change.
    build.onResolve({ filter: HEAVY_BUILTINS }, ({ path, kind }) =>
      kind === 'import-statement' ? { path, namespace: NAMESPACE } : undefined,
    );
    build.onLoad({ filter: /./, namespace: NAMESPACE }, ({ path }) => ({ contents: standIn(path) }));
  },
};
