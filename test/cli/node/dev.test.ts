import { existsSync, readdirSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import type { ListedMember } from '../../../src/client/cluster-methods.ts';
import { emptyCluster, freePorts, type TestCluster } from '../../support/cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { CTRL_C, onTerminal } from '../terminal.ts';

async function startDev(cluster: TestCluster, port: number, ...args: string[]) {
  const dev = cluster.begin(['dev', '--json', '--port', String(port), ...args]);
  const printed = await waitFor(() => JSON.parse(dev.stdoutSoFar()) as unknown, 100_000);
  return { ...dev, ...(printed as { nodes: { address: string; pid: number; dataFolder: string }[] }) };
}

test('dev runs four nodes on every second port, and Ctrl-C leaves no process and no data', async () => {
  const cluster = emptyCluster();
  const port = await freePorts();
  const terminal = onTerminal(cluster, ['dev', '--port', String(port)]);
  await terminal.see('4 nodes is ready', `maplejuice console --node 127.0.0.1:${port}`);
  const listed = await cluster.json<ListedMember[]>(['ml', '--node', `127.0.0.1:${port + 6}`]);
  expect(listed.map(({ address, state }) => `${address} ${state}`).sort()).toEqual(
    [0, 2, 4, 6].map((step) => `127.0.0.1:${port + step} alive`),
  );
  const pids = [...terminal.screen().matchAll(/pid (\d+)/g)].map(([, pid]) => Number(pid));
  expect(pids.filter(isRunning)).toHaveLength(4);
  terminal.type(CTRL_C);
  expect((await terminal.outcome).status).toBe(0);
  expect(pids.filter(isRunning)).toEqual([]);
  expect(readdirSync(cluster.folder)).toEqual(['home']);
});

test('dev outlives a node that is killed, and no node outlives dev', async () => {
  const cluster = emptyCluster();
  writeFiles(cluster.folder, { 'introducer.config': 'not meant for these nodes' });
  const { nodes, child, stderrSoFar } = await startDev(cluster, await freePorts(), '--nodes', '3');
  process.kill(nodes[0]!.pid, 'SIGKILL');
  await waitFor(() => stderrSoFar().includes(`${nodes[0]!.address} has ended`));
  await cluster.ok(['id', '--node', nodes[1]!.address]);
  child.kill('SIGKILL');
  await waitFor(() => !nodes.some(({ pid }) => isRunning(pid)));
});

test("with --data, the same cluster comes back, even after the first node's folder is lost", async () => {
  const cluster = emptyCluster();
  const port = await freePorts();
  const identities = [];
  for (let run = 0; run < 3; run++) {
    const { nodes, child, outcome } = await startDev(cluster, port, '--nodes', '3', '--data', 'kept');
    identities.push((await cluster.json(['id', '--node', nodes[2]!.address])).cluster);
    child.kill('SIGTERM');
    expect((await outcome).status).toBe(0);
    expect(existsSync(nodes[2]!.dataFolder)).toBe(true);
    if (run === 1) rmSync(nodes[0]!.dataFolder, { recursive: true });
  }
  expect(identities.slice(1)).toEqual([identities[0], identities[0]]);
});

test('a port in use ends dev, with the reason and with nothing left behind', async () => {
  const cluster = emptyCluster();
  const port = await freePorts();
  await cluster.addNode({ port: port + 2 });
  const { status, stderr } = await cluster.run(['dev', '--nodes', '2', '--port', String(port)]);
  expect(status).toBe(2);
  expect(stderr).toMatch(new RegExp(`${port + 2}.*in use.*--port`));
  expect((await cluster.run(['id', '--node', `127.0.0.1:${port}`])).status).toBe(3);
  expect(readdirSync(cluster.folder).sort()).toEqual(['home', 'node-0']);
  expect((await cluster.run(['dev', '--nodes', '0'])).stderr).toContain('--nodes must be');
});
