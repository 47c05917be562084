// The upgrade from the last release, with that release's real binary. `.ci/build-last-release` builds it.

import { createHash } from 'node:crypto';
import { globSync, readFileSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { OUT } from '../../build/paths.ts';
import { OWN_RELEASE } from '../../src/net/index.ts';
import { inventoryOf } from '../fixture/inventory.ts';
import { finishJobs, leaveJobsUnfinished } from '../fixture/unfinished-jobs.ts';
import { emptyCluster, startCluster, type TestCluster, type TestNode } from '../support/cluster.ts';
import { MAPLEJUICE } from '../support/command.ts';

const RELEASE = [resolve(process.env.MAPLEJUICE_RELEASE_BINARY || join(OUT, 'last-release/maplejuice'))];
const THEIRS = 'MapleJuice 0.1.0 with protocol 1';
const OURS = `MapleJuice ${OWN_RELEASE.version} with protocol ${OWN_RELEASE.protocol}`;

/** The tests' own calls speak today's protocol, so the release is asked through its command. */
async function startReleaseCluster(): Promise<TestCluster> {
  const cluster = emptyCluster();
  const ports = [await cluster.freePort(), await cluster.freePort(), await cluster.freePort()];
  const args = ['--introducer', ...ports.flatMap((port) => ['--join', `127.0.0.1:${port}`])];
  for (const port of ports) await cluster.addNode({ program: RELEASE, port, args });
  await expect.poll(async () => (await cluster.json(['status'])).survivableFailures).toBe(1);
  return cluster;
}

async function storeFilesAndHistory(cluster: TestCluster): Promise<void> {
  await cluster.ok(['put', '-', 'texts/żółw 1.txt'], { input: 'the quick fox\n' });
  await cluster.ok(['put', '-', 'texts/appended'], { input: 'the first line\n' });
  await cluster.ok(['append', '-', 'texts/appended'], { input: 'the second line\n' });
  await cluster.ok(['put', '-', 'empty']);
  await cluster.ok(['put', '-', 'large'], { input: 'This block has a file of its own.\n'.repeat(20_000) });
  await cluster.ok(['maple', 'wordcount', '2', 'words', 'texts']);
  await cluster.ok(['juice', 'echo a line for the log >&2; cat', '2', 'words', 'pairs', 'delete_input=0']);
  const failing = await cluster.run([
    'maple',
    'echo it fails >&2; exit 7',
    '1',
    'never',
    'texts/appended',
    '--attempts',
    '1',
  ]);
  expect(failing.status).toBe(1);
}

/** Each file with a digest of its bytes. A node that refuses a folder still takes its lock, and opens `vm.log`. */
function contentsOf({ dataFolder }: TestNode): string[] {
  return globSync('**', { cwd: dataFolder })
    .filter((name) => !['vm.log', 'lock-journal'].includes(name) && statSync(join(dataFolder, name)).isFile())
    .map(
      (name) =>
        `${name} ${createHash('sha256')
          .update(readFileSync(join(dataFolder, name)))
          .digest('hex')}`,
    )
    .sort();
}

async function expectReleaseToRefuse(node: TestNode): Promise<void> {
  const before = contentsOf(node);
  await expect(node.start({ program: RELEASE })).rejects.toThrow(
    `ended with 2: {"state":"failed","error":"${node.dataFolder} was written by a newer MapleJuice`,
  );
  expect(contentsOf(node)).toEqual(before);
}

test('after stop, install and start, a cluster of the release is whole and finishes its jobs, and cannot go back', async () => {
  const cluster = await startReleaseCluster();
  const ask = cluster.ok.bind(cluster);
  await storeFilesAndHistory(cluster);
  const before = await inventoryOf(ask);
  expect(before.files.map(({ name }) => name)).toEqual(expect.arrayContaining(['words', 'texts/appended']));
  expect(before.jobs.map(({ state }) => state).sort()).toEqual(['failed', 'succeeded', 'succeeded']);
  await leaveJobsUnfinished(ask, cluster.folder);

  await Promise.all(cluster.nodes.map((node) => node.stop()));
  await Promise.all(cluster.nodes.map((node) => node.start({ program: MAPLEJUICE })));
  await cluster.settled();

  await finishJobs(ask, cluster.home);
  const after = await inventoryOf(ask);
  for (const file of before.files) expect(after.files).toContainEqual(file);
  for (const job of before.jobs) expect(after.jobs.find(({ id }) => id === job.id)).toMatchObject(job);
  await cluster.ok(['juice', 'wordcount', '2', 'words', 'totals', 'delete_input=1']);
  expect((await cluster.ok(['cat', 'totals'])).stdout).toContain('second\t1\nthe\t3\n');
  expect(await cluster.json(['fsck'])).toMatchObject({ missing: 0, corrupt: 0, underReplicated: 0 });
  for (const node of cluster.nodes) expect(node.log()).not.toMatch(/ ERROR |Set aside/);

  await Promise.all(cluster.nodes.map((node) => node.stop()));
  for (const node of cluster.nodes) await expectReleaseToRefuse(node);
}, 600_000);

test('the release refuses a folder that this version has made, and changes nothing in it', async () => {
  const cluster = await startCluster(1);
  const [node] = cluster.nodes;
  await node.ok(['put', '-', 'kept'], { input: 'text' });
  // After a crash, SQLite has side files that it would fold in if the log were opened.
  await node.kill();
  await expectReleaseToRefuse(node);
  await node.start({ program: MAPLEJUICE });
  expect((await node.ok(['cat', 'kept'])).stdout).toBe('text');
});

test.each([
  ['the release', 'this version', RELEASE, MAPLEJUICE, `is ${OURS}, and this is ${THEIRS}`],
  ['this version', 'the release', MAPLEJUICE, RELEASE, `is ${THEIRS}, and this is ${OURS}`],
])(
  'a command and a node of %s that call %s are told both versions',
  async (_, __, caller, callee, refusal) => {
    const cluster = emptyCluster();
    const member = await cluster.addNode({ program: callee });
    const command = await cluster.spawn([...caller, 'ls', '--node', member.address]).outcome;
    expect(command).toMatchObject({ status: 2, stderr: expect.stringContaining(refusal) });
    const newcomer = await cluster.addNode({
      program: caller,
      args: ['--introducer', '--join', member.address],
    });
    await expect.poll(() => newcomer.log()).toContain(refusal);
    expect(await newcomer.json(['id'])).toMatchObject({ cluster: null });
    expect(await member.json(['ml'])).toHaveLength(1);
  },
);
