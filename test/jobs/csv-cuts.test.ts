// Wherever a CSV file is cut, each piece holds whole rows, and the pieces together hold every line once.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { atOnce } from '../../src/base/index.ts';
import { chainQuoting } from '../../src/jobs/splits.ts';
import { PieceReader } from '../../src/workers/io/piece-reader.ts';
import type { InputFile, MapleTask, Piece } from '../../src/workers/task.ts';
import { runScanTask } from '../../src/workers/tasks/scan.ts';
import { attemptIn, inFolder } from '../workers/in-process.ts';

/** The text of each piece, for cuts at these bytes. */
function readPieces(text: string, cuts: number[]): Promise<string[]> {
  return inFolder(async (folder) => {
    const path = join(folder, 'rows.csv');
    writeFileSync(path, text, 'latin1');
    const file: InputFile = {
      name: 'rows.csv',
      path,
      sizeBytes: text.length,
      textStart: 0,
      isSplittable: true,
    };
    const starts = [...new Set([0, ...cuts])].sort((a, b) => a - b);
    const pieces = starts.map((start, index): Piece => ({
      file,
      start,
      end: starts[index + 1] ?? text.length,
    }));
    const scanned = pieces.slice(0, -1);
    const { quotingChanges } = await runScanTask({ pieces: scanned } as MapleTask, attemptIn(folder));
    const texts: string[] = [];
    for (const piece of pieces.map(atOnce(chainQuoting(scanned, quotingChanges!)))) {
      const reader = new PieceReader(piece, 'auto', () => 0);
      let read = '';
      if (await reader.open(false))
        for await (const lines of reader.lines()) read += lines.toString('latin1');
      reader.close();
      texts.push(read);
    }
    return texts;
  });
}

function endsOf(texts: string[]): number[] {
  let end = 0;
  return texts.map((text) => {
    end += text.length;
    return end;
  });
}

const everyByte = (text: string) => Array.from(text, (_, index) => index);

// The long ones end near where a search's first read does, and past the tail that a scan tries first.
const content = fc
  .array(
    fc.oneof(
      { weight: 30, arbitrary: fc.constantFrom('\n', '\n', '"', '"', ',', ';', '\t', '|', ' ', '\\', 'a') },
      { weight: 1, arbitrary: fc.constantFrom('x'.repeat(4093), 'y\n'.repeat(40_000)) },
    ),
    { maxLength: 5 },
  )
  .map((parts) => parts.join(''));

const table = fc.record({
  delimiter: fc.constantFrom(',', ';', '\t', '|'),
  ending: fc.constantFrom('\n', '\r\n', '\r'),
  dialect: fc.constantFrom('doubled', 'doubled', 'backslash', 'padded'),
  hasTitle: fc.boolean(),
  rows: fc.array(fc.array(fc.tuple(content, fc.boolean()), { minLength: 1, maxLength: 3 }), { maxLength: 6 }),
});

test('no cut falls inside a quoted field, in any dialect', async () => {
  await fc.assert(
    fc.asyncProperty(table, fc.array(fc.nat(), { maxLength: 12 }), async (given, numbers) => {
      const { delimiter, ending, dialect, hasTitle } = given;
      const write = ([text, isQuoted]: [string, boolean]): string => {
        const mayBeBare = !/^ ?"|\n/.test(text) && !text.includes(delimiter);
        if (mayBeBare && !isQuoted) return text;
        return `"${dialect === 'backslash' ? text.replace(/["\\]/g, '\\$&') : text.replaceAll('"', '""')}"`;
      };
      const joint = dialect === 'padded' ? `${delimiter} ` : delimiter;
      const rows = [
        ...(hasTitle ? ['Sales'] : []),
        `id${joint}note`,
        ...given.rows.map((row) => row.map(write).join(joint)),
      ];
      const text = rows.map((row) => row + ending).join('');
      const nearQuotes = [...text.matchAll(/"/g)].map(({ index }, nth) => index + ((numbers[nth] ?? 0) % 3));
      const cuts = text.length < 60 ? everyByte(text) : [...numbers, ...nearQuotes.slice(0, numbers.length)];
      const pieces = await readPieces(
        text,
        cuts.map((cut) => cut % text.length),
      );
      const expected = rows.map((row) => `${row}\n`);
      expect(pieces.join('') === expected.join('')).toBe(true);
      expect(endsOf(expected)).toEqual(expect.arrayContaining(endsOf(pieces)));
    }),
    { seed: 14, numRuns: 400 },
  );
});

test.each([
  ['quoted line ends', '1,"a\nb"\n'],
  ['an inch mark', '1,5" nail\n'],
  ['empty and escaped quotes', '"","say ""hi""\n"\n'],
  ['fields that end as others start', '"a,","\n"\n'],
  ['no quotes', '1,a\n'],
])('rows with %s can all be cut apart', async (_name, row) => {
  const rows = ['id,note\n', row, row, row];
  const text = rows.join('');
  expect((await readPieces(text, everyByte(text))).filter(Boolean)).toEqual(rows);
});

test('a quote that is never closed loses no line', async () => {
  const text = 'id,note\n1,"a\n2,b\n3,c';
  expect((await readPieces(text, everyByte(text))).filter(Boolean)).toEqual([
    'id,note\n',
    '1,"a\n2,b\n3,c\n',
  ]);
});
