// The file commands as a user or a script meets them: what they print, and how they exit.

import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { shellCommand } from '../terminal.ts';
import { temporaryFolder, writeFiles } from '../../support/folders.ts';
import { sharedCluster, type Listed } from './shared-cluster.ts';

const cluster = sharedCluster(3);

async function namesIn(folder: string) {
  return (await cluster.json<Listed[]>(['ls', folder])).map(({ name }) => name);
}

test('an empty store lists nothing and is sound', async () => {
  expect(await cluster.json(['ls'])).toEqual([]);
  expect(await cluster.run(['store'])).toMatchObject({ status: 0, stdout: '' });
  expect(await cluster.json(['fsck'])).toMatchObject({ missing: 0, corrupt: 0, underReplicated: 0 });
});

test('a name written sdfs:NAME is taken literally, with a warning', async () => {
  const stored = await cluster.ok(['put', '-', 'sdfs:marked'], { input: 'a' });
  expect(stored.stderr).toContain(
    'warning: put needs no sdfs: before a name, and takes "sdfs:marked" literally.',
  );
  expect(await cluster.run(['cat', 'sdfs:absent'])).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/cat needs no sdfs:.*There is no file/s),
  });
  expect((await cluster.ok(['delete', 'sdfs:marked', '--json'])).stderr).toBe('');
});

test('a file that is put through one node is listed, fetched, renamed and deleted through others', async () => {
  const [first, second, third] = cluster.nodes;
  const bytes = randomBytes(300_000);
  const cwd = temporaryFolder({ local: bytes });
  const stored = await first!.ok(['put', 'local', 'life/'], { cwd });
  expect(stored).toMatchObject({ stdout: '', stderr: 'Stored life/local (293 KiB).\n' });

  const [listed] = await second!.json<Listed[]>(['ls', 'life/local']);
  expect(listed).toMatchObject({ name: 'life/local', size: 300_000 });
  expect(listed!.replicas.toSorted()).toEqual(cluster.nodes.map(({ address }) => address).sort());
  expect(new Date(listed!.modified).toISOString()).toBe(listed!.modified);
  expect(await third!.json(['store'])).toMatchObject([{ name: 'life/local', size: 300_000 }]);

  expect(await third!.json(['rename', 'life', 'moved'])).toEqual({ files: 1, size: 300_000 });
  const fetched = await second!.json(['get', 'moved/local', 'copy'], { cwd });
  expect(fetched).toMatchObject({ name: 'moved/local', size: 300_000 });
  expect(readFileSync(join(cwd, 'copy')).equals(bytes)).toBe(true);
  expect(await first!.json(['delete', 'moved/local'])).toEqual({ files: 1, size: 300_000 });
  expect((await third!.run(['ls', 'moved'])).status).toBe(1);
});

test('--replicas 1 keeps a file on one node, and only that node has it in its store', async () => {
  await cluster.ok(['put', '-', 'single', '--replicas', '1'], { input: 'one copy' });
  const [listed] = await cluster.json<Listed[]>(['ls', 'single']);
  const stores = await Promise.all(cluster.nodes.map((node) => node.ok(['store'])));
  const holders = cluster.nodes.filter((_, index) => stores[index]!.stdout.includes(' single\n'));
  expect(holders).toHaveLength(1);
  expect(listed!.replicas).toEqual([holders[0]!.address]);
});

test('awkward names are stored, listed and fetched as themselves', async () => {
  const names = ['-n', '09:30', '__proto__', 'a b', 'a,b', 'constructor', 'p%41', 'q?#', 'r[1]', 'żółw'];
  const cwd = temporaryFolder(Object.fromEntries(names.map((name) => [`in/${name}`, `${name}\n`])));
  await cluster.ok(['putdir', 'in/', 'odd'], { cwd });
  const stored = names.map((name) => `odd/${name}`);
  expect(await namesIn('odd')).toEqual(stored);
  expect(await namesIn('odd/r[1]')).toEqual(['odd/r[1]']);
  expect((await cluster.ok(['cat', ...stored])).stdout).toBe(`${names.join('\n')}\n`);
  await cluster.ok(['getdir', 'odd', 'out'], { cwd });
  expect(readdirSync(join(cwd, 'out')).sort()).toEqual(names);
  for (const name of names) expect(readFileSync(join(cwd, 'out', name), 'utf8')).toBe(`${name}\n`);

  await cluster.ok(['put', 'in/q?#', '__proto__'], { cwd });
  await cluster.ok(['rename', '--', '__proto__', '-p%41']);
  await cluster.ok(['get', '--', '-p%41', '09:30'], { cwd });
  expect(readFileSync(join(cwd, '09:30'), 'utf8')).toBe('q?#\n');
});

