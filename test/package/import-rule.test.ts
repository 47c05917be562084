// The project's own lint configuration refuses each import that breaks the layers.

import { ESLint } from 'eslint';
import typescript from 'typescript-eslint';
import { expect, test } from 'vitest';

const eslint = new ESLint({ overrideConfig: typescript.configs.disableTypeChecked });

async function faultsOf(filePath: string, code: string) {
  const [{ messages }] = await eslint.lintText(code, { filePath });
  expect(messages.filter(({ fatal }) => fatal)).toEqual([]);
  return messages.filter(({ ruleId }) => ruleId === 'maplejuice/imports').map(({ messageId }) => messageId);
}

test.each([
  ['src/net/a.ts', "import { a } from '../sdfs/methods.ts';", 'upward'],
  ['src/net/a.ts', "import type { A } from '../sdfs/methods.ts';", 'upward'],
  ['src/net/a.ts', "export * from '../sdfs/methods.ts';", 'upward'],
  ['src/net/a.ts', "export { a } from '../sdfs/methods.ts';", 'upward'],
  ['src/net/a.ts', "await import('../sdfs/methods.ts');", 'upward'],
  ['src/net/a.ts', "type A = import('../sdfs/methods.ts').A;", 'upward'],
  ['src/workers/shuffle/a.ts', "import '../../jobs/spec.ts';", 'upward'],
  ['src/web/a.ts', "import '../graph/server.ts';", 'sideways'],
  ['src/graph/a.ts', "import '../web/routes.ts';", 'sideways'],
  ['src/cli/a.ts', "import '../jobs/scheduler.ts';", 'inside'],
  ['src/cli/a.ts', "import '../workers/shuffle/merge.ts';", 'inside'],
  ['exe_src/a.ts', "import '../src/base/index.ts';", 'application'],
  ['src/other/a.ts', "import '../base/index.ts';", 'unlisted'],
  ['src/cli/a.ts', "import '../../bench/main.ts';", 'unlisted'],
  ['src/base/errors.ts', "import './index.ts';", 'circle'],
])('%s may not hold %s', async (file, code, fault) => {
  expect(await faultsOf(file, code)).toEqual([fault]);
});

test.each([
  ['src/node/a.ts', "import '../web/routes.ts';"],
  ['src/cli/run/a.ts', "import '../../net/method.ts';"],
  ['src/workers/shuffle/a.ts', "import '../kernel/kernel.ts';"],
  ['src/workers/a.ts', "import '../../exe_src/index.ts';"],
  ['src/base/errors.ts', "import type { A } from './index.ts';"],
  ['exe_src/a.ts', "import type { Emit } from '../src/base/module.ts';"],
])('%s may hold %s', async (file, code) => {
  expect(await faultsOf(file, code)).toEqual([]);
});
