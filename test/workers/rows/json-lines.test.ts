// The JSON Lines source, held against JSON.parse.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { RowReader } from '../../../src/workers/rows/reader.ts';
import { temporaryFolder } from '../../support/folders.ts';

/** Reads the text in pieces that end at `cuts`, once as batches and once as JSON lines. */
async function read(path, text, { cuts = [], select } = {}) {
  const bytes = Buffer.from(text);
  writeFileSync(path, bytes);
  const file = { name: 'a.jsonl', path, sizeBytes: bytes.length, textStart: 0, isSplittable: true };
  const ends = [...new Set([...cuts.filter((cut) => cut < bytes.length), bytes.length])].sort(
    (a, b) => a - b,
  );
  const found = { rows: [], numbers: [], bad: [], lines: '', badOfLines: [] };
  for (const [index, end] of ends.entries()) {
    const piece = { file, start: ends[index - 1] ?? 0, end };
    const input = { piece, settings: { select }, newline: 'auto', onRead: () => {} };
    const [cells, lines] = [await RowReader.open(input), await RowReader.open(input)];
    cells.onBadRow = (bad) => found.bad.push(bad);
    lines.onBadRow = (bad) => found.badOfLines.push(bad);
    try {
      for await (const batch of cells.batches()) {
        for (let row = 0; row < batch.length; row++) {
          found.rows.push(batch.row(row));
          found.numbers.push(batch.lineOf(row));
        }
      }
      for await (const chunk of lines.jsonLines()) found.lines += chunk.lines.toString();
    } finally {
      cells.close();
      lines.close();
    }
  }
  expect(found.badOfLines).toEqual(found.bad);
  return found;
}

