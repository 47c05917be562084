// Wherever a stream or a file is cut, each line is read once and whole.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { LineCutter } from '../../../src/workers/formats/lines.ts';
import { PieceReader } from '../../../src/workers/io/piece-reader.ts';
import { inFolder, writeInputs } from '../in-process.ts';
import { BOM, firstDifference, joinLines, linesOf, recordsOf } from '../reference.ts';

const newline = fc.constantFrom('auto' as const, 'any' as const, 'lf' as const);

// The long ones end near where the reader's search and the cutter's window do.
const fragment = fc.oneof(
  { weight: 12, arbitrary: fc.constantFrom('\n', '\r', '\r\n', 'a', '\0', '\xff') },
  { weight: 1, arbitrary: fc.constantFrom(4094, 4095, 4096, 65_535, 140_000).map((n) => 'x'.repeat(n)) },
);

test('the cutter gives the same lines for any chunks', async () => {
  const chunks = fc.array(fc.array(fragment, { maxLength: 4 }).map((parts) => parts.join('')));
  await fc.assert(
    fc.property(chunks, newline, (texts, rule) => {
      const cutter = new LineCutter(rule, 'text');
      const copies = (lines: Iterable<Buffer>) => Array.from(lines, (chunk) => chunk.toString('latin1'));
      const cut = texts.flatMap((text) => copies(cutter.cut(Buffer.from(text, 'latin1'))));
      cut.push(...copies(cutter.finish()));
      expect(cut.every((chunk) => chunk.endsWith('\n'))).toBe(true);
      expect(firstDifference(cut.join(''), joinLines(linesOf(texts.join(''), rule)))).toBeUndefined();
    }),
    { seed: 5, numRuns: 500 },
  );
});

test('the pieces of a file hold each record once', async () => {
  const fragments = fc.array(fc.tuple(fragment, fc.option(fc.nat(2))), { minLength: 1, maxLength: 12 });
  await fc.assert(
    fc.asyncProperty(fragments, fc.boolean(), newline, (parts, hasBom, rule) =>
      inFolder(async (folder) => {
        let text = hasBom ? BOM : '';
        const cuts = new Set([0]);
        for (const [part, cutBefore] of parts) {
          if (cutBefore !== null) cuts.add(Math.max(0, text.length - cutBefore));
          text += part;
        }
        const [file] = await writeInputs(folder, [text]);
        const starts = [...cuts].sort((a, b) => a - b);
        let read = '';
        for (const [index, start] of starts.entries()) {
          const reader = new PieceReader(
            { file: file!, start, end: starts[index + 1] ?? text.length },
            rule,
            () => 0,
          );
          if (await reader.open(false))
            for await (const lines of reader.lines()) read += lines.toString('latin1');
          reader.close();
        }
        expect(firstDifference(read, joinLines(recordsOf([text], rule)))).toBeUndefined();
      }),
    ),
    { seed: 6, numRuns: 400 },
  );
});
