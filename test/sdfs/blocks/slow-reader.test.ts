// The buffers of bulk traffic are reused and freed by hand. No reader's pace may let that show.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { freeBuffer } from '../../../src/net/buffers.ts';
import { readBlocks } from '../../../src/sdfs/blocks/methods.ts';
import { recordOf, startHolders } from './holders.ts';

test('replies that are read side by side, in fits, and kept, stay as they were sent', async () => {
  const [holder] = await startHolders(1);
  const records = ['a', 'b', 'c'].map((id) => recordOf(id, 12 * MIB));
  await holder.write(...records);
  await Promise.all(
    records.map(async ({ block, table, data }, index) => {
      const ranges = [{ block, start: 0, end: block.sizeBytes }];
      const parts: Buffer[] = [];
      for await (const part of await holder.rpc.open(holder.holder, readBlocks, { ranges })) {
        parts.push(part);
        for (let turn = 0; turn < 10 * index; turn++) await nextTurn();
      }
      expect(Buffer.concat(parts).equals(Buffer.concat([Buffer.of(0), table, data]))).toBe(true);
    }),
  );
});

test('a buffer is freed only if no other view can share its memory', () => {
  const whole = Buffer.alloc(100);
  freeBuffer(whole.subarray(1));
  expect(whole.length).toBe(100);
  freeBuffer(whole);
  expect(whole.length).toBe(0);
});
