// The remembered members are private and bounded, and no state of HOME makes them an error.

import { existsSync, readdirSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import {
  KnownClusters,
  MAX_KNOWN_ADDRESSES,
  MAX_KNOWN_CLUSTERS,
  clusterAt,
} from '../../src/client/known-clusters.ts';
import { deriveKeys } from '../../src/net/secret.ts';
import { temporaryFolder } from '../support/folders.ts';

function open(home = temporaryFolder(), secret = 'secret') {
  const folder = join(home, '.maplejuice', 'clusters');
  const known = new KnownClusters(deriveKeys(secret), () => folder);
  const reach = (clusterId: string, alive: string[], failed: string[] = []) => {
    const members = [...alive, ...failed].map((address) => ({
      address,
      isAlive: alive.includes(address),
      joinedMs: 1,
    }));
    known.remember({ clusterId, epoch: 1, nodeId: 'n', members }, alive[0]);
  };
  const files = () => readdirSync(folder).map((name) => join(folder, name));
  return {
    home,
    folder,
    known,
    reach,
    files,
    idAt: (address: string) => clusterAt(known.read(), address)?.id,
  };
}

test('the file is private, is not rewritten while nothing changes, and serves one secret only', () => {
  const { home, folder, reach, files, idAt } = open();
  reach('a', ['vm1:1', 'vm2:1'], ['vm3:1']);
  const before = statSync(files()[0]);
  reach('a', ['vm2:1', 'vm1:1'], ['vm3:1']);
  expect([statSync(folder).mode & 0o777, before.mode & 0o777]).toEqual([0o700, 0o600]);
  expect(statSync(files()[0]).ino).toBe(before.ino);
  expect([idAt('vm3:1'), open(home, 'another').idAt('vm3:1')]).toEqual(['a', undefined]);
});

test('an address belongs to the cluster in which it was last alive', () => {
  const { reach, idAt } = open();
  reach('a', ['vm1:1', 'vm2:1']);
  reach('b', ['vm1:1']);
  reach('a', ['vm2:1', 'vm3:1'], ['vm1:1']);
  expect(idAt('vm1:1')).toBe('b');
  reach('a', ['vm2:1', 'vm1:1']);
  expect(idAt('vm1:1')).toBe('a');
});

test.each([
  '',
  '{"id":"a","epo',
  'null',
  '\0\0',
  '{"id":"a","epoch":1,"addresses":[{"address":"a b","seenMs":1}]}',
])('a file that holds %j is ignored, and then replaced', (content) => {
  const { known, reach, files, idAt } = open();
  reach('a', ['vm1:1']);
  writeFileSync(files()[0], content);
  expect(known.read()).toEqual([]);
  reach('a', ['vm1:1']);
  expect(idAt('vm1:1')).toBe('a');
});

test('a HOME that is missing or cannot hold the folder is left as it is', () => {
  const [missing, blocked] = [open(join(temporaryFolder(), 'nobody')), open()];
  writeFileSync(join(blocked.home, '.maplejuice'), '');
  for (const { known, reach } of [missing, blocked]) {
    reach('a', ['vm1:1']);
    expect(known.read()).toEqual([]);
  }
  expect(existsSync(missing.home)).toBe(false);
});

test('past the limits, the oldest clusters and addresses are dropped', () => {
  const { known, reach, files, idAt } = open();
  reach('oldest', ['old:1']);
  utimesSync(files()[0], 0, 0);
  for (let index = 1; index < MAX_KNOWN_CLUSTERS; index++) reach(`c${index}`, [`vm${index}:1`]);
  reach(
    'large',
    ['alive:1'],
    Array.from({ length: MAX_KNOWN_ADDRESSES }, (_, index) => `failed${index}:1`),
  );
  expect(files()).toHaveLength(MAX_KNOWN_CLUSTERS);
  expect([idAt('old:1'), idAt('alive:1')]).toEqual([undefined, 'large']);
  expect(clusterAt(known.read(), 'alive:1')?.addresses).toHaveLength(MAX_KNOWN_ADDRESSES);
});
