// `--sample N` on one machine.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { DAMAGED } from './bad-inputs.ts';
import { bytes, lines, outputOf, succeed } from './shell.ts';

const CAT = 'maplejuice run --maple cat --juices 0';

test('it takes the first records across plain and compressed files, for any task count', async () => {
  const files = { 'in/a': '1\r\n2', 'in/b.gz': gzipSync(lines(50_000, (at) => at + 3)), 'in/c.gz': DAMAGED };
  for (const tasks of ['--maples 1', '--maples 7 --threads 2']) {
    const { stdout, stderr } = await succeed(`${CAT} in --sample 30000 ${tasks}`, files);
    expect(stdout).toBe(lines(30_000, (at) => at + 1));
    expect(stderr).toContain('This was a sample of at most the first 30000 records');
  }
  expect(await outputOf(`${CAT} in/a --sample 9`, files)).toBe('1\n2\n');
});

test('a header is no record, and a quoted row is one', async () => {
  const files = { 'a.csv': 'n,t\n1,"x\ny"\n2,5" nail\n', 'b.csv': 'n,t\n3,"p\n""q""\n"\n4,z\n' };
  const maple = `--maple 'echo "$MAPLEJUICE_INPUT $MAPLEJUICE_HEADER"; cat' --juices 0`;
  expect(await outputOf(`maplejuice run ${maple} a.csv b.csv --header --sample 3`, files)).toBe(
    'a.csv n,t\n1,"x\ny"\n2,5" nail\nb.csv n,t\n3,"p\n""q""\n"\n',
  );
});

test('text in another encoding is converted once', async () => {
  const files = { a: bytes('caf\xe9\nb\n') };
  expect(await outputOf(`${CAT} a --encoding latin1 --sample 1`, files)).toBe('café\n');
});

test('a file is one record under --no-split, and for a mapleFile', async () => {
  const module = 'export function mapleFile(file, emit) { emit("files", 1); }\nexport const juice = "sum";';
  const files = { 'in/a': '1\n2\n', 'in/b': '', 'in/c': '3\n4\n', 'in/d': '5\n', 'm.mjs': module };
  expect(await outputOf(`${CAT} in --no-split --sample 2`, files)).toBe('1\n2\n3\n4\n');
  expect(await outputOf('maplejuice run m.mjs in --sample 2', files)).toBe('files\t2\n');
});

test("a module's own sample cuts its first stage only", async () => {
  const module = `export const stages = [
    { maple(line, emit) { for (const word of line.split(' ')) emit(word, 1); }, options: { sample: 1 } },
    { maple(line, emit) { emit('words', 1); }, juice: 'sum', options: { sample: 1 } },
  ];`;
  expect(await outputOf('maplejuice run m.mjs a', { a: 'a b c\nd\n', 'm.mjs': module })).toBe('words\t3\n');
});

test.each([
  ['an endless pipe', `${CAT} - --sample 2 < <(yes)`],
  ['an endless compressed pipe', `${CAT} <(yes | gzip -1) --sample 2`],
  ['standard input that stays open', `mkfifo p; exec 3<>p; printf 'y\\ny\\n' >&3; ${CAT} - --sample 2 <p`],
  ['a named pipe that stays open', `mkfifo p; exec 3<>p; printf 'y\\ny\\n' >&3; ${CAT} p --sample 2`],
])('it ends on %s', async (_title, line) => {
  expect(await outputOf(line)).toBe('y\ny\n');
});

test('it stops reading an endless compressed pipe that is damaged', async () => {
  const line = `${CAT} <(head -c 10 a.gz; tr '\\0' '\\377' </dev/zero) b --sample 1 --skip-bad 1`;
  expect(await outputOf(line, { 'a.gz': DAMAGED, b: '1\n2\n' })).toBe('1\n');
});

test('a damaged file before the cut is set aside, and none of it counts', async () => {
  const files = { 'in/a.gz': DAMAGED, 'in/b': '1\n2\n' };
  expect(await outputOf(`${CAT} in --sample 200 --skip-bad 1`, files)).toBe('1\n2\n');
});
