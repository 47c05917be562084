// A reader of blocks gives right bytes or a reason, whatever a holder's disk or the wire has done.

import { Readable } from 'node:stream';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { KIB } from '../../../src/base/index.ts';
import { RangeReplyReader } from '../../../src/sdfs/blocks/reading.ts';
import { isSoundRecord } from '../../../src/sdfs/blocks/record.ts';
import { recordOf } from './holders.ts';
import { damages, runs, spoil } from '../../support/damage.ts';

/** With small blocks, damage often falls on a status or a table. */
const records = fc.constantFrom(...[1, 20, 64 * KIB, 130 * KIB].map((size) => recordOf(`a-${size}`, size)));

test('no damaged record passes for sound', async () => {
  const property = fc.property(records, damages, ({ block, table, data }, damage) => {
    const record = Buffer.concat([table, data]);
    const spoiled = spoil(record, damage);
    expect(isSoundRecord(block, spoiled)).toBe(spoiled.equals(record));
  });
  await fc.assert(property, runs(300));
});

test('each range of a damaged reply has its right bytes, or fails with a known fault', async () => {
  const replies = fc.array(records, { minLength: 1, maxLength: 3 });
  const property = fc.asyncProperty(replies, damages, async (sent, damage) => {
    const reply = Buffer.concat(sent.flatMap(({ table, data }) => [Buffer.of(0), table, data]));
    const spoiled = spoil(reply, damage);
    const reader = new RangeReplyReader(Readable.from([Buffer.from(spoiled)]), sent.length, 60_000);
    let failureCount = 0;
    for (const { block, data } of sent) {
      const buffers = await Array.fromAsync(reader.take({ block, start: 0, end: data.length })).catch(
        ({ code }) => void (failureCount++, expect(code).toMatch(/^(missing|corrupt|unreachable)$/)),
      );
      if (buffers) expect(Buffer.concat(buffers).equals(data)).toBe(true);
    }
    reader.close();
    expect(failureCount === 0).toBe(spoiled.subarray(0, reply.length).equals(reply));
  });
  await fc.assert(property, runs(300));
});
