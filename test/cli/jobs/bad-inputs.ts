// Inputs with bad records and damaged files, for the tests of `--skip-bad` on one machine and on a cluster.

import { gzipSync } from 'node:zlib';

export const DAMAGED = gzipSync('lost\n'.repeat(100)).subarray(0, -6);

export const PICKY = {
  'picky.mjs': `export function maple(line, emit) {
    if (line.startsWith('bad')) throw new Error('no good');
    emit(line, 1);
  }
  export const juice = 'sum';`,
};

/** The even ones are cut short, cut to one byte, and overwritten from the start. */
export const SHARDS = {
  'shards/1.gz': gzipSync('one\n'),
  'shards/2.gz': DAMAGED,
  'shards/3.gz': gzipSync('three\n'),
  'shards/4.gz': DAMAGED.subarray(0, 1),
  'shards/5.txt': 'five\n',
  'shards/6.gz': Buffer.concat([Buffer.alloc(8), DAMAGED]),
};

/** Each line of a list of rejects as `file:line:record`, or as `file` alone. */
export function placesIn(list: string): string[] {
  return list
    .split('\n')
    .slice(0, -1)
    .map((text) => {
      const { error: _, ...place } = JSON.parse(text) as Record<string, string | number>;
      return Object.values(place).join(':');
    });
}
