// The project's own lint configuration keeps tests of a path's prefix inside src/storage/location.ts.

import { ESLint } from 'eslint';
import typescript from 'typescript-eslint';
import { expect, test } from 'vitest';

const eslint = new ESLint({ overrideConfig: typescript.configs.disableTypeChecked });

test.each([
  ['src/cli/a.ts', "path.startsWith('sdfs:');", 1],
  ['src/cli/a.ts', 'path.startsWith(`sdfs:`);', 1],
  ['src/search/a.ts', "path.replace(/^sdfs:/, '');", 1],
  ['src/storage/local.ts', "const MARK = 'sdfs:';", 1],
  ['src/storage/location.ts', "path.startsWith('sdfs:');", 0],
  ['src/cli/a.ts', "print('Write sdfs:NAME.');", 0],
])('in %s, %s has %i faults', async (filePath, code, count) => {
  const [{ messages }] = await eslint.lintText(code, { filePath });
  expect(messages.filter(({ fatal }) => fatal)).toEqual([]);
  expect(messages.filter(({ ruleId }) => ruleId === 'no-restricted-syntax')).toHaveLength(count);
});
