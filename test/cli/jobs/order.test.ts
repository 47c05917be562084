// `--order-by`, `--limit` and `--sort-values-by`.

import { expect, test } from 'vitest';
import { errorOf, lines, outputOf, succeed, usageErrorOf } from './shell.ts';

const SORT = `LC_ALL=C sort -s -t $'\\t'`;
const PAIRS = lines(
  20_000,
  (index) => `k${(index * 7) % 13}\t${((index * 31) % 101) - 50}\t${20_000 - index}`,
);
const FILES = {
  in: PAIRS,
  'list.mjs': `export const juice = (key, values, emit) => { for (const value of values) emit(key, value); };`,
  'first.mjs': `export const maple = (line, emit) => emit(...line.split('\\t', 2));
    export const juice = (key, values, emit) => emit(key, values.next().value), combine = juice;
    export const options = { sortValuesBy: '1nr' };`,
};

test.each([
  ['--maples 1 --order-by 2nr,1', '-k2,2nr -k1,1'],
  ['--maples 5 --order-by 2n --memory 200K', '-k2,2n'],
  ['--maples 5 --order-by 2nr --limit 300', '-k2,2nr | sed -n 1,300p'],
  ['--maples 5 --order-by 1r --limit 100000', '-k1,1r'],
])('%s gives what sort gives, with ties in input order', async (flags, rest) => {
  await succeed(`cmp <(maplejuice run --maple cat --juices 0 in ${flags}) <(${SORT} in ${rest})`, FILES);
});

const SALES = { 'sales.csv': 'country,amount\nDE,9\nNO,10\nSE,2\n', 'none.csv': 'country,amount\n' };
const GROUP = 'maplejuice run group --env BY=country --env AGG=sum:amount';

test.each([
  ['JSON rows', '{"w":"a","n":3}\n{"w":"b","n":10}\n{"w":"c"}', 'n,w', 'n,w\n10,b\n3,a\n,c\n'],
  ['keys and objects', 'a\t{"x":9,"n":3}\nb\t{"n":10}\nc\t{"x":1}', 'w,n,x', 'w,n,x\nb,10,\na,3,9\nc,,1\n'],
  ['arrays', '["a",3]\n["b", 10]', 'w,n', 'w,n\nb,10\na,3\n'],
  ['keys and arrays', 'a\t[9,3]\nb\t[1,10]', 'w,x,n', 'w,x,n\nb,1,10\na,9,3\n'],
])('a name in --order-by means the column of that name, for %s', async (_kind, text, columns, expected) => {
  const flags = `--order-by n:nr --limit 5 --output-format csv --output-columns ${columns}`;
  expect(await outputOf(`maplejuice run --maple cat in ${flags}`, { in: text })).toBe(expected);
});

test('--order-by takes the names that a header gets by default', async () => {
  const command = 'maplejuice run wordcount in --order-by value:nr,key:r --output-format csv';
  expect(await outputOf(command, { in: 'a b c a' })).toBe('key,value\na,2\nc,1\nb,1\n');
});

test.each(['--order-by amount:nr', '--order-by 3', '--output-columns country,total'])(
  'group refuses %s before any work',
  async (flag) => {
    expect(await usageErrorOf(`${GROUP} sales.csv ${flag} -o x.csv`, SALES)).toContain(
      'the rows of the result have "country", "sum_amount"',
    );
  },
);

test('a group with no rows still has its header', async () => {
  const command = `${GROUP} none.csv --order-by sum_amount:nr -q -o x.csv; cat x.csv`;
  expect((await succeed(command, SALES)).stdout).toBe('country,sum_amount\n');
});

