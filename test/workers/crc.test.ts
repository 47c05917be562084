import { crc32 } from 'node:zlib';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { joinCrcs } from '../../src/workers/crc.ts';

test('two joined CRCs are the CRC of both stretches', async () => {
  await fc.assert(
    fc.asyncProperty(fc.uint8Array(), fc.nat(300_000), fc.nat(255), async (first, length, byte) => {
      const second = Buffer.alloc(length, byte);
      expect(joinCrcs(crc32(first), crc32(second), length)).toBe(crc32(Buffer.concat([first, second])));
    }),
    { seed: 1, examples: [[Uint8Array.of(1), 0, 0]] },
  );
});
