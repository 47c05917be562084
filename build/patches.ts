// Keeps the bundles small. Every thread of a node holds its bundle's text in memory for as long as it runs.

import { readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import type { Plugin } from 'esbuild';

/** Fastify's JSON Schema compilers, which `createHttpApp` turns off, and its fake requests for tests. */
export const UNUSED_PACKAGES = /^(@fastify\/(ajv|fast-json-stringify)-compiler|light-my-request)$/;
/** zod's English messages are imported by themselves. */
const ZOD_TRANSLATIONS = /node_modules\/zod\/v4\/locales\/index\.js$/;

export const withoutUnusedCode: Plugin = {
  name: 'without-unused-code',
  setup(build): void {
    build.onResolve({ filter: UNUSED_PACKAGES }, () => ({ external: true }));
    build.onLoad({ filter: ZOD_TRANSLATIONS }, () => ({ contents: 'export {};' }));
  },
};

/**
 * One character beyond Latin-1 makes V8 keep a whole file at two bytes a character. esbuild escapes them, except
 * in comments, regular expressions and tagged templates. Only a template's `raw` text could tell the difference.
 */
export function escapeWideCharacters(path: string): void {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  writeFileSync(path, readFileSync(path, 'utf8').replace(/[\u0100-\uffff]/g, escape));
}

// An esbuild plugin that loads Node's heavier modules at their first use, not at their import.
// Most jobs need few of them, and each thread would pay for all.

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
