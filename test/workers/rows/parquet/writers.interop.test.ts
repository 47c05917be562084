// Holds the Parquet source against files that pyarrow and DuckDB write, and against what pyarrow reads from them.

import { readFileSync, readdirSync, rmSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { requireCommand } from '../../../support/interop-programs.ts';
import { readParquet } from './read.ts';

const PYARROW_CODECS = ['none', 'snappy', 'gzip', 'zstd', 'brotli', 'lz4'];
const PYARROW_OTHERS = 'plain full-dictionary delta delta-v2 split int96 integer-decimals old-lists'.split(
  ' ',
);
const DUCKDB_CODECS = ['uncompressed', 'snappy', 'gzip', 'zstd', 'brotli', 'lz4_raw'];
const NAMES = [
  ...PYARROW_CODECS.flatMap((codec) => [`pyarrow-${codec}`, `pyarrow-v2-${codec}`]),
  ...PYARROW_OTHERS.map((name) => `pyarrow-${name}`),
  ...DUCKDB_CODECS.flatMap((codec) => [`duckdb-${codec}-V1`, `duckdb-${codec}-V2`]),
];

const folder = mkdtempSync(join(tmpdir(), 'parquet-writers-'));
beforeAll(() => {
  const script = join(import.meta.dirname, 'write_files.py');
  requireCommand(['python', script, 'interop', folder], 'pyarrow, python-duckdb and numpy');
  expect(readdirSync(folder).filter((name) => name.endsWith('.parquet'))).toHaveLength(NAMES.length);
}, 300_000);
afterAll(() => rmSync(folder, { recursive: true }));

/** Spells a number as its digits and an exponent, so that `5.0` equals `5` and no digit is lost. */
function exactly(source: string) {
  const [, sign, whole, fraction = '', exponent = 0] = /^(-?)(\d+)(?:\.(\d+))?(?:e(.+))?$/.exec(source)!;
  const digits = (whole + fraction).replace(/0+$/, '');
  const power = Number(exponent) + whole.length - digits.length;
  return { number: digits === '' ? `${sign}0` : `${sign}${BigInt(digits)}e${power}` };
}

function rowsOf(text: string): unknown[] {
  const revive = (_key, value, context?) => (typeof value === 'number' ? exactly(context.source) : value);
  return text
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line, revive));
}

test.each(NAMES)('%s gives the rows that pyarrow reads', async (name) => {
  const actual = rowsOf(await readParquet(join(folder, `${name}.parquet`)));
  const expected = rowsOf(readFileSync(join(folder, `${name.replace(/^duckdb.*/, 'duckdb')}.jsonl`), 'utf8'));
  expect(expected.length).toBeGreaterThanOrEqual(1500);
  expect(actual).toHaveLength(expected.length);
  for (const [index, row] of actual.entries()) expect(row, `row ${index + 1}`).toEqual(expected[index]);
});
