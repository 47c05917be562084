import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
import { expectFiles, storeFiles, waitForReplicas } from './stored-files.ts';

test('a put begun as the master dies succeeds, and the old master returns as a worker', async () => {
  const cluster = await startCluster(4);
  const old = await cluster.settled();
  await old.kill();
  await cluster.ok(['put', '-', 'after'], { input: 'text' });
  const successor = await cluster.settled();
  await old.start();
  expect(await cluster.settled()).toBe(successor);
  expect((await old.ok(['cat', 'after'])).stdout).toBe('text');
  expect(successor.log()).toContain(old.address);
});

test('ten nodes serve through three deaths at once, the master included, and then three more', async () => {
  const cluster = await startCluster(10);
  await storeFiles(cluster);
  for (let round = 0; round < 2; round++) {
    const master = await cluster.settled();
    const voters = (await master.members()).filter(({ voter, state }) => voter && state === 'alive');
    const others = cluster.running.filter(
      (node) => node !== master && voters.some(({ address }) => address === node.address),
    );
    expect(await master.json(['status'])).toMatchObject({ survivableFailures: 3 });
    await Promise.all([master, ...others.slice(-2)].map((node) => node.kill()));
    await expectFiles(cluster, cluster.running[0]);
    await cluster.ok(['put', '-', `round-${round}`], { input: 'text' });
    await waitForReplicas(await cluster.settled(), 4);
  }
}, 300_000);

test('a stopped master is replaced, fails nobody when it wakes, and returns by itself', async () => {
  const cluster = await startCluster(4);
  const sleeper = await cluster.settled();
  sleeper.pause();
  await cluster.ok(['put', '-', 'meanwhile'], { input: 'text' });
  const healthy = cluster.running;
  await waitFor(async () => (await healthy[0].members()).some(({ state }) => state === 'failed'));
  sleeper.resume();
  await cluster.settled();
  expect((await sleeper.ok(['cat', 'meanwhile'])).stdout).toBe('text');
  const failed = cluster.nodes.flatMap((node) => [...node.log().matchAll(/Member (\S+) .*has failed/g)]);
  expect(new Set(failed.map(([, address]) => address))).toEqual(new Set([sleeper.address]));
});

test('a master whose disk fills stops and says why, and the command goes on with its successor', async () => {
  const cluster = await startCluster(3);
  const master = await cluster.settled();
  const other = cluster.nodes.find((node) => node !== master)!;
  await other.ok(['put', '-', 'old'], { input: 'text' });
  execFileSync('prlimit', ['--pid', String(master.process.child.pid), '--fsize=1']);
  await other.ok(['rename', 'old', 'new']);
  expect(await master.process.outcome).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('Cannot write the log'),
  });
  await master.start();
  expect((await master.ok(['cat', 'new'])).stdout).toBe('text');
});