test.each([
  ['--order-by 9', '--order-by 2nr', 'b\t10\na\t3\nc\t2\n', 2],
  ['--order-by 9', '', 'a\t3\nb\t10\nc\t2\n', 2],
  ['--order-by 9 --limit 1', '--order-by 2n --limit 2', 'c\t2\na\t3\n', 1],
  [
    '--order-by 1r --output-format csv --output-columns k',
    '--order-by 2n --output-format csv',
    'key,value\nc,2\na,3\nb,10\n',
    2,
  ],
  [
    '--limit 1 --output-format csv --output-columns k',
    '--output-format csv',
    'key,value\na,3\nb,10\nc,2\n',
    1,
  ],
])(
  'after %s has failed, --resume with "%s" keeps the work that still fits',
  async (slip, mended, result, reusedTasks) => {
    const job = 'maplejuice run --maple cat --juice cat in -o out --json';
    const { stdout } = await succeed(`! ${job} ${slip} > /dev/null; ${job} ${mended} --resume; cat out`, {
      in: 'c\t2\nb\t10\na\t3\n',
    });
    expect(stdout.slice(-result.length - 2)).toBe(`}\n${result}`);
    expect(JSON.parse(stdout.slice(0, -result.length))).toMatchObject({ maples: 1, juices: 1, reusedTasks });
  },
);

test.each([
  ['join sales.csv none.csv --env ON=amount --order-by amount', 'sales.country,amount,none.country\n'],
  ['join none.csv none.csv --env ON=country', 'country,left.amount,right.amount\n'],
  ['group empty.csv --env AGG=count,sum:amount', 'count,sum_amount\n0,\n'],
])('%s writes a header, though its input gives no rows', async (job, expected) => {
  const { stdout } = await succeed(`maplejuice run ${job} -q -o x.csv; cat x.csv`, {
    ...SALES,
    'empty.csv': '',
  });
  expect(stdout).toBe(expected);
});

test('--limit alone keeps the first lines, of a compressed result too', async () => {
  await succeed(
    `maplejuice run sort in --juices 3 --limit 9000 -o x.gz; cmp <(gzip -dc x.gz) <(${SORT} in | sed -n 1,9000p)
     maplejuice run sort in --limit 0 -o none.gz; gzip -dc none.gz | cmp - /dev/null`,
    FILES,
  );
});

test('an order of the result is no part of the work that --incremental keeps', async () => {
  const run = 'maplejuice run --maple cat --juices 0 in --incremental --json -o out --force';
  const summary = await outputOf(
    `${run} --limit 1 >/dev/null; ${run} --order-by 3n; cmp out <(tac in)`,
    FILES,
  );
  expect(JSON.parse(summary).reusedTasks).toBe(1);
});

test("fields go by the job's separator", async () => {
  const output = await outputOf('maplejuice run --maple cat --separator , in --order-by 2n', {
    in: 'a b,10\nc,9\n',
  });
  expect(output).toBe('c,9\na b,10\n');
});

test.each([
  ['--order-by 4n --maples 3 --juices 3', /--order-by names field 4, but no line .* One is "k/],
  ['--order-by amount:n --limit 2', /--order-by names the field "amount"/],
  ['--sort-values-by 3 --juices 3', /--sort-values-by names field 3, but no value/],
])('%s names a field that no line has, and fails', async (flags, message) => {
  expect(await errorOf(`maplejuice run --maple cat in ${flags}`, FILES)).toMatch(message);
});

test.each([
  '--juice cat --maples 4 --juices 3',
  '--juice cat --call file --memory 200K',
  '--juice list.mjs --maples 3 --juices 2 --partitioner hash',
  '--maples 3 --juices 2 --partitioner hash',
])('with %s, --sort-values-by orders values, with ties in input order', async (flags) => {
  await succeed(
    `cmp <(maplejuice run --maple cat in ${flags} --sort-values-by 1nr) <(${SORT} -k1,1 -k2,2nr in)`,
    FILES,
  );
});

test('a combiner gets its values in that order too', async () => {
  expect(await outputOf('maplejuice run first.mjs in --maples 3 | cut -f2 | uniq', FILES)).toBe('50\n');
});

test.each(['a', 'A', '::'])('values are ordered under the separator %s', async (separator) => {
  const files = { in: 'x,10\n,2\nx,9\n,1\nx\n'.replaceAll(',', separator) };
  expect(
    await outputOf(`maplejuice run --maple cat in --separator ${separator} --sort-values-by 1n`, files),
  ).toBe(',1\n,2\nx\nx,9\nx,10\n'.replaceAll(',', separator));
});

test.each([
  ['--order-by 0', '--order-by must be'],
  ['--juices 0 --sort-values-by 1', 'use --order-by'],
])('%s is refused', async (flags, message) => {
  expect(await usageErrorOf(`maplejuice run --maple cat in ${flags}`, FILES)).toContain(message);
});
