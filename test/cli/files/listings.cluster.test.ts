// `ls --depth`, `du`, `--glob` and `--dry-run`, as a user or a script meets them.

import { chmodSync, readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder, writeFiles } from '../../support/folders.ts';
import { sharedCluster, type Listed } from './shared-cluster.ts';

const cluster = sharedCluster(1);
const TREE = {
  '.env': 'e',
  'a.log': 'a\n',
  'b.log': 'bb\n',
  'sub/c.log': 'ccc\n',
  'sub/deep/d': 'ddddd',
  'sub/e': 'e',
};

async function storeTree(folder: string): Promise<string> {
  const path = temporaryFolder(TREE);
  await cluster.ok(['putdir', path, folder]);
  return path;
}

async function namesOf(...args: string[]): Promise<string[]> {
  return (await cluster.json<Listed[]>(['ls', ...args])).map(({ name }) => name);
}

test('du counts each folder with those in it, and the trash apart', async () => {
  expect(await cluster.json(['du'])).toEqual([{ name: '/', files: 0, size: 0 }]);
  await storeTree('space');
  await cluster.ok(['delete', 'space/b.log']);
  const trash = { name: '(trash)', files: 1, size: 3, trash: true };
  expect(await cluster.json(['du'])).toEqual([
    { name: 'space', files: 5, size: 13 },
    { name: '/', files: 5, size: 13 },
    trash,
  ]);
  expect(await cluster.json(['du', 'space/', '--depth', '2'])).toEqual([
    { name: 'space/sub/deep', files: 1, size: 5 },
    { name: 'space/sub', files: 3, size: 10 },
    { name: 'space', files: 5, size: 13 },
    trash,
  ]);
  expect((await cluster.ok(['du', 'space/sub', '--depth', '0'])).stdout).toMatch(
    /^ +10 B +3 files {2}space\/sub\n$/,
  );
  expect(await cluster.json(['du', 'space/a.log'])).toEqual([{ name: 'space/a.log', files: 1, size: 2 }]);
});

test('ls --depth shows a folder in place of what is deeper', async () => {
  await storeTree('levels');
  const listed = await cluster.json<Listed[]>(['ls', 'levels/sub', '--depth', '1']);
  expect(listed).toMatchObject([
    { name: 'levels/sub/c.log', size: 4, replicas: [cluster.nodes[0]!.address] },
    { name: 'levels/sub/deep', folder: true },
    { name: 'levels/sub/e' },
  ]);
  expect((await cluster.ok(['ls', '--depth', '1'])).stdout).toMatch(/^ +folder +levels\/$/m);
  expect(await namesOf('levels/a.log', '--depth', '1')).toEqual(['levels/a.log']);
});

