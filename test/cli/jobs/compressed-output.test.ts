// An output's name says how it is compressed.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { zstdDecompressSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { errorOf, lines, outputOf, succeed, usageErrorOf } from './shell.ts';

const SORTED = lines(3000, (index) => 10_000 + index);
const FILES = { in: SORTED, empty: '' };

test.each([
  'sort in --juices 3',
  'sort in --juices 3 --partitioner hash',
  '--maple cat in --maples 3 --juices 0',
  '--maple cat in --maples 1 --task maple-1',
])('run %s -o x.gz writes what gzip reads', async (args) => {
  expect(await outputOf(`maplejuice run ${args} -o x.gz && gzip -dc x.gz`, FILES)).toBe(SORTED);
});

test('a task that writes more than one member loses nothing', async () => {
  await succeed(
    'seq 1500000 > in; maplejuice run --maple cat in --maples 1 --juices 0 -o X.GZ; gzip -dc X.GZ | cmp - in',
  );
});

test('-o x.zst writes zstd, which a job reads back', async () => {
  const folder = temporaryFolder(FILES);
  await succeed(
    'maplejuice run sort in --juices 1 -o one.zst; maplejuice run sort in --juices 3 -o x.zst',
    folder,
  );
  expect(zstdDecompressSync(readFileSync(join(folder, 'one.zst'))).toString()).toBe(SORTED);
  expect(await outputOf('maplejuice run sort x.zst', folder)).toBe(SORTED);
});

test.each(['sort empty', '--maple true in', 'grep in --env PATTERN=none'])(
  'run %s has no lines, and still writes a valid gzip file',
  async (args) => {
    expect(await outputOf(`maplejuice run ${args} -o x.gz && test -s x.gz && gzip -dc x.gz`, FILES)).toBe('');
  },
);

test.each([
  ['x.parquet', 'Parquet'],
  ['x.bz2', '.bz2 files'],
  ['x.tar.gz', '.tar.gz files'],
])('-o %s is refused by name', async (name, format) => {
  expect(await usageErrorOf(`maplejuice run sort in -o ${name}`, FILES)).toContain(
    `jobs do not write ${format}`,
  );
});

test.each(["--maple cat --juice 'gzip -c'", '--maple gzip --juices 0'])(
  'with %s, the job fails at once and points to -o x.gz',
  async (programs) => {
    expect(await errorOf(`maplejuice run ${programs} in`, FILES)).toMatch(
      /gzip.*-o \S+\.gz[^]*after 1 attempt/,
    );
  },
);

test('a program that prints a zlib stream fails the job too', async () => {
  const juice =
    'python3 -c "import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))"';
  expect(await errorOf(`maplejuice run --maple cat --juice '${juice}' in`, FILES)).toContain(
    'compressed with deflate',
  );
});
