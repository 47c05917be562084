import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { KIB, MIB } from '../../../src/base/index.ts';
import { bytesOf } from '../../sdfs/blocks/holders.ts';
import { startCluster, type TestCluster } from '../../support/cluster.ts';
import { MAPLEJUICE } from '../../support/command.ts';
import { writeFiles, type Files } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';

function runLimited(cluster: TestCluster, limit: string, args: string[]) {
  const env = { MAPLEJUICE_NODE: cluster.nodes[0].address };
  return cluster.spawn(['prlimit', limit, ...MAPLEJUICE, ...args], { env }).outcome;
}

test('3,000 small files and some large ones travel both ways with 256 descriptors', async () => {
  const cluster = await startCluster(2);
  const files: Files = {};
  for (let index = 0; index < 3000; index++) {
    files[`tree/${index % 300}/${index}`] = index % 100 === 0 ? bytesOf('a', 300 * KIB) : String(index);
  }
  writeFiles(cluster.folder, files);
  expect(await runLimited(cluster, '--nofile=256', ['putdir', 'tree', 't'])).toMatchObject({ status: 0 });
  expect(await runLimited(cluster, '--nofile=256', ['getdir', '/', 'back'])).toMatchObject({ status: 0 });
  const fetched = (name: string) => readFileSync(join(cluster.folder, name.replace('tree', 'back/t')));
  expect(Object.keys(files).filter((name) => !fetched(name).equals(Buffer.from(files[name])))).toEqual([]);
});

test("a disk that fills in mid-write is named, whether it is a holder's or the reader's", async () => {
  const cluster = await startCluster(1, { prefix: ['prlimit', `--fsize=${8 * MIB}`] });
  const [node] = cluster.nodes;
  writeFiles(cluster.folder, {
    large: Buffer.alloc(9 * MIB),
    fits: Buffer.alloc(3 * MIB),
    'out/fits': 'old',
  });
  const put = await cluster.run(['put', 'large', 'large']);
  expect(put).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`${node.address}: Its disk is full`),
  });
  await waitFor(() => readdirSync(join(node.dataFolder, 'blocks/drafts')).length === 0);

  await cluster.ok(['put', 'fits', 'fits']);
  const get = await runLimited(cluster, `--fsize=${MIB}`, ['get', 'fits', 'out']);
  expect(get).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/Cannot write .*fits.*Free some space/),
  });
  expect(readdirSync(join(cluster.folder, 'out'))).toEqual(['fits']);
  expect(readFileSync(join(cluster.folder, 'out/fits'), 'utf8')).toBe('old');
});
