// Shards, files by key and formats on a cluster.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';
import { lines } from './shell.ts';

/** It spans several strides, and one key has most of it. */
const ROWS = lines(40_000, (index) => {
  const key = index % 10 > 0 ? 'big' : ['', 'a/b', 'Zürich', 'zürich', '_SUCCESS', '\x01'][(index / 10) % 6];
  return `${key}\t${JSON.stringify({ id: index, text: 'x'.repeat(150), ...(index === 39_999 && { late: '=1' }) })}`;
});
const { shell, ok } = sharedCluster(
  2,
  { in: ROWS, 'in.csv': 'k,n\na,1\nb,2\na,3\n' },
  'maplejuice put in in',
);

test.each([
  ['shards', "'/part-{n}.jsonl.zst' --shards 16"],
  ['keys', "'/day={key}/report.csv.gz' --output-format csv"],
])('%s have the bytes of a local job, in SDFS and when they are fetched', async (name, rest) => {
  const job = 'run --maple cat';
  await ok(
    `here ${job} in --threads 1 -o ${name}-ours${rest}
     maplejuice ${job} sdfs:in -o ${name}-fetched${rest}
     maplejuice ${job} sdfs:in -o sdfs:${name}${rest}
     maplejuice getdir ${name} ${name}-stored
     diff -r ${name}-ours ${name}-fetched; diff -r ${name}-ours ${name}-stored`,
  );
});

test('one file has one header, and the summary counts the guarded cells', async () => {
  const job = 'run --maple cat --output-format csv';
  const { stdout } = await ok(
    `maplejuice ${job} sdfs:in -o sdfs:one --json; cmp <(maplejuice cat one) <(here ${job} in)`,
  );
  expect(JSON.parse(stdout)).toMatchObject({ guardedCells: 1 });
});

test('juice takes the separator of its PREFIX for keys and for fields', async () => {
  const { stdout } = await ok(
    `maplejuice put in.csv in.csv; maplejuice maple cat 1 p in.csv --separator , --header
     maplejuice juice sum 1 p 'sums/{key}.tsv' delete_input=1 --output-columns k,total; maplejuice cat sums/a.tsv`,
  );
  expect(stdout).toMatch(/k\ttotal\na\t4\n$/);
});

test('a line that does not fit fails the job, and leaves no output', async () => {
  const { status, stderr } = await shell(
    'maplejuice run --maple \'tr x "\\t"\' sdfs:in --output-columns a -o sdfs:bad.csv',
  );
  expect([status, (await shell('maplejuice cat bad.csv')).status]).toEqual([1, 1]);
  expect(stderr).toMatch(/--output-columns has 1 name, but/);
});
