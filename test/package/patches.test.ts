// The packages that the build patches are pinned, and a patch that matches nothing stops the build.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { log } from '@yao-pkg/pkg/lib-es5/log.js';
import { expect, onTestFinished, test, vi } from 'vitest';
import { PATCHED_PACKAGES, checkUnusedCodeWasCut, stagePiscina } from '../../build/patches.ts';
import { OUT } from '../../build/paths.ts';
import { dropNeedlessWarnings } from '../../build/pkg.ts';
import packageJson from '../../package.json' with { type: 'json' };
import { temporaryFolder } from '../support/folders.ts';

test.each(PATCHED_PACKAGES)('%s is pinned to an exact version', (name) => {
  expect({ ...packageJson.dependencies, ...packageJson.devDependencies }[name]).toMatch(/^\d+\.\d+\.\d+$/);
});

test.each([
  ['fastify', '@fastify/ajv-compiler'],
  ['fastify', '@fastify/fast-json-stringify-compiler'],
  ['fastify', 'light-my-request'],
  ['zod', 'locales/index.js'],
])('the build stops if %s renames %s', (name, target) => {
  const inputs = readFileSync(join(OUT, 'imports.json'), 'utf8');
  checkUnusedCodeWasCut(JSON.parse(inputs));
  expect(() => checkUnusedCodeWasCut(JSON.parse(inputs.replaceAll(target, 'renamed')))).toThrow(
    new RegExp(`patch of ${name} no longer matches .*${target}`),
  );
});

test('the build stops if Piscina renames a file that its threads share', async () => {
  await stagePiscina(temporaryFolder());
  const checkout = temporaryFolder({
    'node_modules/piscina/package.json': '{}',
    'node_modules/piscina/dist/index.js': 'require("./symbols"); require("./shared");',
    'node_modules/piscina/dist/symbols.js': '',
    'node_modules/piscina/dist/shared.js': '',
  });
  await expect(stagePiscina(temporaryFolder(), checkout)).rejects.toThrow(
    'patch of piscina no longer matches an import of dist/common.js',
  );
});

test('the build warns of a missing module, unless it is left out on purpose', () => {
  const printed = vi.spyOn(console, 'log').mockImplementation(() => undefined);
  onTestFinished(() => printed.mockRestore());
  dropNeedlessWarnings();
  for (const name of ['light-my-request', '@fastify/ajv-compiler', '@napi-rs/nice', 'piscina'])
    log.warn(`Cannot find module '${name}' from 'dist'`);
  expect(printed.mock.calls).toEqual([[expect.stringContaining("'piscina'")]]);
});
