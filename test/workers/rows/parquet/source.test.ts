// The Parquet source, on the files that write_files.py has written into fixtures/.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { parquetMetadata } from 'hyparquet';
import { expect, test } from 'vitest';
import { measureParquet } from '../../../../src/workers/rows/parquet/footer.ts';
import { TaskError } from '../../../../src/workers/task.ts';
import { temporaryFolder } from '../../../support/folders.ts';
import { ORDERS, fixture, fixturePath, jsonLines, readParquet } from './read.ts';

const LAYOUTS = ['orders', 'none', 'snappy', 'gzip', 'zstd', 'brotli', 'lz4', 'spark-lz4', 'delta', 'split'];
const DAMAGED = { failure: { remedy: 'stop', damagedFiles: [{ file: 'x.parquet' }] } };

/** Returns a function that reads bytes as the file `x.parquet`. */
function bytesReader() {
  const path = join(temporaryFolder(), 'x.parquet');
  return (bytes: Buffer, options?) => {
    writeFileSync(path, bytes);
    return readParquet(path, options);
  };
}

function chunksOf(bytes: Buffer) {
  return parquetMetadata(bytes).row_groups.flatMap(({ columns }) =>
    columns.map(({ meta_data: meta }) => {
      const start = Number(meta.dictionary_page_offset ?? meta.data_page_offset);
      return { name: meta.path_in_schema[0], start, end: start + Number(meta.total_compressed_size) };
    }),
  );
}

test.each(LAYOUTS)('%s.parquet gives its rows', async (name) => {
  expect(await readParquet(fixturePath(name))).toBe(jsonLines(ORDERS));
});

test('each type has its exact text', async () => {
  const fields = [
    '"int64":-9223372036854775808,"uint64":18446744073709551615',
    '"small":-0.05,"price":12.50,"wide":-12345678901234567890.123',
    '"float":0.1,"double":1e+20,"odd":["NaN","-Infinity",-0.0],"yes":true,"nothing":null',
    '"dates":["1969-12-31","-000043-03-15","+012345-01-01"],"time":"23:59:59.500000"',
    '"nanos":"1969-12-31T23:59:59.999999999","instant":"2024-02-29T11:00:00.000000Z"',
    '"interval":"P14M3DT4.5S","binary":"AP8=","uuid":"00112233-4455-6677-8899-aabbccddeeff","enum":"b"',
    '"json":{"a b":9007199254740993},"map":{"1":{"say":"\\"hi\\""},"2":null}',
  ];
  expect(await readParquet(fixturePath('values'))).toBe(`{${fields.join(',')}}\n`);
  expect(await readParquet(fixturePath('int96'))).toBe('{"at":"1969-12-31T23:59:59.999999999"}\n');
  expect(await readParquet(fixturePath('empty'))).toBe('');
});

