// Checksums guard a snapshot on disk and TLS on the wire. Should damage pass both, the reader throws, which
// stops the node, and it never takes a part of a snapshot for the whole.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Applier } from '../../src/raft/applier.ts';
import { DEFAULT_SETTINGS } from '../../src/raft/settings.ts';
import { ClusterState } from '../../src/node/cluster-state.ts';
import { storedSnapshot } from '../fixture/stored-snapshot.ts';
import { damages, runs, spoil } from '../support/damage.ts';

const text = storedSnapshot();
const applier = new Applier(new ClusterState(), DEFAULT_SETTINGS);

function restore(snapshot: string): void {
  const restoration = applier.startRestore();
  restoration.add(snapshot);
  restoration.finish({ index: 1 });
}

function captured(): string {
  return [...applier.capture()].join('');
}

test('a damaged snapshot is refused with the state left as it was, or gives a state that can be saved', async () => {
  restore(text);
  const before = captured();
  const property = fc.property(damages, (damage) => {
    restore(text);
    try {
      restore(spoil(Buffer.from(text), damage).toString());
    } catch {
      return void expect(captured()).toBe(before);
    }
    expect(captured().length).toBeLessThan(2 * before.length);
  });
  await fc.assert(property, runs(300));
});

test('a snapshot that is cut short within a chunk is refused', async () => {
  // Between chunks, the count of pieces tells.
  const boundaries = [0, ...[...text.matchAll(/\d+:(roster|sdfs|jobs):/g)].map(({ index }) => index)];
  const property = fc.property(fc.nat(text.length - 1), (end) => {
    fc.pre(!boundaries.includes(end));
    expect(() => restore(text.slice(0, end))).toThrow('the snapshot is cut short');
  });
  await fc.assert(property, runs(100));
});
