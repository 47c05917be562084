// SDFS through the real WebHDFS clients: fsspec, with pandas on top of it, and Python's `hdfs`.

import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { beforeAll, expect, test } from 'vitest';
import { sharedCluster } from '../files/shared-cluster.ts';
import { writeFiles } from '../support/folders.ts';
import { INTEROP_ENV, requireCommand } from './programs.ts';

const cluster = sharedCluster(3);

beforeAll(async () => {
  const names = Array.from({ length: 2500 }, (_, at) => [`many/${1000 + at}`, '']);
  writeFiles(cluster.folder, Object.fromEntries(names));
  await cluster.ok(['putdir', 'many', 'many']);
  await cluster.ok(['put', '-', 'words'], { input: 'b a b\n' });
  await cluster.ok(['maple', 'wordcount', '1', 'keys', 'words']);
  await cluster.ok(['juice', 'wordcount', '1', 'keys', 'counts', '0']);
});

async function expectToPass(script: string, testCount: number): Promise<void> {
  const master = await cluster.settled();
  const { port } = cluster.nodes.find((node) => node !== master);
  const args = [String(port + 1), cluster.tokens.write, cluster.tokens.read];
  const env = { ...INTEROP_ENV, no_proxy: '*' };
  const { status, stderr } = await cluster.spawn(
    ['python3', join(import.meta.dirname, 'webhdfs', script), ...args],
    { env },
  ).outcome;
  expect(status, stderr).toBe(0);
  expect(stderr).toContain(`Ran ${testCount} tests`);
}

test('fsspec and pandas', async () => {
  requireCommand(['python3', '-c', 'import fsspec, pandas, requests'], 'fsspec, pandas and requests');
  await expectToPass('with_fsspec.py', 6);
  const { bytes } = await cluster.ok(['cat', 'tables/counts.csv.gz']);
  expect(String(gunzipSync(bytes))).toBe('word,count\na,1\nb,2\n');
});

test("Python's hdfs", async () => {
  requireCommand(['python3', '-c', 'import hdfs'], 'python-hdfs');
  await expectToPass('with_hdfs.py', 6);
  expect((await cluster.ok(['cat', 'up/local/sub/x y=é'])).stdout).toBe('c');
});
