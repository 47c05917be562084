import { log } from '@yao-pkg/pkg/lib-es5/log.js';
import { expect, onTestFinished, test, vi } from 'vitest';
import { dropNeedlessWarnings } from '../../build/pkg.ts';

test('the build warns of a missing module, unless it is left out on purpose', () => {
  const printed = vi.spyOn(console, 'log').mockImplementation(() => undefined);
  onTestFinished(() => printed.mockRestore());
  dropNeedlessWarnings();
  for (const name of ['light-my-request', '@fastify/ajv-compiler', '@napi-rs/nice', 'piscina'])
    log.warn(`Cannot find module '${name}' from 'dist'`);
  expect(printed.mock.calls).toEqual([[expect.stringContaining("'piscina'")]]);
});
