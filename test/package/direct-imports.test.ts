// The bundle loads only the files that define what is imported, not all that an index exports.

import { execFileSync } from 'node:child_process';
import { build } from 'esbuild';
import { expect, test } from 'vitest';
import { directImports } from '../../build/direct-imports.ts';
import { temporaryFolder } from '../support/folders.ts';

async function run(main: string) {
  const folder = temporaryFolder({
    'main.ts': main,
    'low/index.ts': [
      "export * from './heavy.ts';",
      "export * from './inner/index.ts';",
      "export {\n  type Size,\n  two as pair,\n} from './light.ts';",
    ].join('\n'),
    'low/heavy.ts': "console.log('heavy');\nexport const { odd } = { odd: 3 };",
    'low/light.ts': 'export type Size = number;\nexport const two = 2;',
    'low/inner/index.ts': "export * from './one.ts';",
    'low/inner/one.ts': 'export function one() { return 1; }',
  });
  const { outputFiles } = await build({
    entryPoints: [`${folder}/main.ts`],
    bundle: true,
    write: false,
    plugins: [directImports],
  });
  return execFileSync(process.execPath, { input: outputFiles[0].text, encoding: 'utf8' });
}

test('names are followed through indexes, stars and renamings', async () => {
  const main = "import {\n  one as first,\n  pair,\n  type Size,\n} from './low/index.ts';";
  expect(await run(`${main}\nconsole.log(String([first(), pair]));`)).toBe('1,2\n');
});

test('a name that cannot be followed still comes from the index', async () => {
  expect(await run("import { odd } from './low/index.ts';\nconsole.log(String(odd));")).toBe('heavy\n3\n');
});
