// Keeps the bundles small. Every thread of a node holds its bundle's text in memory for as long as it runs.

import { readFileSync, writeFileSync } from 'node:fs';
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
