// Parquet files as the input of a job on a cluster.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { ORDERS, fixture, jsonLines } from '../../workers/rows/parquet/read.ts';
import { sharedCluster } from './shared-cluster.ts';

const ROWS = jsonLines(ORDERS);
const CAT = 'maplejuice run --maple cat --juices 0';

/** Unused bytes before the footer make a file that is large enough to be fetched column by column. */
function enlarged(bytes: Buffer): Buffer {
  const footerStart = bytes.length - 8 - bytes.readUInt32LE(bytes.length - 8);
  return Buffer.concat([
    bytes.subarray(0, footerStart),
    Buffer.alloc(3_000_000),
    bytes.subarray(footerStart),
  ]);
}

const damaged = fixture('orders');
damaged[damaged.lastIndexOf('t59')] ^= 1;

const FILES = {
  data: fixture('orders'),
  'a.parquet.gz': gzipSync(fixture('lz4')),
  'large.parquet': enlarged(fixture('orders')),
  'constant.parquet': fixture('constant'),
  'damaged.parquet': damaged,
  'job.mjs': `export const mapleRow = (row, emit) => emit(row.city ?? 'none', 1), juice = 'sum';`,
  rows: ROWS,
};
const { shell, ok } = sharedCluster(2, FILES, 'maplejuice put large.parquet large.parquet --replicas 1');

test.each([1, 7])(
  'with %i tasks, Parquet is told by its bytes in uploads, a pipe and SDFS',
  async (count) => {
    const { stdout } = await ok(
      `cat data | ${CAT} data rows - a.parquet.gz sdfs:large.parquet --maples ${count}`,
    );
    expect(stdout).toBe(ROWS.repeat(5));
  },
);

test('a module reads selected columns of a file that only one node holds', async () => {
  const { stdout } = await ok('maplejuice run job.mjs sdfs:large.parquet --select city --maples 6');
  expect(stdout).toBe('Köln\t20\nLeeds\t20\nnone\t20\n');
});

test('a tiny file of many rows is shared among tasks', async () => {
  const { stdout } = await ok(`maplejuice run --maple 'wc -l' --juices 0 constant.parquet`);
  const counts = stdout.trim().split('\n').map(Number);
  expect(counts.reduce((a, b) => a + b)).toBe(400_000);
  expect(Math.max(...counts)).toBeLessThanOrEqual(200_000);
});

test('a damaged file fails the job, or counts not at all under --skip-bad', async () => {
  const job = `${CAT} damaged.parquet data --maples 8`;
  const failed = await shell(job);
  expect(failed.status).toBe(1);
  expect(failed.stderr).toContain(
    'damaged.parquet is damaged or cut short (Parquet: a page fails its checksum)',
  );
  const { stdout } = await ok(`${job} --resume --skip-bad 1 --rejects bad; wc -l < bad`);
  expect(stdout).toBe(`${ROWS}1\n`);
});

test('a streaming job refuses Parquet', async () => {
  const { status, stderr } = await shell(
    'maplejuice streaming -input sdfs:large.parquet -output sdfs:out -mapper cat',
  );
  expect(status).toBe(1);
  expect(stderr).toContain('large.parquet is a Parquet file. Turn it into JSON lines first');
});
