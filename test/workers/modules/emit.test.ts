// `emit` writes a record as a line that reads back the same, by its fast path or its slow one, or refuses it.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Emitter } from '../../../src/workers/modules/emitter.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { attemptIn } from '../in-process.ts';

const letter = fc.constantFrom(...'ab:\0\x7f\x80é\u07ff\u0800€\uffff😀', '\ud800');
const unit = fc.oneof(
  { weight: 60, arbitrary: letter },
  { weight: 1, arbitrary: fc.constantFrom(...'\t\r\n') },
);
const text = fc.oneof(fc.string({ unit }), fc.string({ unit, minLength: 35 }));
const value = fc.oneof(
  text,
  fc.constant(undefined),
  fc.integer({ min: -2, max: 11 }),
  fc.maxSafeInteger(),
  fc.bigInt(),
);

test('a record is its UTF-8, unless it would be read back as another', async () => {
  const attempt = attemptIn(temporaryFolder());
  const separators = fc.constantFrom('\t', '::', '€');
  await fc.assert(
    fc.property(text, value, separators, fc.constantFrom('any', 'lf'), (key, field, separator, newline) => {
      const written: Buffer[] = [];
      const sink = {
        addLines: (lines: Uint8Array) => void written.push(Buffer.from(lines)),
        close: () => ({}),
      };
      const emitter = new Emitter({ separator, newline, sortValues: false }, sink, attempt);
      const line = field === undefined ? key : `${key}${separator}${field}`;
      const lineEnd = newline === 'any' ? /[\r\n]/ : /\n/;
      if (lineEnd.test(line) || line.split(separator)[0] !== key) {
        expect(() => emitter.emit(key, field)).toThrow(/holds a line end/);
        return;
      }
      emitter.emit(key, field);
      emitter.close();
      expect(Buffer.concat(written).toString('hex')).toBe(Buffer.from(`${line}\n`).toString('hex'));
    }),
    { seed: 13, numRuns: 1500 },
  );
});
