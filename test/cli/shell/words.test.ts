import { homedir } from 'node:os';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { shellWord } from '../../../src/base/index.ts';
import { complete } from '../../../src/cli/shell/console.ts';
import { splitLine } from '../../../src/cli/shell/words.ts';
import { buildProgram } from '../../../src/cli/program.ts';
import { temporaryFolder } from '../../support/folders.ts';

test.each([
  ['\ufeff  put\ta   b ', ['put', 'a', 'b']],
  [`put 'a b' "c \\"d\\" \\w" e\\ f ''`, ['put', 'a b', 'c "d" \\w', 'e f', '']],
  ['get q?#x r[1]* $HOME # a comment, with a " in it', ['get', 'q?#x', 'r[1]*', '$HOME']],
  ["grep -E a|b '|' '#'", ['grep', '-E', 'a|b', '|', '#']],
  ["put ~/a '~/b' ~c", ['put', `${homedir()}/a`, '~/b', '~c']],
  ['maplejuice ml', ['ml']],
  ['# nothing', []],
])('%j', (line, words) => {
  expect(splitLine(line)).toEqual(words);
});

test('a word that a command prints for a shell is read back as it was', async () => {
  const word = fc.string({ unit: fc.constantFrom(...`a $'"\\x0\n\t\x1b\u0085é#~|`) });
  await fc.assert(
    fc.property(fc.array(word), (words) => {
      expect(splitLine(['run', ...words].map(shellWord).join(' '))).toEqual(['run', ...words]);
    }),
    { seed: 1 },
  );
});

test.each([
  ["put it's x", /Close the quote/],
  ['put "a', /Close the quote/],
  ['ls | head', /no pipes/],
  ['get a >b', /no pipes or redirection/],
  ['m\0l\0', /UTF-8/],
  ['x'.repeat(200_000), /at most/],
])('a line is refused (%#)', (line, message) => {
  expect(() => splitLine(line)).toThrow(message);
});

test('any words come back from single quotes as they were', async () => {
  const quoted = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;
  await fc.assert(
    fc.property(fc.array(fc.string()), (words) => {
      expect(splitLine(['put', ...words].map(quoted).join(' '))).toEqual(['put', ...words]);
    }),
    { seed: 1 },
  );
});

test('Tab offers commands, options and paths, but no command that a console refuses', async () => {
  const folder = temporaryFolder({ 'my books/a': '', 'my list': '', '.hidden': '' });
  const offers = async (line: string) => (await complete(buildProgram(true), line))[0];
  expect(await offers('intro')).toEqual(['introducer ']);
  expect(await offers('help lea')).toEqual(['leave ']);
  expect(await offers('')).not.toContain('node ');
  expect(await offers('grep --ign')).toEqual(['--ignore-case ']);
  expect(await offers('streaming --res')).toEqual(['--resume ']);
  expect(await offers('maple --inc')).toEqual(['--incremental ']);
  expect(await offers(`run sort ${folder}/`)).toEqual([`${folder}/my\\ books/`, `${folder}/my\\ list `]);
  expect(await offers(`run sort ${folder}/my\\ b`)).toEqual([`${folder}/my\\ books/`]);
});