test('putdir counts what it stored, skipped and deleted, and deletedir matches whole components', async () => {
  const cwd = temporaryFolder({ 'logs/same': 'same', 'logs/sub/gone': 'gone', 'logs/.hidden': '' });
  const first = await cluster.json(['putdir', 'logs', 'logs'], { cwd });
  expect(first).toEqual({ folder: 'logs', stored: 3, skipped: 0, deleted: 0, size: 8 });
  rmSync(join(cwd, 'logs/sub'), { recursive: true });
  writeFiles(cwd, { 'logs/new': 'new' });
  const second = await cluster.json(['putdir', 'logs', 'logs/', '--delete'], { cwd });
  expect(second).toEqual({ folder: 'logs', stored: 1, skipped: 2, deleted: 1, size: 3 });

  await cluster.ok(['put', '-', 'logs-old/kept'], { input: 'kept' });
  expect(await cluster.json(['deletedir', 'logs'])).toEqual({ files: 3, size: 7 });
  expect(await namesIn('logs-old')).toEqual(['logs-old/kept']);
});

test('cat into head ends quietly, and a stdout that takes nothing is a failure', async () => {
  await cluster.ok(['put', '-', 'long'], { input: Buffer.alloc(4 * MIB, 'a line\n') });
  const inShell = (line: string) =>
    cluster.spawn(['bash', '-o', 'pipefail', '-c', line], {
      env: { MAPLEJUICE_NODE: cluster.nodes[0]!.address },
    }).outcome;
  const head = await inShell(`${shellCommand(['cat', 'long'])} | head -n 1`);
  expect(head).toMatchObject({ status: 0, stdout: 'a line\n', stderr: '' });
  const full = await inShell(`${shellCommand(['get', 'long', '-'])} > /dev/full`);
  expect(full.status).toBe(1);
  expect(full.stderr).toContain('Cannot write the output');
});

test.each([
  [1, ['get', 'absent', 'target'], /no file "absent"/],
  [1, ['getdir', 'absent', 'target'], /"absent"/],
  [1, ['cat', 'absent'], /no file "absent"/],
  [1, ['ls', 'absent'], /"absent"/],
  [1, ['delete', 'absent'], /"absent"/],
  [1, ['deletedir', 'absent'], /"absent"/],
  [1, ['rename', 'absent', 'other'], /"absent"/],
  [1, ['put', 'absent', 'name'], /absent/],
  [2, ['put', 'folder', 'name'], /putdir/],
  [2, ['put', 'folder/file', 'a\x1b[2Jb'], /control character/],
  [2, ['put', 'folder/file', 'name', '--replicas', '0'], /--replicas/],
  [2, ['deletedir', '/'], /root/],
])('the status is %i for %j', async (status, args, cause) => {
  const cwd = temporaryFolder({ 'folder/file': 'text' });
  const outcome = await cluster.run(args, { cwd });
  expect(outcome.stderr).toMatch(/^error: \P{Cc}+\n$/u);
  expect(outcome.stderr).toMatch(cause);
  expect(outcome).toMatchObject({ status, stdout: '' });
  expect(existsSync(join(cwd, 'target'))).toBe(false);
});

test('the status is 3 when no node answers', async () => {
  const address = `127.0.0.1:${await cluster.freePort()}`;
  const { status, stderr } = await cluster.run(['put', '-', 'name', '--node', address]);
  expect(status).toBe(3);
  expect(stderr).toContain(address);
});
