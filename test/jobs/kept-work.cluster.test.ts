// When a cluster gives up the work that it keeps: for a purge, for room, and when a node changes its cluster.

import { randomBytes } from 'node:crypto';
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { listKept } from '../../src/jobs/methods.ts';
import { listBlocks } from '../../src/sdfs/blocks/methods.ts';
import { storeStatus } from '../../src/sdfs/methods.ts';
import { clusterForFile, emptyCluster, type TestCluster } from '../support/cluster.ts';
import { canMount, pathOn, startOnSmallDisks } from '../support/small-disks.ts';
import { Gate, ONE_THREAD } from './gated-jobs.ts';
import { Program, expectClearingToFreeAll, keptOn, keptRunsOn } from './kept-cluster.ts';

const shared = clusterForFile(2, ONE_THREAD);

async function putFolder(name: string, files: string[]): Promise<void> {
  mkdirSync(join(shared.folder, name));
  for (const file of files) writeFileSync(join(shared.folder, name, file), `${name}-${file}-text\t1\n`);
  await shared.ok(['putdir', name, name]);
}

/** The files whose text is in some kept run. */
function keptTexts(): string[] {
  const texts = keptRunsOn(...shared.nodes).map((path) => readFileSync(path, 'latin1'));
  return [...new Set(texts.flatMap((text) => text.match(/\w+-\w(?=-text)/g) ?? []))].sort();
}

test('each kind of purge takes the work of its files off the disks, and leaves the rest', async () => {
  await putFolder('logs', ['a', 'b', 'c', 'd']);
  await putFolder('old', ['e']);
  const maple = new Program(shared);
  const run = (...more: string[]) =>
    shared.ok(['run', '--maple', maple.command, '--incremental', '--no-split', ...more]);
  await run('sdfs:logs', 'sdfs:old', '--maples', '5');
  expect(keptTexts()).toEqual(['logs-a', 'logs-b', 'logs-c', 'logs-d', 'old-e']);
  expect(await shared.nodes[1].call(listKept, { user: 'a colleague' })).toMatchObject({
    tasks: 0,
    entries: [],
  });

  await shared.ok(['rename', 'logs/a', 'moved']);
  await shared.ok(['delete', '--purge', 'moved']);
  await shared.ok(['deletedir', '--purge', 'old']);
  await shared.ok(['delete', 'logs/b']);
  await expect.poll(keptTexts).toEqual(['logs-b', 'logs-c', 'logs-d']);
  await shared.ok(['trash', '--empty', '--force']);
  await expect.poll(keptTexts).toEqual(['logs-c', 'logs-d']);
  maple.takeRunCount();
  expect((await run('sdfs:logs')).stdout).toBe('logs-c-text\t1\nlogs-d-text\t1\n');
  expect(maple.takeRunCount()).toBe(0);
  await expectClearingToFreeAll(shared);
});

test('a job keeps nothing of a file that was purged while it ran', async () => {
  await putFolder('day', ['a', 'b', 'c']);
  const gate = new Gate(shared);
  const args = ['run', '--maple', gate.program, 'sdfs:day', '--maples', '3', '--no-split', '--incremental'];
  const job = shared.ok(args);
  await gate.holds(1);
  await shared.ok(['delete', '--purge', 'day/a']);
  gate.open();
  expect((await job).stdout).toContain('day-a');
  await expect.poll(keptTexts).toEqual(['day-b', 'day-c']);
  await expectClearingToFreeAll(shared);
});

test('a node leaves a cluster without its kept work, and may do so alone if it has nothing else', async () => {
  const other = emptyCluster(shared.secret);
  await other.grow(1, ONE_THREAD);
  const [node] = other.nodes;
  writeFileSync(join(other.folder, 'in'), 'a\t1\nb\t1\n');
  const twoTasks = ['in', '--maples', '2', '--attempts', '1'];
  await other.run(['run', '--maple', new Program(other, 1).command, '--juices', '0', ...twoTasks]);
  await other.ok(['run', '--maple', 'cat', '--juice', 'true', '--incremental', ...twoTasks]);
  expect((await keptOn(other)).entries.map(({ kind }) => kind)).toEqual(['incremental', 'resume']);
  await expect.poll(() => node.call(storeStatus, {})).toMatchObject({ blockCount: 1 });

  await other.ok(['leave']);
  expect(keptRunsOn(node)).toEqual([]);
  expect(await node.call(listBlocks, {})).toMatchObject({ ids: [] });
  await other.ok(['join', shared.nodes[0].address]);
  await shared.settled([...shared.nodes, node]);
  const gate = new Gate(other);
  writeFileSync(join(other.folder, 'in'), 'a\t1\n'.repeat(5));
  const job = other.ok(['run', '--maple', gate.program, '--incremental', 'in', '--maples', '5']);
  await gate.holds(3);
  gate.open();
  await job;
  expect(keptRunsOn(node)).not.toEqual([]);
  await other.ok(['leave']);
  expect(keptRunsOn(node)).toEqual([]);
  await expect
    .poll(() => shared.nodes.some((each) => each.log().includes('because its node has left')))
    .toBe(true);
});

/** The node then has 4 MiB in the trash, and 16 MiB of kept runs, on a disk of 64. */
async function withTrashAndKeptRuns(): Promise<TestCluster> {
  const cluster = await startOnSmallDisks(1);
  writeFileSync(join(cluster.folder, 'old'), randomBytes(4 * MIB));
  writeFileSync(join(cluster.folder, 'in'), 'fig\n');
  await cluster.ok(['put', 'old', 'old']);
  await cluster.ok(['delete', 'old']);
  const maple = `head -c ${12 * MIB} /dev/urandom | base64 -w 4000`;
  await cluster.ok(['run', '--maple', maple, '--juice', 'wc -l', 'in', '--incremental']);
  expect((await keptOn(cluster)).sizeBytes).toBeGreaterThan(12 * MIB);
  return cluster;
}

test.runIf(canMount).each([
  ['a write', ['put', 'new', 'new']],
  [
    'a task',
    ['run', '--maple', `head -c ${44 * MIB} /dev/zero > junk && sleep 0.2`, 'in', '--attempts', '1'],
  ],
])('kept work makes room for %s, and the trash stays', async (what, args) => {
  const cluster = await withTrashAndKeptRuns();
  const [node] = cluster.nodes;
  writeFileSync(join(cluster.folder, 'new'), randomBytes(40 * MIB));
  await cluster.ok(args);
  expect(await node.call(storeStatus, {})).toMatchObject({ trash: { fileCount: 1 }, keptBytes: 0 });
  expect(readdirSync(pathOn(node, 'kept-runs'), { recursive: true })).toHaveLength(1);
  expect(readFileSync(pathOn(node, 'vm.log'), 'utf8')).toContain(`to make room for ${what}.`);
});
