// What kept work leaves on a node's disk, and what becomes of it when those bytes are damaged.

import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { JobCluster } from './gated-jobs.ts';
import { Program } from './kept-cluster.ts';

const cluster = new JobCluster();

beforeAll(() => cluster.open(1));
afterAll(() => cluster.close());

function filesWith(text: string): string[] {
  return readdirSync(cluster.nodes[0].dataFolder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((path) => readFileSync(path).includes(text));
}

test('a kept output that is corrupt on every replica is made again', async () => {
  const maple = new Program(cluster, 3);
  const args = ['run', '--maple', `${maple.command} | tr k K; exit \${PIPESTATUS[0]}`, 'sdfs:in'];
  args.push('--maples', '4', '--juices', '0', '--attempts', '1');
  expect((await cluster.run(args)).status).toBe(1);
  await cluster.nodes[0].kill('SIGTERM');
  for (const path of filesWith('Key0\t0\n').filter((name) => name.includes('blocks')))
    writeFileSync(path, readFileSync(path, 'latin1').replaceAll('Key0\t0\n', 'Key0\t9\n'), 'latin1');
  await cluster.heal();
  expect((await cluster.run(['fsck'])).stdout).toContain('(kept work ');
  maple.mend();
  maple.takeRunCount();
  const input = readFileSync(join(cluster.folder, 'in'), 'utf8');
  expect((await cluster.ok([...args, '--resume'])).stdout).toBe(input.replaceAll('k', 'K'));
  expect(maple.takeRunCount()).toBe(2);
});

test('a purge takes its records off the disk, from kept runs, rejects and failure reports', async () => {
  writeFileSync(join(cluster.folder, 'private'), 'MARKED 1\nMARKED 2\nMARKED bad\n');
  await cluster.ok(['put', 'private', 'private']);
  const args = ['run', '--maple', "awk '/bad/ { exit 1 } 1'", 'sdfs:private', '--attempts', '2'];
  await cluster.ok([...args, '--juice', 'wc -l', '--skip-bad', '1', '--incremental']);
  const inJuice = await cluster.run([...args, '--juice', 'false', '--juices', '2', '--skip-bad', '1']);
  expect(inJuice.stderr).toMatch(/keys: .*MARKED/);
  expect((await cluster.run([...args, '--juice', 'wc -l'])).stderr).toContain('MARKED bad');
  await cluster.ok(['delete', '--purge', 'private']);
  // A deleted file's blocks wait 15 s for their readers.
  await expect.poll(() => filesWith('MARKED'), { timeout: 60_000, interval: 500 }).toEqual([]);
  expect((await cluster.job()).error).toBe('It failed on a file that has since been purged.');
});
