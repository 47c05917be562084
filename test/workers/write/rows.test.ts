// Turning the lines of a result into rows, against a plain version and against Python's csv.

import { execFileSync } from 'node:child_process';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { RowSurveyor } from '../../../src/workers/write/columns.ts';
import { LineParser } from '../../../src/workers/write/line-parser.ts';
import { openRowWriter } from '../../../src/workers/write/row-writers.ts';

const RUNS = { seed: 19, numRuns: 150 };

function convert(lines, format, guardsFormulas = true) {
  const chunk = Buffer.from(lines.map((line) => `${line}\n`).join(''));
  const surveyor = new RowSurveyor('\t', { format, names: [], needsObjects: false });
  surveyor.addLines(chunk);
  const { fields } = surveyor.survey;
  const table = { format, names: [], fields, header: fields, skipsBlankLines: true, guardsFormulas };
  const written = [];
  const writer = openRowWriter('\t', table, (bytes) => written.push(Buffer.from(bytes)));
  writer.writeHeader();
  writer.addLines(chunk);
  return { text: Buffer.concat(written).toString(), guardedCount: writer.guardedCount };
}

const text = fc.string({
  unit: fc.constantFrom(...`ab1.e ,;\t"'\\/=+-@\r\n\bé€😀`, 'a long stretch of plain text'),
  maxLength: 5,
});
/** A value as JSON, and as a cell. */
const value = fc.oneof(
  { weight: 4, arbitrary: text.map((cell) => [JSON.stringify(cell), cell]) },
  text.map((cell) => [
    `"${cell.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)}"`,
    cell,
  ]),
  fc.constant(['null', '']),
  fc
    .constantFrom(
      '0',
      '-0.50',
      '1E+400',
      '12345678901234567890123',
      'true',
      'false',
      '[]',
      '{"a": [1.0, "x,]"]}',
    )
    .map((json) => [json, json]),
);
const field = fc.constantFrom('id', 'a name of more than sixteen bytes', 'é', '=x', 'a,b', 'q"', '');
/** Stretches of rows that have the same fields, so that the fast path takes most of them. */
const rows = fc
  .array(
    fc.tuple(fc.uniqueArray(field), fc.boolean()).chain(([fields, isSpaced]) =>
      fc.array(
        fc.tuple(...fields.map(() => value)).map((values) => {
          const members = fields.map(
            (name, at) => `${JSON.stringify(name)}:${isSpaced ? ' ' : ''}${values[at][0]}`,
          );
          return {
            line: `{${members.join(isSpaced ? ', ' : ',')}}`,
            cells: new Map(fields.map((name, at) => [name, values[at][1]])),
          };
        }),
        { maxLength: 12 },
      ),
    ),
    { maxLength: 4 },
  )
  .map((stretches) => stretches.flat());

function gridOf(list) {
  const header = [...new Set(list.flatMap(({ cells }) => [...cells.keys()]))];
  return header.length === 0
    ? []
    : [header, ...list.map(({ cells }) => header.map((name) => cells.get(name) ?? ''))];
}