function objectOf(line) {
  try {
    const value = JSON.parse(line);
    return value !== null && typeof value === 'object' && !Array.isArray(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

const newPath = () => join(temporaryFolder(), 'a.jsonl');
const asDoubles = (rows) =>
  JSON.stringify(rows, (_, value) => (typeof value === 'bigint' ? Number(value) : value));
const normalized = (rows) => JSON.stringify(JSON.parse(asDoubles(rows)));

const name = fc.constantFrom('a', 'bb', 'ééé', '__proto__', '2024', 'q"\\\nq"', '😀😀😀😀😀');
const value = fc.oneof(
  fc.jsonValue({ maxDepth: 2, stringUnit: 'binary' }),
  fc.constantFrom('\ud83d', 'x\udc00y'),
);
const escaped = (json) =>
  json.replace(/[^\0-~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
const spellings = fc.constantFrom(
  (row) => JSON.stringify(row),
  (row) => escaped(JSON.stringify(row)),
  (row) => ` ${JSON.stringify(row, null, '\t').replaceAll('\n', ' ')} `,
);
const validLine = fc.tuple(fc.dictionary(name, value), spellings).map(([row, spell]) => spell(row));
const mutatedLine = fc
  .tuple(validLine, fc.nat(), fc.nat(1), fc.constantFrom('', ...'{}[]",:\\0-.eu \t\x01'))
  .map(([line, place, dropped, added]) => {
    const characters = [...line];
    characters.splice(place % characters.length, dropped, added);
    return characters.join('');
  });

test('a line is a row exactly if JSON.parse makes an object of it, wherever the file is cut', async () => {
  const path = newPath();
  const lines = fc.array(fc.oneof(validLine, mutatedLine, fc.constantFrom('', ' ', '1', '[]')), {
    maxLength: 12,
  });
  await fc.assert(
    fc.asyncProperty(
      lines,
      fc.constantFrom('\n', '\r\n'),
      fc.array(fc.integer({ min: 1, max: 600 }), { maxLength: 3 }),
      async (rest, ending, cuts) => {
        const all = ['{}', ...rest];
        const found = await read(path, all.join(ending), { cuts });
        const numbersWhere = (test) => all.flatMap((line, index) => (test(line) ? [index + 1] : []));
        const good = all.filter(objectOf);
        expect(normalized(found.rows)).toBe(JSON.stringify(good.map(objectOf)));
        expect(found.lines).toBe(good.map((line) => `${line}\n`).join(''));
        expect(found.numbers).toEqual(numbersWhere(objectOf));
        const badNumbers = numbersWhere((line) => line.trim() !== '' && !objectOf(line));
        expect(found.bad.map(({ line, record }) => [line, record])).toEqual(
          badNumbers.map((at) => [at, all[at - 1]]),
        );
      },
    ),
    { seed: 7, numRuns: 600 },
  );
});

test('rows are the same before and after their fields have become common', async () => {
  const line = '{"__proto__":{"x":1},"a\\"});":"é","7":-1.50,"n":null,"t":true}';
  const { rows } = await read(newPath(), `${line}\n`.repeat(500));
  expect(new Set(rows.map((row) => JSON.stringify(row)))).toEqual(
    new Set([JSON.stringify(JSON.parse(line))]),
  );
  expect(rows.at(-1).x).toBeUndefined();
});

test('a file may have new names in every row', async () => {
  const text = Array.from({ length: 30_000 }, (_, index) => `{"a":1,"k${index}":${index}}\n`).join('');
  const { rows } = await read(newPath(), text);
  expect(rows.map((row) => `${JSON.stringify(row)}\n`).join('')).toBe(text);
});

test('--select keeps the named fields that a row has, in its own order', async () => {
  const text = '{"a":1,"x":[1, 2],"b":"\\n"}\n\ufeff{"b":[ 1, "a b" ],"x":1,"x":2}\n{"x":1}\n';
  const { lines, bad } = await read(newPath(), text, { select: ['b', 'a'] });
  expect([lines, bad]).toEqual(['{"b":"\\n","a":1}\n{"b":[1,"a b"]}\n{}\n', []]);
});

const nested = (depth) => `{"a":${'['.repeat(depth - 1)}${']'.repeat(depth - 1)}}`;
const wide = (count) => `{${Array.from({ length: count }, (_, index) => `"k${index}":0`).join()}}`;

test.each([
  ['a repeated name', '{"a":1,"\\u0061":2}', 'two fields named "a"'],
  ['an array', '[1,2]', 'is a JSON array'],
  ['CSV', 'id,name', 'add --format csv'],
  ['a cut line', '{"a":"b', 'ends before its JSON object does'],
  ['NaN', '{"a":NaN}', 'JSON has no NaN'],
  ['a raw TAB', '{"a":"\t"}', 'control character must be escaped'],
  ['a Windows path', '{"a":"C:\\dir"}', 'backslash must be doubled'],
  ["Python's quotes", "{'a': 1}", 'need double quotes'],
  ['two objects', '{"a":1}{"a":2}', 'a line of its own'],
  ['Latin-1', Buffer.from('{"a":"\xe9"}', 'latin1'), '--encoding latin1'],
  ['too deep', nested(1001), 'more than 1000 levels'],
  ['too wide', wide(100_001), 'more than 100000 fields'],
])('%s is a bad row that names its cause', async (_, line, cause) => {
  const text = Buffer.concat(['{"é":1}\n', line, '\n{}'].map((part) => Buffer.from(part)));
  const { bad, numbers } = await read(newPath(), text);
  expect(bad).toMatchObject([{ line: 2, problem: expect.stringContaining(cause) }]);
  expect(numbers).toEqual([1, 3]);
});

test('a row at the limits is read', async () => {
  expect((await read(newPath(), `${nested(1000)}\n${wide(100_000)}`)).numbers).toEqual([1, 2]);
});

test.each([
  [JSON.stringify([{ a: 1 }, { a: 2 }]), 'is one JSON array'],
  [JSON.stringify([{ a: 1 }, { a: 2 }], null, 2), 'is one JSON array'],
  [JSON.stringify({ a: 1 }, null, 2), 'has objects of several lines'],
])('other JSON is a fault of the file, and no bad row: %j', async (text, cause) => {
  await expect(read(newPath(), text)).rejects.toThrow(`a.jsonl, line 1: The file ${cause}`);
});

test('a line past the limit is a bad row, and the rows after it are read', async () => {
  const text = `{"a":1}\n{"a":"${'x'.repeat(66 << 20)}"}\n{"a":3}\n`;
  const found = await read(join(temporaryFolder(), 'a.jsonl'), text, { cuts: [20] });
  expect(found).toMatchObject({
    rows: [{ a: 1 }, { a: 3 }],
    numbers: [1, 3],
    bad: [{ line: 2, problem: expect.stringContaining('longer than 64.0 MiB') }],
  });
});
