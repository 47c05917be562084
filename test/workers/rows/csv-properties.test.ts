import { execFileSync } from 'node:child_process';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { inFolder } from '../in-process.ts';
import { CsvFile, type Found } from './csv-files.ts';

interface Case {
  text: string;
  delimiter: string;
  quote: 'double' | 'none';
}

/** For each case, the rows that Python reads with their first lines, up to the one that it refuses. */
const PYTHON = `
import csv, io, json, sys
csv.field_size_limit(1 << 30)
def rows_of(case):
    quoting = csv.QUOTE_NONE if case["quote"] == "none" else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(case["text"], newline=""), delimiter=case["delimiter"], quoting=quoting, strict=True)
    line = 1
    try:
        for cells in reader:
            yield [line, cells]
            line = reader.line_num + 1
    except csv.Error:
        yield [line, None]
json.dump([list(rows_of(case)) for case in json.load(sys.stdin.buffer)], sys.stdout)
`;

type PythonRow = [line: number, cells: string[] | null];

function readWithPython(cases: Case[]): PythonRow[][] {
  expect(cases.length).toBeGreaterThan(0);
  return JSON.parse(
    execFileSync('python3', ['-c', PYTHON], { input: JSON.stringify(cases), maxBuffer: 1 << 28 }).toString(),
  );
}

/** A row's JSON, or null for a bad row. */
function expectedOf([header, ...rows]: PythonRow[]): [number, string | null][] {
  const names = header![1]!;
  const isBlank = (cells: string[]) =>
    cells.every((cell) => cell === '') || (cells.length === 1 && /^[ \t]*$/.test(cells[0]!));
  return rows
    .filter(([, cells]) => cells === null || !isBlank(cells))
    .map(([line, cells]) => {
      if (cells === null || cells.length < names.length || cells.slice(names.length).some(Boolean))
        return [line, null];
      return [line, JSON.stringify(Object.fromEntries(names.map((name, column) => [name, cells[column]])))];
    });
}

const brief = (found: Found[]) => found.map((row) => [row.line, 'json' in row ? row.json : null]);

const delimiters = fc.constantFrom(',', ';', '\t', '|');
const lineEnds = fc.constantFrom('\n', '\r\n', '\r');
const characters = [
  'a',
  'é',
  '😀',
  ' ',
  '\\',
  '\x01',
  '\x0b',
  ',',
  ';',
  '\t',
  '|',
  '"',
  '"',
  '\n',
  '\r',
  '\r\n',
  'x'.repeat(29),
];
const cellTexts = fc.array(fc.constantFrom(...characters), { maxLength: 5 }).map((parts) => parts.join(''));

const wellFormed = fc
  .tuple(delimiters, lineEnds, fc.integer({ min: 2, max: 4 }), fc.boolean())
  .chain(([delimiter, lineEnd, width, isEnded]) => {
    const cell = fc
      .tuple(cellTexts, fc.boolean())
      .map(([text, isQuoted]) =>
        isQuoted || /^"|[\r\n]/.test(text) || text.includes(delimiter)
          ? `"${text.replaceAll('"', '""')}"`
          : text,
      );
    const row = fc.array(cell, { minLength: width, maxLength: width }).map((cells) => cells.join(delimiter));
    const header = ['a', '"b\nb"', 'c', 'd'].slice(0, width).join(delimiter);
    return fc
      .array(fc.oneof({ arbitrary: row, weight: 6 }, fc.constant('')), { maxLength: 5 })
      .map((rows): Case => ({
        text: [header, ...rows].join(lineEnd) + (isEnded ? lineEnd : ''),
        delimiter,
        quote: 'double',
      }));
  });

const anyText = fc
  .tuple(
    fc.array(
      fc.constantFrom(
        'a',
        'a,b\n',
        'a,b\n',
        ',',
        '"',
        '"',
        '""',
        ',"',
        '\n',
        '\r',
        '\r\n',
        '\\',
        ';',
        ' ',
        'x'.repeat(61),
      ),
      { maxLength: 16, size: 'max' },
    ),
    fc.constantFrom<Case['quote']>('double', 'double', 'double', 'none'),
  )
  .map(([parts, quote]): Case => ({ text: `a,b\n${parts.join('')}`, delimiter: ',', quote }));

const everyByte = ({ sizeBytes }: CsvFile) => Array.from({ length: sizeBytes }, (_, cut) => cut);

test("well-formed files give the rows and lines of Python's csv, whole and cut at every byte", () =>
  inFolder(async (folder) => {
    const cases = await fc.sample(wellFormed, { numRuns: 400, seed: 1 });
    for (const [index, rows] of readWithPython(cases).entries()) {
      const { text } = cases[index]!;
      const file = new CsvFile(folder, text);
      expect(brief(await file.read()), text).toEqual(expectedOf(rows));
      if (index < 40) expect(brief(await file.read(everyByte(file))), text).toEqual(expectedOf(rows));
    }
  }));

test("any text gives the rows of Python's csv up to the first that it refuses, which is a bad row", () =>
  inFolder(async (folder) => {
    const cases = await fc.sample(anyText, { numRuns: 800, seed: 2 });
    for (const [index, rows] of readWithPython(cases).entries()) {
      const { text, quote } = cases[index]!;
      const found = brief(await new CsvFile(folder, text, { quote }).read());
      const expected = expectedOf(rows);
      expect(rows.at(-1)![1] === null ? found.slice(0, expected.length) : found, text).toEqual(expected);
    }
  }));

test('stray quotes give the same rows and bad rows at any cuts, with a scan and without', () =>
  inFolder((folder) =>
    fc.assert(
      fc.asyncProperty(
        anyText,
        fc.constantFrom('auto', 'lf'),
        fc.array(fc.nat(), { maxLength: 3 }),
        async ({ text, quote }, newline, cuts) => {
          const file = new CsvFile(folder, text, { quote, newline });
          const whole = await file.read();
          expect(await file.read(cuts)).toEqual(whole);
          expect(await file.read(cuts, { isScanned: false })).toEqual(whole);
          if (file.sizeBytes < 40) expect(await file.read(everyByte(file))).toEqual(whole);
        },
      ),
      { numRuns: 200, seed: 3 },
    ),
  ));

test("files of many chunks give the rows of Python's csv, with cells longer than a chunk", () =>
  inFolder(async (folder) => {
    const long = `"${'a ""long"" cell,\r\n'.repeat(20_000)}",b\r\n`;
    const bodies = (await fc.sample(wellFormed, { numRuns: 300, seed: 4 })).filter(({ text }) =>
      /^a,"b\nb"[\r\n]/.test(text),
    );
    const body = bodies.map(({ text }) => `${text}\r\n`).join('');
    const cases = [0, 1].map((shift): Case => ({
      text: `a,b\n${'x'.repeat(shift)},y\n${'1,2\r\n'.repeat(20_000)}${body.repeat(20)}${long}${body.repeat(20)}`,
      delimiter: ',',
      quote: 'double',
    }));
    for (const [index, rows] of readWithPython(cases).entries()) {
      const file = new CsvFile(folder, cases[index]!.text);
      const cuts = await fc.sample(fc.noBias(fc.nat(file.sizeBytes)), { numRuns: 6 * index, seed: 5 });
      expect(JSON.stringify(brief(await file.read(cuts)))).toBe(JSON.stringify(expectedOf(rows)));
    }
  }));
