import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { clusterForFile, emptyCluster, startCluster } from '../../support/cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';

const shared = clusterForFile(1);

test('a node starts from a config file alone, makes the secret, and stops at SIGTERM', async () => {
  const cluster = emptyCluster();
  const port = await cluster.freePort();
  writeFiles(cluster.folder, { 'etc/node.toml': `port = ${port}\ndata = "data"\nintroducer = true\n` });
  const env = { MAPLEJUICE_SECRET: undefined };
  const node = cluster.begin(['node', '--config', 'etc/node.toml', '--log2screen'], { env });
  await waitFor(() => node.stderrSoFar().includes(`--join 127.0.0.1:${port}`));
  // Neither the end of stdin nor a logout stops a node that is headless.
  node.child.kill('SIGHUP');
  const { id } = await cluster.json(['id', '--node', `127.0.0.1:${port}`], { env });
  node.child.kill('SIGTERM');
  const { status, stdout, stderr } = await node.outcome;
  expect({ status, stdout }).toEqual({ status: 0, stdout: '' });

  const secretFile = join(cluster.home, '.maplejuice/secret');
  const log = readFileSync(join(cluster.folder, 'etc/data/vm.log'), 'utf8');
  for (const part of [id, join(cluster.folder, 'etc/data'), secretFile, ...log.split('\n')])
    expect(stderr).toContain(part);
  expect(log).toMatch(/^(\S+Z (INFO|WARN|ERROR) .+\n)+$/);
  expect(statSync(secretFile).mode & 0o777).toBe(0o600);
  expect(log + stderr).not.toContain(readFileSync(secretFile, 'utf8').trim());
});

test('a node that finds nobody says how to go on, and joins when the listed node comes', async () => {
  const cluster = emptyCluster();
  const [port, laterPort] = [await cluster.freePort(), await cluster.freePort()];
  writeFiles(cluster.folder, { 'introducer.config': `127.0.0.1:${laterPort}\r\n` });
  const waiting = cluster.begin(['node', '--port', String(port)]);
  await waitFor(() => waiting.stderrSoFar().includes(`maplejuice join HOST:PORT --node 127.0.0.1:${port}`));
  expect(waiting.stderrSoFar()).toContain(`keeps trying 127.0.0.1:${laterPort}`);
  const founder = await cluster.addNode({ port: laterPort });
  await waitFor(async () => (await founder.members()).length === 2);
});

test('bad settings, and a port or folder in use, end the command at once and name the option', async () => {
  const { port, dataFolder } = shared.nodes[0]!;
  const free = String(await shared.freePort());
  writeFiles(shared.folder, { 'bad.toml': 'prot = 1', file: '' });
  for (const [args, message] of [
    [['--config', 'bad.toml'], /unknown key "prot"/],
    [['--port', free, '--http-port', 'web'], /--http-port must be/],
    [['--port', free, '--data', 'file'], /data folder .*file.*--data/],
    [['--port', free, '--data', dataFolder], /another node is using it.*--data/],
    [['--port', String(port)], /in use.*--port/],
  ] as const) {
    expect(await shared.run(['node', ...args])).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(message),
    });
  }
});

test('a node whose log is on a full disk says so, and serves', async () => {
  const cluster = await startCluster(1);
  const node = cluster.nodes[0]!;
  await node.stop();
  // No file can grow past this size, and the log has reached it.
  const limit = 8_000_000;
  writeFiles(node.dataFolder, { 'vm.log': '\n'.repeat(limit) });
  await node.start({ prefix: ['prlimit', `--fsize=${limit}`] });
  await waitFor(() => node.process.stderrSoFar().includes('Log lines are lost'));
  await cluster.grow(1);
  expect((await node.stop()).status).toBe(0);
});

test('a task that a console starts does not see the secret', async () => {
  writeFiles(shared.folder, { input: 'a\n' });
  const { stdout } = await shared.ok(['console'], { input: 'run --maple env input' });
  expect(stdout).toContain('MAPLEJUICE_INPUT=input');
  expect(stdout).not.toContain(shared.secret);
});
