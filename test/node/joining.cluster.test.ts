import { expect, test } from 'vitest';
import { identify } from '../../src/client/cluster-methods.ts';
import { emptyCluster, startCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';

test("any member introduces, and the founder's death stops nothing", async () => {
  const cluster = await startCluster(3);
  const [founder, , third] = cluster.nodes;
  await founder.kill();
  await cluster.addNode({ args: ['--join', founder.address, '--join', third.address] });
  await cluster.settled();
  expect((await third.members()).map(({ state }) => state)).toEqual(['failed', 'alive', 'alive', 'alive']);
});

test('one configuration serves every machine: only the first entry founds', async () => {
  const cluster = emptyCluster();
  const ports = [await cluster.freePort(), await cluster.freePort(), await cluster.freePort()];
  const args = ['--introducer', ...ports.flatMap((port) => ['--join', `127.0.0.1:${port}`])];
  const early = [
    await cluster.addNode({ port: ports[2], args }),
    await cluster.addNode({ port: ports[1], args }),
  ];
  for (const node of early) expect((await node.call(identify, {})).cluster).toBeNull();
  const first = await cluster.addNode({ port: ports[0], args });
  expect(await cluster.settled()).toBe(first);
});

test('of two founders that list each other, only one founds', async () => {
  const cluster = emptyCluster();
  const [one, other] = [await cluster.freePort(), await cluster.freePort()];
  const first = await cluster.addNode({ port: one, args: ['--introducer', '--join', `127.0.0.1:${other}`] });
  first.pause();
  const second = await cluster.addNode({ port: other, args: ['--introducer', '--join', first.address] });
  first.resume();
  await cluster.settled();
  expect(await first.members()).toHaveLength(2);
  expect((first.log() + second.log()).match(/Founded cluster/g)).toHaveLength(1);
});

test('a founder with a file gives way to nobody, and joining another cluster is an error', async () => {
  const cluster = emptyCluster();
  const port = await cluster.freePort();
  const founder = await cluster.addNode({ args: ['--introducer', '--join', `127.0.0.1:${port}`] });
  await founder.ok(['introducer']);
  await founder.ok(['put', '-', 'kept'], { input: 'text' });
  const other = await cluster.addNode({ port, args: ['--introducer'] });
  expect(await founder.run(['join', other.address])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('another cluster'),
  });
  expect((await founder.ok(['cat', 'kept'])).stdout).toBe('text');
});

test('on a member, `join` succeeds even if the node that it names is down', async () => {
  const cluster = await startCluster(1);
  const { stdout } = await cluster.ok(['join', `127.0.0.1:${await cluster.freePort()}`]);
  expect(stdout).toContain('already');
});

test('a node with the wrong secret says so, founds nothing, and is not listed', async () => {
  const cluster = await startCluster(1);
  const [member] = cluster.nodes;
  const env = { MAPLEJUICE_SECRET: 'another' };
  const stranger = await cluster.addNode({ args: ['--introducer', '--join', member.address], env });
  await waitFor(() => stranger.process.stderrSoFar().includes('has a different secret'));
  expect(await stranger.json(['id'], { env })).toMatchObject({ cluster: null });
  expect(await member.members()).toHaveLength(1);
});

test('a node that the master cannot reach is told so, and is not admitted', async () => {
  const cluster = await startCluster(1);
  const [member] = cluster.nodes;
  const hidden = await cluster.addNode({ args: ['--advertise', '127.0.0.2', '--join', member.address] });
  await waitFor(() => hidden.process.stderrSoFar().includes('cannot reach this node at 127.0.0.2'));
  expect(await member.members()).toHaveLength(1);
});

test("a node of another cluster at a member's address stays apart, and the logs say why", async () => {
  const cluster = await startCluster(3);
  const [first, second, gone] = cluster.nodes;
  await gone.kill();
  const squatter = await cluster.addNode({ port: gone.port, args: ['--introducer'] });
  await waitFor(() => /another cluster/.test(squatter.log()));
  await cluster.settled([first, second]);
  await first.ok(['put', '-', 'ours'], { input: 'text' });
  expect(await squatter.members()).toHaveLength(1);
  expect(await squatter.json(['store'])).toEqual([]);
});
