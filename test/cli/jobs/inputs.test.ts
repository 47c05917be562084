// Which files a job reads, and in what order: folders, odd names, pipes and standard input.

import { expect, test } from 'vitest';
import { outputOf, usageErrorOf } from './shell.ts';

const NAME_EACH_LINE = `maplejuice run --juices 0 --maple 'while read -r l; do echo "$MAPLEJUICE_INPUT=$l"; done'`;

test('each file is mapped under the name that the user typed, in argument order', async () => {
  const names = ['r[1]', 'a b', 'a,b', '09:30', 'p%41', 'q?#', 'żółw', '-x', './$(id)'];
  const files = Object.fromEntries(names.map((name, index) => [name, `${index}\n`]));
  const line = `${NAME_EACH_LINE} -- ${names.map((name) => `'${name}'`).join(' ')}`;
  expect(await outputOf(line, files)).toBe(names.map((name, index) => `${name}=${index}\n`).join(''));
});

test('a folder is read recursively in name order, and a hidden file only when it is named', async () => {
  const files = {
    'tree/b': '3',
    'tree/a/z': '2',
    'tree/B': '1',
    'tree/.DS_Store': 'hidden',
    'tree/_SUCCESS': 'x',
    'tree/.git/config': 'x',
  };
  const listing = 'tree/B=1\ntree/a/z=2\ntree/b=3\n';
  expect(await outputOf(`${NAME_EACH_LINE} tree tree/ tree/.DS_Store`, files)).toBe(
    `${listing}${listing}tree/.DS_Store=hidden\n`,
  );
});

test('links are followed', async () => {
  const files = { 'tree/a': 'x', outside: 'y' };
  expect(await outputOf('ln -s ../outside tree/b; maplejuice run sort tree', files)).toBe('x\ny\n');
});

test('3,000 files are read with 256 descriptors', async () => {
  const files = Object.fromEntries(Array.from({ length: 3000 }, (_, index) => [`many/${index}`, 'fig\n']));
  expect(await outputOf('ulimit -n 256; maplejuice run wordcount many', files)).toBe('fig\t3000\n');
});

test('programs and runs do not use up descriptors either', async () => {
  const files = Object.fromEntries(Array.from({ length: 150 }, (_, index) => [`many/${index}`, 'fig\t1\n']));
  const line = 'ulimit -n 128; maplejuice run --maple cat --juice sum --maples 150 --threads 2 many';
  expect(await outputOf(line, files)).toBe('fig\t150\n');
});

test('standard input, pipes and files mix, and a pipe may be compressed', async () => {
  const line = `mkfifo fifo; echo 3 >fifo &
    echo 1 | maplejuice run --maple cat --juices 0 - <(echo 2 | gzip) fifo file`;
  expect(await outputOf(line, { file: '4' })).toBe('1\n2\n3\n4\n');
});

test('standard input may be a file, go by its path, or be empty', async () => {
  const line = `maplejuice run sort - <in && cat in | maplejuice run sort /dev/stdin && maplejuice run sort - </dev/null`;
  expect(await outputOf(line, { in: 'b\na\n' })).toBe('a\nb\na\nb\n');
});

test('a second attempt reads a pipe again', async () => {
  const line = `echo fig | maplejuice run --maple "cat; ! mkdir $PWD/tried" -`;
  expect(await outputOf(line)).toBe('fig\n');
});

test.each([
  ['in absent', 'Cannot read absent: no such file or directory.'],
  ['- -', 'Standard input (-) can be read only once.'],
  ['- <.', 'Standard input (-) is a folder.'],
])('the input %s is refused before any work', async (inputs, message) => {
  expect(await usageErrorOf(`maplejuice run sort ${inputs}`, { in: 'x' })).toContain(message);
});
