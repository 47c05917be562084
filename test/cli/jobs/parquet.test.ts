// Parquet files as the input of a job.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { ORDERS, fixture, jsonLines } from '../../workers/rows/parquet/read.ts';
import { errorOf, outputOf, succeed } from './shell.ts';

const ROWS = jsonLines(ORDERS);
const CAT = 'maplejuice run --maple cat --juices 0';
const FILES = { 'a.parquet': fixture('orders'), rows: ROWS };

/** The last row group of this file fails its checksum. */
function damagedLate(): Buffer {
  const bytes = fixture('orders');
  bytes[bytes.lastIndexOf('t59')] ^= 1;
  return bytes;
}

test('a Parquet file gives JSON lines with no flag, under any name, from a pipe and compressed', async () => {
  const files = {
    ...FILES,
    data: fixture('zstd'),
    'b.parquet.gz': gzipSync(fixture('lz4')),
    'c.parquet.gzip': fixture('gzip'),
  };
  const output = await outputOf(
    `cat a.parquet | ${CAT} data - rows b.parquet.gz c.parquet.gzip --maples 9`,
    files,
  );
  expect(output).toBe(ROWS.repeat(5));
});

test('compressed Parquet under another name needs --format', async () => {
  const files = { data: gzipSync(fixture('orders')) };
  expect(await errorOf(`${CAT} data`, files)).toContain('read it as rows with --format parquet');
  expect(await outputOf(`${CAT} data --format parquet`, files)).toBe(ROWS);
});

test("a module gets rows from Spark's folder, beside a CSV file", async () => {
  const files = {
    'out/part-0.snappy.parquet': fixture('snappy'),
    'out/part-1.snappy.parquet': fixture('empty'),
    'out/.part-0.snappy.parquet.crc': 'crc\0',
    'out/_SUCCESS': '',
    'out/_metadata': fixture('empty'),
    'more.csv': 'id,city\n60,Leeds\n',
    'job.mjs': `export const mapleRow = (row, emit) => emit(row.city ?? 'none', 1), juice = 'sum';`,
  };
  expect(await outputOf('maplejuice run job.mjs out more.csv --select city', files)).toBe(
    'Köln\t20\nLeeds\t21\nnone\t20\n',
  );
});

test('a module that takes lines gets JSON lines', async () => {
  const job = `export const maple = (line, emit) => emit('ids', JSON.parse(line).id), juice = 'sum';`;
  expect(await outputOf('maplejuice run job.mjs a.parquet', { ...FILES, 'job.mjs': job })).toBe(
    'ids\t1770\n',
  );
});

test('programs that take whole files of any kind get the stored bytes', async () => {
  const job = `export async function mapleFile(chunks, emit) {
    let size = 0;
    for await (const chunk of chunks) size += chunk.length;
    emit(size);
  }`;
  const line = `maplejuice run job.mjs a.parquet; maplejuice run --maple 'wc -c <' --no-split --call file a.parquet`;
  expect(await outputOf(line, { ...FILES, 'job.mjs': job })).toBe(`${FILES['a.parquet'].length}\n`.repeat(2));
});

test('a tiny file of many rows is cut for the threads', async () => {
  const line = `maplejuice run --maple 'wc -l' --juices 0 --threads 2 a.parquet`;
  expect(await outputOf(line, { 'a.parquet': fixture('constant') })).toBe('200000\n200000\n');
});

test('encrypted files are refused by name', async () => {
  expect(await errorOf(`${CAT} data`, { data: fixture('encrypted') })).toContain(
    'data is an encrypted Parquet file',
  );
});

test('a failure names every damaged file', async () => {
  const files = { ...FILES, 'b.parquet': fixture('orders').subarray(0, 900), 'c.parquet': damagedLate() };
  const messages = await errorOf(`${CAT} *.parquet --maples 1 -o out`, files);
  expect(messages).toContain('b.parquet is damaged or cut short (Parquet: it does not end in PAR1)');
  expect(messages).toMatch(/c\.parquet.*a page fails its checksum/);
});

test.each([
  ['at once', ''],
  ['in a resumed job', `${CAT} bad.parquet a.parquet --maples 8 --threads 1 -o out && exit 1;`],
])('--skip-bad sets all of a damaged file aside %s', async (_when, before) => {
  const { stdout } = await succeed(
    `${before} ${CAT} bad.parquet a.parquet --maples 8 --threads 1 -o out --skip-bad 1 --rejects bad ${before && '--resume'} &&
     cmp out rows && cat bad`,
    { ...FILES, 'bad.parquet': damagedLate() },
  );
  expect(JSON.parse(stdout)).toEqual({ file: 'bad.parquet', error: expect.stringContaining('checksum') });
});

test('--skip-bad sets aside the row on which a program fails, with its number', async () => {
  const line = `maplejuice run --maple "awk '/t41/ { exit 1 } 1'" --juices 0 a.parquet --skip-bad 1 --rejects bad -o out &&
    cmp out <(grep -v t41 rows) && cat bad`;
  expect(JSON.parse(await outputOf(line, FILES))).toMatchObject({
    line: 42,
    record: JSON.stringify(ORDERS[41]),
  });
});

test('--sample counts rows', async () => {
  expect(await outputOf(`${CAT} a.parquet a.parquet --sample 75`, FILES)).toBe(
    ROWS + jsonLines(ORDERS.slice(0, 15)),
  );
});