const isFormula = (cell) => /^'*[=+@-]/.test(cell) && !/^'*[+-](\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(cell);

test('CSV and TSV have the bytes that a plain writer gives', async () => {
  const property = fc.property(rows, fc.constantFrom(',', '\t'), fc.boolean(), (list, delimiter, guards) => {
    const grid = gridOf(list);
    const cellOf = (raw, isHeader) => {
      const cell = guards && isFormula(raw) ? `'${raw}` : raw;
      const isLoneBlank = grid[0].length === 1 && /^[ \t]*$/.test(cell);
      const isQuoted = /["\r\n]/.test(cell) || cell.includes(delimiter) || (isHeader && cell.includes(','));
      return isQuoted || isLoneBlank ? `"${cell.replaceAll('"', '""')}"` : cell;
    };
    expect(
      convert(
        list.map(({ line }) => line),
        delimiter === ',' ? 'csv' : 'tsv',
        guards,
      ),
    ).toEqual({
      text: grid.map((row, at) => `${row.map((cell) => cellOf(cell, at === 0)).join(delimiter)}\n`).join(''),
      guardedCount: guards ? grid.flat().filter(isFormula).length : 0,
    });
  });
  await fc.assert(property, RUNS);
});

test.each([
  ['csv', 'excel'],
  ['tsv', 'excel-tab'],
])("Python's csv reads every cell of %s back", async (format, dialect) => {
  const lists = await fc.sample(rows, RUNS);
  const input = JSON.stringify(
    lists.map(
      (list) =>
        convert(
          list.map(({ line }) => line),
          format,
          false,
        ).text,
    ),
  );
  const script = `import csv, io, json, sys
print(json.dumps([list(csv.reader(io.StringIO(text, newline=''), '${dialect}', strict=True)) for text in json.load(sys.stdin.buffer)]))`;
  expect(JSON.parse(execFileSync('python3', ['-c', script], { input, encoding: 'utf8' }))).toEqual(
    lists.map(gridOf),
  );
});

test('a damaged line is an object just if JSON.parse says so, also after lines of its shape', async () => {
  const whole = '{"a":-1.5e3,"b":"x\\n","c":[{"d": null},[],"\\""],"e":{"f":true}}';
  const flat = '{"a":-1.5e3,"b":"x\\u00e9","c":null,"d":true,"e":false}';
  const edit = fc.tuple(fc.nat(whole.length), fc.nat(2), fc.constantFrom('', ...'{}[]",:\\0-.eu \x01'));
  const property = fc.property(
    fc.constantFrom(whole, flat),
    fc.array(edit, { maxLength: 2 }),
    (good, edits) => {
      const line = edits.reduce(
        (text, [at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut),
        good,
      );
      let isObject;
      try {
        isObject = JSON.parse(line).constructor === Object;
      } catch {
        isObject = false;
      }
      const parser = new LineParser('\t');
      parser.parse(Buffer.from(`${line}\n`), 0, line.length, 0);
      const surveyor = new RowSurveyor('\t', { format: 'jsonl', names: [], needsObjects: true });
      surveyor.addLines(Buffer.from(`${good}\n${line}\n`));
      expect([parser.isObject, !surveyor.survey.hasOtherLines]).toEqual([isObject, isObject]);
    },
  );
  await fc.assert(property, { ...RUNS, numRuns: 300 });
});

test.each(['\t', ',', ' ', '.', '::', ''])(
  'with the separator %j, lines give the same rows together as alone',
  async (separator) => {
    const cell = fc.oneof(
      { weight: 6, arbitrary: fc.constantFrom('', 'a', 'more than sixteen bytes', '-1.5', '-1', '7', 'é') },
      fc.constantFrom(
        '-',
        '-1e',
        '=1',
        "'=",
        'a,b',
        '"',
        '\r',
        ' ',
        '{"a":1}',
        '{"a":"x,"}',
        '{}',
        '[1]',
        '[x',
        ' [2]',
      ),
    );
    const line = fc.array(cell, { minLength: 1, maxLength: 3 }).map((cells) => cells.join(separator));
    const names = fc.constantFrom([], [...'pqrstuvwxyzPQRSTUVWXYZ']);
    const outputOf = (chunks, names) => {
      const fields = ['a', ...(names.length > 0 ? names : Array(22).keys())];
      const table = {
        format: 'csv',
        names,
        fields,
        header: [],
        skipsBlankLines: false,
        guardsFormulas: true,
      };
      let text = '';
      for (const chunk of chunks)
        openRowWriter(separator, table, (bytes) => (text += bytes)).addLines(Buffer.from(chunk));
      return text;
    };
    const property = fc.property(fc.array(line, { minLength: 40, maxLength: 60 }), names, (list, names) => {
      const chunks = list.map((text) => `${text}\n`);
      expect(outputOf([chunks.join('')], names)).toBe(outputOf(chunks, names));
    });
    await fc.assert(property, { ...RUNS, numRuns: 4 });
  },
);

test('a value may be nested very deeply, and a row may be much wider than its line', () => {
  const deep = '['.repeat(200_000) + ']'.repeat(200_000);
  expect(convert([`{"a":${deep}}`], 'csv').text).toBe(`a\n${deep}\n`);
  const names = Array.from({ length: 20_000 }, (_, at) => `f${at}`);
  const wide = JSON.stringify(Object.fromEntries(names.map((name) => [name, null])));
  const { text } = convert([...Array(100).fill('{"a":1}'), wide], 'csv');
  const commas = ','.repeat(names.length);
  expect(text === `a,${names.join(',')}\n${`1${commas}\n`.repeat(100)}${commas}\n`).toBe(true);
});
