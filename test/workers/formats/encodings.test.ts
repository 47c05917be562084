// Text converts to the same UTF-8 however its bytes arrive, invalid ones included.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { decode } from '../../../src/workers/formats/decode.ts';

/** These start, continue or break a character of several bytes. */
const BYTES = [0x00, 0x0a, 0x30, 0x41, 0x81, 0x8f, 0x90, 0xa1, 0xd8, 0xdc, 0xf0];

test.each(['gb18030', 'euc-jp', 'shift_jis', 'utf-8', 'utf-16le'])('%s', async (encoding) => {
  const file = { name: 'in', path: 'in', sizeBytes: 0, textStart: 0, isSplittable: true, encoding };
  const chunk = fc.array(fc.constantFrom(...BYTES), { maxLength: 3 }).map((bytes) => Buffer.from(bytes));
  await fc.assert(
    fc.asyncProperty(fc.array(chunk, { maxLength: 30, size: 'max' }), async (chunks) => {
      const converted = Buffer.concat(await Array.fromAsync(decode(file, chunks)));
      expect(converted.toString()).toBe(new TextDecoder(encoding).decode(Buffer.concat(chunks)));
    }),
    { seed: 11, numRuns: 300 },
  );
});
