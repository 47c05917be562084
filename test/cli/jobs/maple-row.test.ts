// Programs that take rows, through the command.

import { zstdCompressSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { errorOf, outputOf } from './shell.ts';

const COPY = { 'copy.mjs': 'export const mapleRow = (row, emit) => emit(row);' };

test('emit(row) gives back exact numbers, and the order of fields named by years', async () => {
  const line = '{"id":18446744073709551615,"2024":0.1000000000000000000001,"x":{"ids":[9007199254740993]}}';
  const files = {
    ...COPY,
    'a.csv': 'name,2024,2023,__proto__\nx,007,2,p\n',
    'b.ndjson.zst': zstdCompressSync(`\ufeff${line}\r\n\r\n${line}`),
  };
  expect(await outputOf('maplejuice run copy.mjs a.csv b.ndjson.zst --juices 0', files)).toBe(
    `{"name":"x","2024":"007","2023":"2","__proto__":"p"}\n${line}\n${line}\n`,
  );
});

test("a module's own JSON.stringify writes exact numbers too", async () => {
  const line = '{"id":9007199254740993,"x":0.1000000000000000000001}';
  const files = {
    'a.jsonl': line,
    'm.mjs': 'export const mapleRow = (row, emit) => emit(row.id, JSON.stringify(row));',
  };
  expect(await outputOf('maplejuice run m.mjs a.jsonl', files)).toBe(`9007199254740993\t${line}\n`);
});

test('juice and finish emit objects, which a later stage takes as rows', async () => {
  const module = `export const stages = [
    {
      mapleRow: (row, emit) => emit(row.shop, [Number(row.amount)]),
      juice: (shop, values, emit) => emit({ shop, amounts: [...values].flatMap((value) => JSON.parse(value)) }),
    },
    {
      mapleRow(row) { counts.push(row.amounts.length); },
      finish: (emit) => emit({ counts }),
      options: { maples: 1 },
    },
  ];
  const counts = [];`;
  const files = { 'm.mjs': module, 'a.tsv': 'shop\tamount\nb\t1\na\t2\nb\t3\n' };
  expect(await outputOf('maplejuice run m.mjs a.tsv', files)).toBe('{"counts":[1,2]}\n');
});

test("what JSON cannot hold fails the job with the input's line", async () => {
  const files = {
    'a.csv': 'n\n1\nx\n',
    'm.mjs': 'export const mapleRow = (row, emit) => emit({ n: row.n * 2 });',
  };
  expect(await errorOf('maplejuice run m.mjs a.csv', files)).toMatch(
    /emitted NaN at \.n,[^]*a\.csv[^]*\b3\b/,
  );
});

test('with --call file, the rows of a CSV file come in a file that is named for JSON Lines', async () => {
  const run = 'maplejuice run --rows --call file --maple basename a.csv';
  expect(await outputOf(run, { 'a.csv': 'n\n1\n' })).toBe('a.jsonl\n');
});

test.each([
  ['mapleRow', ''],
  ['maple', '--rows'],
])('the input that %s has passed does not pile up in the old generation', async (name, flag) => {
  const module = `import { getHeapSpaceStatistics } from 'node:v8';
    const sizes = [];
    let count = 0;
    export function ${name}() {
      if (count++ % 10000 === 0)
        sizes.push(getHeapSpaceStatistics().find((space) => space.space_name === 'old_space').space_used_size);
    }
    export const finish = (emit) => emit(String((Math.max(...sizes) - sizes[0]) / 2 ** 20));`;
  const files = { 'm.mjs': module, 'a.csv': `id,note\n${`1,${'text '.repeat(16)}\n`.repeat(400_000)}` };
  const grownMib = Number(await outputOf(`maplejuice run m.mjs a.csv ${flag} --maples 1 --juices 0`, files));
  expect(grownMib).toBeLessThan(5);
});

test.each(['', '--skip-bad 1'])(
  'limitSortMemory makes a task spill, to the same result: %s',
  async (flag) => {
    const module = `export const setup = (context) => context.limitSortMemory(Number(context.env.BYTES));
    export const mapleRow = (row, emit) => emit(row.id, row);`;
    const files = {
      'm.mjs': module,
      'a.csv': `id\n${Array.from({ length: 5000 }, (_, id) => id % 999).join('\n')}`,
    };
    const run = (bytes) =>
      `maplejuice run m.mjs a.csv ${flag} --env BYTES=${bytes} -o ${bytes}.out 2>&1 | grep -c spills`;
    expect(await outputOf(`${run(0)}; ${run(1e12)}; cmp 0.out ${1e12}.out`, files)).toBe('1\n0\n');
  },
);