test('pieces that are cut anywhere give each row once', async () => {
  const path = fixturePath('orders');
  const cuts = fc.array(fc.integer({ min: 0, max: fixture('orders').length }));
  const property = fc.asyncProperty(cuts, async (inner) => {
    const bounds = [0, ...inner.sort((a, b) => a - b), Infinity];
    let text = '';
    for (const [index, end] of bounds.slice(1).entries())
      text += await readParquet(path, { start: bounds[index], end });
    expect(text).toBe(jsonLines(ORDERS));
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

test('a tiny file of many rows is measured as large, and its halves have half of the rows each', async () => {
  const bytes = fixture('constant');
  const { expansion } = await measureParquet(bytes.length, (start, end) => bytes.subarray(start, end));
  expect(expansion * bytes.length).toBeGreaterThan(3_200_000);
  const half = await readParquet(fixturePath('constant'), { end: bytes.length >> 1 });
  expect(half === '{"n":1}\n'.repeat(100_000) + '{"n":2}\n'.repeat(100_000)).toBe(true);
});

test('select gives its fields in its order, and does not decode the others', async () => {
  const bytes = fixture('orders');
  for (const { name, start, end } of chunksOf(bytes)) if (name === 'city') bytes.fill(0xff, start, end);
  const rows = ORDERS.map(({ tags, id }) => ({ tags, id }));
  expect(await bytesReader()(bytes, { select: ['tags', 'id'] })).toBe(jsonLines(rows));
  expect(await bytesReader()(bytes, { select: ['TAGS', 'id'] })).toBe(
    jsonLines(rows).replaceAll('"tags"', '"TAGS"'),
  );
});

test.each([
  [
    'orders',
    ['id', 'cty'],
    /has no field .cty.*Its fields are .id., .city., .tags.*Did you mean .city.*--select/,
  ],
  ['duplicates', undefined, /has two columns named .a.*--select/],
  ['encrypted-column', undefined, /is an encrypted Parquet file/],
])('%s.parquet is refused with the fields %j', async (name, select, message) => {
  await expect(readParquet(fixturePath(name), { select })).rejects.toThrow(message);
});

test('with allowMissing, a file that has none of the selected fields still gives its rows', async () => {
  const text = await readParquet(fixturePath('orders'), { select: ['price'], allowMissing: true });
  expect(text).toBe('{"price":null}\n'.repeat(ORDERS.length));
});

test('select can leave out columns that would be refused', async () => {
  expect(await readParquet(fixturePath('duplicates'), { select: ['b'] })).toBe('{"b":2}\n');
  expect(await readParquet(fixturePath('encrypted-column'), { select: ['city'] })).toBe(
    '{"city":"Köln"}\n{"city":"Leeds"}\n',
  );
});

test.each([
  ['not-utf8', [2, 3], 'not UTF-8', '{"text":"a"}\n{"text":"b"}\n'],
  ['long-row', [2], 'more than 64.0 MiB', '{"texts":["a"],"id":1}\n{"texts":["b"],"id":3}\n'],
])('%s.parquet has bad rows, and the others are read', async (name, lines, problem, rest) => {
  const bad = [];
  expect(await readParquet(fixturePath(name), { onBadRow: (row) => bad.push(row) })).toBe(rest);
  expect(bad).toMatchObject(lines.map((line) => ({ line, problem: expect.stringContaining(problem) })));
});

test('a file that is cut short anywhere is damaged', async () => {
  const [bytes, read] = [fixture('snappy'), bytesReader()];
  for (let size = 1; size < bytes.length; size += size < 20 ? 1 : 7)
    await expect(read(bytes.subarray(0, size))).rejects.toMatchObject(DAMAGED);
});

test('a footer with a long number that never ends is damaged', async () => {
  const footer = Buffer.concat([Buffer.from([0x36]), Buffer.alloc(2_000_000, 0xff), Buffer.alloc(4)]);
  footer.writeUInt32LE(footer.length - 4, footer.length - 4);
  const magic = Buffer.from('PAR1');
  await expect(bytesReader()(Buffer.concat([magic, footer, magic]))).rejects.toMatchObject(DAMAGED);
});

test('with checksums, a flipped byte in the values of any page is damage', async () => {
  const read = bytesReader();
  for (const { end } of chunksOf(fixture('orders'))) {
    const bytes = fixture('orders');
    bytes[end - 1] ^= 1;
    await expect(read(bytes)).rejects.toThrow('a page fails its checksum');
  }
});

test.each([...LAYOUTS, 'values'])(
  'overwritten bytes in %s.parquet give valid JSON or a refusal',
  async (name) => {
    const [sound, read] = [fixture(name), bytesReader()];
    const rowCount = name === 'values' ? 1 : ORDERS.length;
    const huge = fc.constantFrom(
      [0xfe, 0xff, 0xff, 0xff, 0x07],
      [0xff, 0xff, 0xff, 0xff, 0x0f],
      [0, 0, 0, 0],
    );
    const written = fc.oneof(huge, fc.array(fc.nat(255), { minLength: 1, maxLength: 2 }));
    const property = fc.asyncProperty(fc.noBias(fc.nat(sound.length - 1)), written, async (at, junk) => {
      const bytes = Buffer.from(sound);
      Buffer.from(junk).copy(bytes, at);
      const outcome = await read(bytes).catch((error) => error);
      if (typeof outcome === 'string')
        expect(
          outcome
            .split('\n')
            .slice(0, -1)
            .map((line) => JSON.parse(line)),
        ).toHaveLength(rowCount);
      else expect(outcome).toBeInstanceOf(TaskError);
    });
    await fc.assert(property, { seed: 1, numRuns: 120 });
  },
);
