// The kernel reads a run's entries with no bounds checks but its own. Here blocks are damaged and then given a
// right checksum, so that they reach it. ../shuffle/damaged-runs.test.ts tries the checksums themselves.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { Kernel } from '../../../src/workers/kernel/kernel.ts';
import { CHUNK_BYTES } from '../../../src/workers/limits.ts';
import { FRAME_HEADER_BYTES, sealFrame } from '../../../src/workers/shuffle/run-file.ts';
import { Merge } from '../../../src/workers/shuffle/merge.ts';
import { damages, runs, spoil } from '../../support/damage.ts';

/** Three entries: a key, the same key with a count, and a key whose length takes two bytes. */
const BLOCK = Buffer.from(`\x04ant\x04\t1\x00\x05\t2\x03\x81\x01${'b'.repeat(128)}\x00`, 'latin1');
/** A count may be anything below 2^32, so a short block can be a long stream. */
const MOST_CHUNKS = 3;

const kernel = new Kernel();
kernel.reset({ separator: '\t', newline: 'any', sortValues: false }, 16 * MIB);

function linesOf(bodies: Buffer[]): string {
  const frames = bodies.map((body) => sealFrame(Buffer.concat([Buffer.alloc(FRAME_HEADER_BYTES), body])));
  const slices = frames.map(({ length }, at) => ({
    path: `${at}`,
    start: 0,
    end: length,
    largestBlockBytes: length,
  }));
  const input = { readInput: (path, target, position) => frames[path].copy(target, 0, position) };
  const chunks = new Merge(kernel, input, { slices, range: {} }, () => undefined).lines().take(MOST_CHUNKS);
  return [...chunks.map((chunk) => chunk.toString('latin1'))].join('');
}

test('the documented form of a block is the one that is read', () => {
  expect(linesOf([BLOCK])).toBe(`ant\t1\n${'ant\t2\n'.repeat(3)}${'b'.repeat(128)}\n`);
});

test('a damaged block is refused, or gives lines made of its own bytes', async () => {
  const property = fc.property(damages, (damage) => {
    const spoiled = spoil(BLOCK, damage);
    // What a reader would find past a block's end.
    kernel.bytes.fill('~', kernel.regions.sources.start, kernel.regions.sources.start + 4096);
    let lines;
    try {
      lines = linesOf([BLOCK, spoiled]);
    } catch (error) {
      return void expect(error.message).toMatch(/^The temporary file 1 is damaged near byte/);
    }
    expect(lines.length).toBeLessThan(MOST_CHUNKS * (CHUNK_BYTES + 2 * spoiled.length + BLOCK.length));
    if (!spoiled.includes('~')) expect(lines).not.toContain('~');
  });
  await fc.assert(property, runs(1000));
});
