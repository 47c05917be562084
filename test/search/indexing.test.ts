// The command `search index`: what it skips, refuses and replaces, here and on a cluster.

import { existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { openShard, readManifest } from '../../src/search/index-files.ts';
import { startCluster } from '../support/cluster.ts';
import { maplejuice } from '../support/command.ts';
import { temporaryFolder, writeFiles } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';
import { expectedPage, numberedTexts } from './reference.ts';
import { NO_CLUSTER, askJson, localIndex, searchPath } from './service.ts';

const ZIP = Buffer.from('PK\x03\x04\0\0every');
const NOT_TEXT = {
  'a.zip': ZIP,
  'b.zip.gz': gzipSync(ZIP),
  'cut.gz': gzipSync('every word').subarray(0, 15),
  'latin1.txt': Buffer.from('every café', 'latin1'),
};

const index = (cwd: string, ...args: string[]) =>
  maplejuice(['search', 'index', ...args], { cwd, env: NO_CLUSTER });
const contentsOf = (folder: string) =>
  Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'base64')]));

test('files that are not text are skipped and reported, and an index within its input is no document', async () => {
  const cwd = temporaryFolder({
    ...NOT_TEXT,
    'text.txt': 'every',
    empty: '',
    '.hidden': 'every',
    '_posts/a': 'every',
    _SUCCESS: 'every',
  });
  const { status, stderr } = await index(cwd, '.', '-o', 'index', '--shards', '3');
  expect(status).toBe(0);
  expect(stderr).toContain('Skipped ./a.zip: it is not text.');
  expect(stderr).toContain("Skipped 2 (hidden, or a tool's marker): ./.hidden, ./_SUCCESS");
  expect(stderr).toContain('indexed 2 documents in 3 shards');
  const again = await index(cwd, '.', '-o', 'index', '--force', '--json');
  const reasons = ['binary', 'binary', 'damaged', 'not-utf-8'];
  expect(JSON.parse(again.stdout)).toMatchObject({
    documents: 2,
    skipped: Object.keys(NOT_TEXT).map((name, at) => ({ file: `./${name}`, reason: reasons[at] })),
  });
  expect(readdirSync(join(cwd, 'index'))).toEqual(['document-0', 'index-0', 'index.json']);
  expect(readdirSync(cwd).filter((name) => name.includes('partial'))).toEqual([]);
});

test('a refusal comes before any work, and leaves all as it was', async () => {
  const cwd = temporaryFolder({ 'a/same': 'x', 'b/same': 'y', 'b/c/d': 'z', 'old/index.json': '{}' });
  const refusals = [
    [['a', 'b', '-o', 'new'], 'Two documents would be named "same": a/same and b/same'],
    [['b', 'b/c', '-o', 'new'], 'One input lies within another'],
    [['a', '-o', 'old'], 'pass --force'],
    [['a', '-o', 'b', '--force'], 'is not just a search index'],
    [['-', '-o', 'new'], 'A document needs a name'],
    [['a', '-o', 'new', '--shards', '0'], '--shards must be a whole number from 1 to 256'],
  ];
  const outcomes = await Promise.all(refusals.map(([args]) => index(cwd, ...args)));
  expect(outcomes).toMatchObject(
    refusals.map(([, reason]) => ({ status: 2, stderr: expect.stringContaining(reason) })),
  );
  expect(readdirSync(cwd)).toEqual(['a', 'b', 'old']);
  expect(existsSync(join(cwd, 'b/same'))).toBe(true);
});

test('a server needs only its own shard, and refuses what is damaged or newer', async () => {
  const cwd = temporaryFolder(numberedTexts(9));
  await index(cwd, 'part-0', '-o', 'index', '--shards', '2');
  const path = (name: string) => join(cwd, 'index', name);
  const source = localIndex(path('.'));
  const manifest = await readManifest(source);
  const open = (role: string, shard: number) => openShard(source, manifest, { role, shard });
  writeFileSync(path('index-1'), readFileSync(path('index-0')));
  writeFileSync(path('document-0'), readFileSync(path('document-0')).subarray(0, -1));
  rmSync(path('document-1'));
  (await open('index', 0)).close();
  await expect(open('index', 1)).rejects.toThrow('index-1 is damaged, or is of another index');
  await expect(open('document', 0)).rejects.toThrow('document-0 is damaged');
  await expect(open('document', 1)).rejects.toThrow('Cannot read document-1');
  writeFileSync(path('index.json'), JSON.stringify({ ...manifest, wordBlocks: 2 }));
  await expect(readManifest(source)).rejects.toThrow('is damaged');
  writeFileSync(path('index.json'), '{"format": 2}');
  await expect(readManifest(source)).rejects.toThrow('has format 2, and this release reads format 1');
});

test('a cluster makes the same bytes, from local files or stored ones, and an index is served from SDFS', async () => {
  const cluster = await startCluster(2);
  const cwd = cluster.folder;
  const texts = { ...numberedTexts(200), 'part-0.txt': 'every é '.repeat(30_000), empty: '' };
  writeFiles(join(cwd, 'docs'), { ...texts, ...NOT_TEXT });
  await Promise.all([
    index(cwd, 'docs', '-o', 'here', '--maples', '1'),
    cluster.ok(['putdir', 'docs', 'my/docs']),
  ]);
  await cluster.ok(['search', 'index', 'docs/', '-o', 'there', '--maples', '5', '--juices', '3']);
  await cluster.ok(['search', 'index', 'sdfs:my/docs/part-1/1*', '-o', 'sdfs:stored', '--shards', '2']);
  expect(await cluster.run(['search', 'index', 'docs', '-o', 'sdfs:stored'])).toMatchObject({ status: 2 });
  await cluster.ok(['search', 'index', 'sdfs:my/docs', '-o', 'sdfs:stored', '--force']);
  await cluster.ok(['getdir', 'stored', 'fetched']);
  expect(contentsOf(join(cwd, 'there'))).toEqual(contentsOf(join(cwd, 'here')));
  expect(contentsOf(join(cwd, 'fetched'))).toEqual(contentsOf(join(cwd, 'here')));

  const dev = cluster.begin([
    'search',
    'dev',
    'sdfs:stored',
    '--replicas',
    '1',
    '--http-port',
    '0',
    '--json',
  ]);
  const { url } = await waitFor(() => JSON.parse(dev.stdoutSoFar()));
  await Promise.all(cluster.nodes.map((node) => node.kill()));
  expect((await askJson(url.slice(0, -1), searchPath('every mod7'))).body).toEqual(
    expectedPage(texts, 'every mod7'),
  );
});
