// `--sample N` counts rows in a job that reads them.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { ORDERS, fixture, jsonLines } from '../../workers/rows/parquet/read.ts';
import { errorOf, outputOf } from './shell.ts';

const CAT = 'maplejuice run --maple cat --juices 0';

test('a header, a title and an empty row are no records, and a quoted row is one', async () => {
  const files = {
    'a.csv': 'Title\r\nn;t\r\n\r\n1;"x\r\ny\rz"\r\n;\r\n2;b\r\n',
    'b.csv.gz': gzipSync('Title\rt,n\r"p\nq",3\rr,4\r'),
  };
  const all = (await outputOf(`${CAT} --skip-rows 1 a.csv b.csv.gz`, files)).split(/(?<=\n)/);
  expect(all).toHaveLength(4);
  for (const count of [1, 3]) {
    expect(await outputOf(`${CAT} --skip-rows 1 a.csv b.csv.gz --sample ${count}`, files)).toBe(
      all.slice(0, count).join(''),
    );
  }
});

test('a bad row counts, and keeps its line', async () => {
  const files = { 'a.jsonl': '{"n":1}\n\n\noops\n{"n":2}\n' };
  expect(await outputOf(`${CAT} --rows a.jsonl --sample 1`, files)).toBe('{"n":1}\n');
  expect(await errorOf(`${CAT} --rows a.jsonl --sample 2`, files)).toContain('a.jsonl, line 4:');
});

test('a pipe of rows may be endless', async () => {
  const rows = `<(echo t; yes '"a\nb"')`;
  expect(await outputOf(`${CAT} --format csv ${rows} --sample 50000 | uniq -c`)).toMatch(
    /^ *50000 \{"t":"a\\nb"\}\n$/,
  );
});

test.each(['--maple cat', '--maple cat --rows', 'copy.mjs'])(
  'Parquet is cut at a row, for %s',
  async (program) => {
    const files = {
      'a.parquet': fixture('orders'),
      b: fixture('orders'),
      'copy.mjs': 'export const mapleRow = (row, emit) => emit(row);',
    };
    expect(await outputOf(`maplejuice run ${program} a.parquet b --juices 0 --sample 67`, files)).toBe(
      jsonLines([...ORDERS, ...ORDERS.slice(0, 7)]),
    );
  },
);

test('--header takes no row from a sample of Parquet', async () => {
  expect(await outputOf(`${CAT} --header a.parquet --sample 3`, { 'a.parquet': fixture('orders') })).toBe(
    jsonLines(ORDERS.slice(0, 3)),
  );
});

test.each([2, 9])('--skip-footer takes no row from a sample of %i', async (count) => {
  const files = { 'a.csv': 'n,m\n1,1\n2,2\n3,3\nTotal,6\n' };
  const rows = [1, 2, 3].map((n) => `{"n":"${n}","m":"${n}"}\n`);
  expect(await outputOf(`${CAT} --skip-footer 1 a.csv --sample ${count}`, files)).toBe(
    rows.slice(0, count).join(''),
  );
});
