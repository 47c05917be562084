import { rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { emptyCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
import { History, randomRequest, seededRandom } from './plain-graph.ts';
import { atRest, startServers, type Server } from './servers.ts';

function leaderOf(replicas: Server[]): Promise<Server> {
  return waitFor(async () => {
    const statuses = await Promise.all(replicas.map((replica) => replica.status()));
    return replicas.find((_, index) => statuses[index].leader);
  });
}

test('writes go on, each once, as any one of three replicas dies, stalls or loses its folder', async () => {
  const servers = await startServers(emptyCluster(), [3, 1]);
  const replicas = servers.slice(0, 3);
  const front = servers[3];
  const random = seededRandom(1);
  const history = new History();
  const ids = [0n, 1n, 2n, 3n, 4n];
  const work = async (midway: () => void) => {
    let count = 0;
    const client = async () => {
      while (count < 120) {
        if (++count === 60) midway();
        expect(await history.record(randomRequest(random, ids), front.send)).not.toBe('503');
      }
    };
    await Promise.all([client(), client(), client(), client()]);
  };
  const caughtUp = async (replica: Server) => {
    const id = 1000n + 2n * BigInt(history.operations.length);
    expect(await front.send({ name: 'add_node', a: id })).toMatch(/^200/);
    await atRest(servers);
    const { nodes } = await (await leaderOf(replicas)).status();
    await waitFor(async () => (await replica.status()).nodes === nodes);
  };

  const killed = await leaderOf(replicas);
  await work(() => void killed.kill());
  // It comes back to a log that has been compacted, so it is refilled from a snapshot.
  expect((await front.post('checkpoint')).status).toBe(200);
  rmSync(killed.dataFolder, { recursive: true });
  await killed.start();
  await waitFor(() => replicas.some(({ process }) => process.stderrSoFar().includes('Taking the vote from')));
  await waitFor(async () => (await killed.status()).voter);
  await caughtUp(killed);

  const stalled = await leaderOf(replicas);
  await work(() => stalled.process.child.kill('SIGSTOP'));
  stalled.process.child.kill('SIGCONT');
  for (const a of ids) await history.record({ name: 'get_neighbors', a }, stalled.send);
  await caughtUp(stalled);
  expect(history.violation()).toBeUndefined();

  await Promise.all(replicas.map((replica) => replica.kill()));
  expect(await front.send({ name: 'add_node', a: 100n })).toBe('503');
  expect(await front.send({ name: 'add_node', a: 101n })).toMatch(/^200/);
});
