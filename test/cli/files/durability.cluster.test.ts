// What is fetched from a cluster is on disk before it has its name, and then its name is.

import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { Trace } from '../../support/system-calls.ts';
import { sharedCluster } from './shared-cluster.ts';

const cluster = sharedCluster(1);
const FILES = { small: 'fig\n', 'a/b/large': 'x'.repeat(2 * MIB), 'a/c/other': 'plum\n' };

beforeAll(async () => {
  for (const [name, input] of Object.entries(FILES))
    await cluster.ok(['put', '-', `tree/${name}`], { input });
});

async function traced(args: string[]) {
  const cwd = temporaryFolder();
  const trace = new Trace();
  const env = { MAPLEJUICE_NODE: cluster.nodes[0]!.address };
  const { status, stderr } = await cluster.spawn(trace.wordsFor(args), { cwd, env }).outcome;
  expect(status, stderr).toBe(0);
  return { cwd, trace };
}

test.each([
  ['get', ['get', 'tree/small', 'out']],
  ["a cluster's job", ['run', 'wordcount', 'sdfs:tree/small', '-o', 'out']],
])('%s fsyncs its file, renames it, and fsyncs its folder', async (_name, args) => {
  const { cwd, trace } = await traced(args);
  trace.expectDurable(cwd, 'out');
});

test('so does getdir for every file, and it fsyncs the folders above them', async () => {
  const { cwd, trace } = await traced(['getdir', 'tree', 'copy']);
  for (const name of Object.keys(FILES)) trace.expectDurable(cwd, `copy/${name}`);
  expect(trace.syncedPaths()).toEqual(expect.arrayContaining([cwd, join(cwd, 'copy/a')]));
});
