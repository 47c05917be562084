// What the build changes in other people's code, to save memory and start-up time. Every thread of a node holds its
// bundle's text in memory for as long as it runs, and pays for each module that it loads.
//
// A patch finds its target by a path inside a package, which any release may change. So these packages are pinned in
// package.json, and the build stops if a patch matches nothing. build/pkg.ts patches pkg in the same way.

import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, join } from 'node:path';
import type { Metafile, Plugin } from 'esbuild';
import { ROOT } from './paths.ts';

export const PATCHED_PACKAGES = ['@yao-pkg/pkg', 'fastify', 'piscina', 'zod'] as const;

/** Fastify's JSON Schema compilers, which our HTTP servers turn off, and its fake requests for tests. */
export const UNUSED_FASTIFY_PACKAGES = [
  '@fastify/ajv-compiler',
  '@fastify/fast-json-stringify-compiler',
  'light-my-request',
];
/** This file exports all of zod's translations. zod imports its English messages by another path. */
const ZOD_TRANSLATIONS = 'node_modules/zod/v4/locales/index.js';
/** Piscina's main side and its threads both load these files, and must share one copy of them. */
const PISCINA_SHARED_FILES = ['symbols.js', 'common.js'];
const HEAVY_BUILTINS = /^node:(child_process|crypto|net|zlib)$/;

export function stalePatchError(
  name: (typeof PATCHED_PACKAGES)[number],
  target: string,
  patchFile: string = 'build/patches.ts',
): Error {
  return new Error(
    `The build's patch of ${name} no longer matches ${target}. ` +
      `Go back to the version of ${name} that it was written for, or adapt it in ${patchFile}.`,
  );
}

function externalImportsOf(inputs: Metafile['inputs']): string[] {
  return Object.values(inputs).flatMap(({ imports }) =>
    imports.flatMap(({ path, external }) => (external ? path : [])),
  );
}

/** An esbuild plugin that leaves out the parts of fastify and zod that we never call. */
export const withoutUnusedCode: Plugin = {
  name: 'without-unused-code',
  setup(build): void {
    const unused = new RegExp(`^(${UNUSED_FASTIFY_PACKAGES.join('|')})$`);
    build.onResolve({ filter: unused }, () => ({ external: true }));
    build.onLoad({ filter: new RegExp(`${ZOD_TRANSLATIONS}$`) }, () => ({ contents: 'export {};' }));
  },
};

/** Throws unless `withoutUnusedCode` met each of its targets among the inputs of all the bundles. */
export function checkUnusedCodeWasCut(inputs: Metafile['inputs']): void {
  const externals = externalImportsOf(inputs);
  for (const name of UNUSED_FASTIFY_PACKAGES)
    if (!externals.includes(name)) throw stalePatchError('fastify', `an import of ${name}`);
  if (!Object.keys(inputs).some((path) => path.endsWith(ZOD_TRANSLATIONS)))
    throw stalePatchError('zod', ZOD_TRANSLATIONS);
}

/** Copies Piscina under `folder`, with its main side joined into one file, which loads 10 ms sooner. */
export async function stagePiscina(folder: string, checkout: string = ROOT): Promise<void> {
  for (const part of ['package.json', 'dist']) {
    const path = join('node_modules/piscina', part);
    cpSync(join(checkout, path), join(folder, path), { recursive: true });
  }
  // Without a type, Node parses a thread's entry file twice, the first time to see whether it is an ES module.
  const manifest = join(folder, 'node_modules/piscina/package.json');
  const fields = JSON.parse(readFileSync(manifest, 'utf8')) as object;
  writeFileSync(manifest, JSON.stringify({ ...fields, type: 'commonjs' }));
  const dist = join(folder, 'node_modules/piscina/dist');
  const { build } = await import('esbuild');
  const { metafile } = await build({
    absWorkingDir: dist,
    entryPoints: ['index.js'],
    outfile: 'index.js',
    allowOverwrite: true,
    bundle: true,
    platform: 'node',
    external: PISCINA_SHARED_FILES.map((file) => join(dist, file)),
    metafile: true,
  });
  const externals = externalImportsOf(metafile.inputs).map((path) => basename(path));
  for (const file of PISCINA_SHARED_FILES)
    if (!externals.includes(file)) throw stalePatchError('piscina', `an import of dist/${file}`);
}

/** The source of a module that has the built-in's exports, and loads the built-in when one is first read. */
function lazyModuleFor(builtin: string): string {
  const names = Object.keys(createRequire(import.meta.url)(builtin) as object);
  return `
    let loaded;
    for (const name of ${JSON.stringify(names)}) {
      const get = () => (loaded ??= require('${builtin}'))[name];
      Object.defineProperty(exports, name, { get, enumerable: true });
    }`;
}

/** An esbuild plugin that loads Node's heavier modules at their first use, because most jobs need few of them. */
export const lazyBuiltins: Plugin = {
  name: 'lazy-builtin',
  setup(build): void {
    const namespace = 'lazy-builtin';
    // Code that calls `require` itself gets the real module, because it may mean to change it.
    build.onResolve({ filter: HEAVY_BUILTINS }, ({ path, kind }) =>
      kind === 'import-statement' ? { path, namespace } : undefined,
    );
    build.onLoad({ filter: /./, namespace }, ({ path }) => ({ contents: lazyModuleFor(path) }));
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
