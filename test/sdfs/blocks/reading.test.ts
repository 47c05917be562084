import { readdirSync, readlinkSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { KIB, MIB } from '../../../src/base/index.ts';
import { ReplicaReader } from '../../../src/sdfs/blocks/reading.ts';
import { waitFor } from '../../support/waiting.ts';
import { cutReply, flipByte, never, recordOf, startHolders } from './holders.ts';

const CHUNK = 64 * KIB;

/** Mostly on or beside the edge of a chunk. */
function rangesIn(size: number) {
  const nearEdge = fc
    .tuple(fc.nat(Math.ceil(size / CHUNK)), fc.integer({ min: -1, max: 1 }))
    .map(([chunk, offset]) => Math.min(Math.max(chunk * CHUNK + offset, 0), size));
  const position = fc.oneof(nearEdge, nearEdge, fc.nat(size));
  return fc
    .tuple(position, position)
    .filter(([a, b]) => a !== b)
    .map(([a, b]) => [Math.min(a, b), Math.max(a, b)]);
}

test.each([200 * KIB + 3, 2 * MIB + 70 * KIB])(
  'any range of a block of %i bytes is read exactly',
  async (size) => {
    const [holder] = await startHolders(1);
    const record = recordOf('a-0', size);
    await holder.write(record);
    const property = fc.asyncProperty(rangesIn(size), async ([start, end]) =>
      (await holder.read(record.block, start, end)).equals(record.data.subarray(start, end)),
    );
    await fc.assert(property, { seed: 1, numRuns: 100 });
  },
);

test('a wrong byte fails exactly the ranges that touch its chunk, and only right bytes come before', async () => {
  const [holder] = await startHolders(1);
  const size = 2 * MIB + 70 * KIB;
  const { block, table, data } = recordOf('a-0', size);
  await holder.write({ block, table, data });
  const reader = new ReplicaReader({ rpc: holder.rpc, onDamage: () => undefined });
  const property = fc.asyncProperty(rangesIn(size), fc.nat(size - 1), async ([start, end], rotten) => {
    flipByte(holder.pathOf('a-0'), table.length + rotten);
    let position = start;
    const reading = (async () => {
      for await (const bytes of reader.read({ block, start, end }, [holder.holder])) {
        expect(bytes.equals(data.subarray(position, (position += bytes.length)))).toBe(true);
      }
    })();
    const chunkStart = rotten - (rotten % CHUNK);
    if (start < chunkStart + CHUNK && end > chunkStart) await expect(reading).rejects.toThrow('is corrupt');
    else expect(await reading.then(() => position)).toBe(end);
    flipByte(holder.pathOf('a-0'), table.length + rotten);
  });
  await fc.assert(property, { seed: 2, numRuns: 60 });
});

test.each([
  ['breaks off', () => Promise.reject(new Error('gone'))],
  ['falls silent', never],
])('a holder that %s in mid-block is left for the next', async (_, end) => {
  const holders = await startHolders(2);
  const record = recordOf('a-0', 3 * MIB);
  await Promise.all(holders.map((holder) => holder.write(record)));
  holders[0].disturbance = cutReply(1.5 * MIB, end);
  const reader = new ReplicaReader({ rpc: holders[0].rpc, onDamage: () => expect.unreachable() });
  const held = { block: record.block, holders: holders.map(({ holder }) => holder) };
  expect((await reader.readWhole(held)).equals(record.data)).toBe(true);
});

test('a holder that has failed is asked last from then on', async () => {
  const [failing, other] = await startHolders(2);
  const record = recordOf('a-0', 100);
  await other.write(record);
  const asked: string[] = [];
  failing.disturbance = (_name, body) => (asked.push('failing'), body.destroy(), never());
  other.disturbance = (_name, _body, pass) => (asked.push('other'), pass());
  const reader = new ReplicaReader({ rpc: other.rpc, onDamage: () => undefined });
  await expect(reader.readWhole({ block: record.block, holders: [failing.holder] })).rejects.toThrow();
  asked.length = 0;
  await reader.readWhole({ block: record.block, holders: [failing.holder, other.holder] });
  expect(asked[0]).toBe('other');
});

test('a slow holder is waited for when it is the only sound one', async () => {
  const [slow, lacking] = await startHolders(2);
  const record = recordOf('a-0', 100);
  await slow.write(record);
  slow.disturbance = async (_name, _body, pass) => (lacking.streams.length > 0 ? pass() : never());
  const reader = new ReplicaReader({ rpc: slow.rpc, onDamage: () => undefined });
  expect(
    await buffer(reader.read({ block: record.block, start: 0, end: 100 }, [slow.holder, lacking.holder])),
  ).toEqual(record.data);
});

test('a reader that stops early leaves no file open on the holder', async () => {
  const [holder] = await startHolders(1);
  const record = recordOf('a-0', 32 * MIB);
  await holder.write(record);
  const isOpen = () =>
    readdirSync('/proc/self/fd').some((fd) => {
      try {
        return readlinkSync(`/proc/self/fd/${fd}`) === holder.pathOf('a-0');
      } catch {
        return false;
      }
    });
  const reader = new ReplicaReader({ rpc: holder.rpc, onDamage: () => undefined });
  const buffers = reader.read({ block: record.block, start: 0, end: 32 * MIB }, [holder.holder]);
  await buffers.next();
  expect(isOpen()).toBe(true);
  await buffers.return(undefined);
  await waitFor(() => !isOpen());
});