test('delete --glob spares folders and dot names, deletes nothing if a pattern is wrong, and is undone at once', async () => {
  await storeTree('g');
  expect(await namesOf('--glob', 'g/**/*.log')).toEqual(['g/a.log', 'g/b.log', 'g/sub/c.log']);
  expect((await cluster.ok(['cat', '--glob', 'g/s*/*.log', 'g/?.log'])).stdout).toBe('ccc\na\nbb\n');
  expect((await cluster.run(['delete', '--glob', 'g/*.log', 'g/*.typo'])).status).toBe(1);
  const deleted = await cluster.ok(['delete', '--glob', 'g/*', 'g/a*', '--json']);
  expect(JSON.parse(deleted.stdout)).toMatchObject({ files: 2, size: 5 });
  expect(await namesOf('g')).toEqual(['g/.env', 'g/sub/c.log', 'g/sub/deep/d', 'g/sub/e']);
  expect(await cluster.run(['delete', '--glob', 'g/*'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('the folder "g/sub"'),
  });
  await cluster.ok(['restore', 'g']);
  expect(await namesOf('--glob', 'g/*.log')).toEqual(['g/a.log', 'g/b.log']);
});

test('a dry run lists what the command then does, and changes nothing', async () => {
  const path = await storeTree('dry');
  const before = await cluster.json(['ls', 'dry']);
  writeFiles(path, { 'a.log': 'other', new: 'n' });
  chmodSync(join(path, '.env'), 0o700);
  rmSync(join(path, 'b.log'));
  const putdir = ['putdir', path, 'dry', '--delete'];
  expect(await cluster.run([...putdir, '--dry-run'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('Pass --force'),
  });
  expect(await cluster.ok([...putdir, '--force', '--dry-run'])).toMatchObject({
    stdout: 'replace  dry/a.log\nstore    dry/new\nupdate   dry/.env\ndelete   dry/b.log\n',
    stderr: expect.stringContaining('Nothing was changed.'),
  });
  const { changes, dryRun, ...planned } = await cluster.json([...putdir, '--force', '--dry-run']);
  expect([dryRun, changes[0]]).toEqual([true, { action: 'replace', name: 'dry/a.log', size: 5 }]);
  expect((await cluster.ok(['delete', '--dry-run', 'dry/a.log', '/dry/a.log'])).stdout).toBe(
    'delete   dry/a.log\n',
  );
  expect((await cluster.ok(['delete', '--dry-run', '--glob', 'dry/b*'])).stdout).toBe('delete   dry/b.log\n');
  expect(await cluster.json(['deletedir', '--dry-run', 'dry/sub'])).toMatchObject({
    files: 3,
    size: 10,
    dryRun: true,
  });
  expect(await cluster.json(['ls', 'dry'])).toEqual(before);
  expect(await cluster.json([...putdir, '--force'])).toEqual(planned);
});

test('a dry run with --purge lists the old versions too, also of a name that is gone', async () => {
  const purged = 'purge    dry/a.log\npurge    dry/b.log\n';
  expect((await cluster.ok(['delete', '--purge', '--dry-run', 'dry/a.log', 'dry/b.log'])).stdout).toBe(
    `delete   dry/a.log\n${purged}`,
  );
  expect((await cluster.ok(['deletedir', '--purge', '--dry-run', 'dry'])).stdout).toContain(
    `dry/sub/e\n${purged}`,
  );
});

test.each([
  'delete absent',
  'delete dry',
  'deletedir absent',
  'deletedir dry/a.log',
  'deletedir /',
  'delete --glob /*',
])('a dry run of %s fails as the command does', async (line) => {
  const { status, stderr } = await cluster.run(line.split(' '));
  expect(status).not.toBe(0);
  expect(await cluster.run([...line.split(' '), '--dry-run'])).toMatchObject({ status, stderr, stdout: '' });
});

test.each([
  [1, 'ls --glob absent*', 'No file in SDFS matches "absent*"'],
  [1, 'cat --glob absent*', 'No file in SDFS matches'],
  [1, 'ls absent --depth 1', 'no file or folder "absent"'],
  [1, 'du absent', 'no file or folder "absent"'],
  [2, 'ls --glob', '--glob needs a pattern'],
  [2, 'ls --depth 0', '--depth must be'],
  [2, 'delete --glob /**', 'pass --force'],
  [2, 'delete --glob absent/*/', 'matches only folders'],
  [2, 'getdir absent /', 'root of this machine'],
])('the status is %i for %s', async (status, line, cause) => {
  expect(await cluster.run(line.split(' '))).toMatchObject({
    status,
    stdout: '',
    stderr: expect.stringContaining(cause),
  });
});

test('a private file stays private when a pipe replaces it, and among its versions', async () => {
  const cwd = temporaryFolder({ key: 'old' });
  chmodSync(join(cwd, 'key'), 0o600);
  await cluster.ok(['put', 'key', 'private/'], { cwd });
  await cluster.ok(['put', '-', 'private/key', '--force'], { input: 'new' });
  await cluster.ok(['getdir', 'private', 'copy'], { cwd });
  await cluster.ok(['get-versions', 'private/key', '2', 'copy/versions'], { cwd });
  expect(
    readdirSync(join(cwd, 'copy')).map((name) => statSync(join(cwd, 'copy', name)).mode & 0o777),
  ).toEqual([0o600, 0o600]);
});
