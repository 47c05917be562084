// `--input TAG=PATH`.

import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { errorOf, lines, outputOf, rerunOf, resumeOf, succeed, usageErrorOf } from './shell.ts';

const FILES = { a: '1\n', 'day=1/b': '2\n', c: '3\n' };
const SHOW = `--maple 'sed "s/^/k\\t\${MAPLEJUICE_TAG-none} /"'`;

test("a key's values come in the order in which tagged and plain inputs were typed", async () => {
  const inputs = '--input z=c a -qo out --input=y=day=1 --input z=a -- c';
  expect(
    await outputOf(`MAPLEJUICE_TAG=outer maplejuice run ${SHOW} --maples 3 ${inputs}; cat out`, FILES),
  ).toBe('k\tz 3\nk\tnone 1\nk\ty 2\nk\tz 1\nk\tnone 3\n');
});

test('a module sees each tag of a file that is read twice, and none in its juice', async () => {
  const module = `export const maple = (line, emit, { tag, env }) => emit('k', tag + ' ' + env.MAPLEJUICE_TAG);
    export const juice = (key, values, emit, { tag }) => emit([...values, tag].map(String).join());`;
  const line = 'maplejuice run m.mjs --input x=a --input y=a a --maples 1';
  expect(await outputOf(line, { ...FILES, 'm.mjs': module })).toBe('x x,y y,undefined undefined,undefined\n');
});

test('a pipe and the file in which a sample ends keep their tags', async () => {
  const line = `echo 0 | maplejuice run ${SHOW} --input x=- --input y=n --sample 3`;
  expect(await outputOf(line, { n: lines(9, (n) => n + 1) })).toBe('k\tx 0\nk\ty 1\nk\ty 2\n');
});

test.each([
  ['--input a', '--input takes TAG=PATH'],
  ['--input =a', '--input takes TAG=PATH'],
  ['--input ./day=1', '--input takes TAG=PATH'],
  ['--input x=', 'has no path'],
  ['--input x=- --input y=-', 'can be read only once'],
  ['--input x=<(echo 1) --input y=/dev/fd/63', 'can be read only once'],
])('%s is refused', async (words, message) => {
  expect(await usageErrorOf(`maplejuice run sort ${words}`, FILES)).toContain(message);
});

test('work that was kept under one tag is not reused under another', async () => {
  const folder = temporaryFolder(FILES);
  const run = async (inputs) => {
    await succeed(`maplejuice run ${SHOW} ${inputs} --incremental -o out --force`, folder);
    return outputOf('cut -f2 out | paste -s', folder);
  };
  expect(await run('--input x=a --input y=c')).toBe('x 1\ty 3\n');
  expect(await run('--input y=c --input y=a --input x=a')).toBe('y 3\ty 1\tx 1\n');
  expect(await run('a')).toBe('none 1\n');
});

test('the commands of a failure report keep the tags', async () => {
  const folder = temporaryFolder({
    ...FILES,
    'm.sh': '#!/bin/sh\necho $MAPLEJUICE_TAG; test $MAPLEJUICE_TAG = x\n',
  });
  const report = await errorOf(
    'maplejuice run --maple m.sh --input x=a --input y=a --maples 2 --attempts 1',
    folder,
  );
  await succeed(`printf '#!/bin/sh\\necho $MAPLEJUICE_TAG\\n' > m.sh`, folder);
  expect(await outputOf(rerunOf(report), folder)).toBe('y\n');
  expect(await outputOf(resumeOf(report), folder)).toBe('x\ny\n');
});

test('a bad record is sought under its tag', async () => {
  const maple = `--maple 'awk "/2/ && ENVIRON[\\"MAPLEJUICE_TAG\\"] == \\"y\\" { exit 1 } 1"'`;
  const line = `maplejuice run ${maple} --juices 0 --input x=n --input y=n --skip-bad 1 --rejects bad`;
  expect(await outputOf(line, { n: '1\n2\n3\n' })).toBe('1\n2\n3\n1\n3\n');
});
