// The trash's clock moves in steps, and no step may make a version older than it is.

import { expect, test } from 'vitest';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { waitFor } from '../../support/waiting.ts';
import { startLoopbackCluster } from '../loopback-cluster.ts';

const MINUTE_MS = 60_000;

test('a shorter retention spares a version that was deleted just before a long step of the clock', async () => {
  const cluster = await startLoopbackCluster(1);
  const { master } = cluster;
  await cluster.put(['early', 'late'], { sizeBytes: 1 });
  for (const name of ['early', 'late']) {
    await master.call(sdfs.deleteFiles, { names: [name] });
    cluster.append({ type: 'sdfs.advance-clock', elapsedMs: 10 * MINUTE_MS });
  }
  await master.call(sdfs.setRetention, { retention: { keepMs: 5 * MINUTE_MS } });
  await waitFor(() => master.logged(/as their time is over/).length === 1);
  const { files } = await master.call(sdfs.listTrash, { name: '' });
  expect(files).toMatchObject([{ name: 'late', removal: { remainingMs: 5 * MINUTE_MS } }]);
});
