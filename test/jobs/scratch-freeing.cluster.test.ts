// A job's scratch leaves the disks without the readers' grace, which a deleted input still gets.

import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { listBlocks } from '../../src/sdfs/blocks/methods.ts';
import { keepReading } from '../../src/sdfs/methods.ts';
import type { TestNode } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
import { JobCluster } from './gated-jobs.ts';
import { keptRunsOn } from './kept-cluster.ts';

const cluster = new JobCluster();

beforeAll(() => cluster.open(3));
afterAll(() => cluster.close());

const MODULE = `
  import { existsSync, writeFileSync } from 'node:fs';
  import { setTimeout as sleep } from 'node:timers/promises';
  const copy = { maple: (line, emit) => emit(...line.split('\\t')) };
  async function setup({ env }) {
    writeFileSync(env.GATE + '-reached', '');
    while (!existsSync(env.GATE)) await sleep(20);
  }
  export const options = { maples: 1, juices: 1 };
  export const stages = [copy, copy, copy, { ...copy, setup }];`;

async function blockIdsOn(node: TestNode): Promise<string[]> {
  const ids: string[] = [];
  let cursor: string | undefined;
  do {
    const page = await node.call(listBlocks, { cursor });
    ids.push(...page.ids);
    cursor = page.next;
  } while (cursor !== undefined);
  return ids;
}

/** It renews the grace of everything on the disks, so whatever has a grace stays, however long this takes. */
async function untilEachNodeHas(blockCount: number): Promise<string[]> {
  return waitFor(async () => {
    const lists = await Promise.all(cluster.nodes.map(blockIdsOn));
    await cluster.nodes[0].call(keepReading, { fileIds: lists.flat() });
    expect(lists.map((ids) => ids.length)).toEqual(lists.map(() => blockCount));
    return lists[0];
  });
}

function runFiles(): string[] {
  return cluster.nodes
    .map(({ dataFolder }) => join(dataFolder, 'tmp'))
    .filter(existsSync)
    .flatMap((tmp) => readdirSync(tmp, { recursive: true, encoding: 'utf8' }))
    .filter((path) => /\/run[^/]*$/.test(path));
}

test("a stage's data goes once no stage reads it, and the rest at the job's end", async () => {
  const [inputId] = await untilEachNodeHas(1);
  const gate = join(cluster.folder, 'gate');
  writeFileSync(join(cluster.folder, 'stages.mjs'), MODULE);
  const job = cluster.ok(['run', 'stages.mjs', 'sdfs:in', '-o', 'sdfs:out', '--env', `GATE=${gate}`]);
  await waitFor(() => existsSync(`${gate}-reached`));
  // They are the input, the module and the third stage's output.
  await untilEachNodeHas(3);
  // The last stage's maple task has opened its own file of runs.
  await expect.poll(runFiles).toHaveLength(1);
  // Only the first maple's runs are kept for a resume.
  await expect.poll(() => keptRunsOn(...cluster.nodes)).toHaveLength(1);

  await cluster.ok(['delete', '--purge', 'in']);
  writeFileSync(gate, '');
  await job;
  expect(await untilEachNodeHas(2)).toContain(inputId);
  await expect.poll(() => keptRunsOn(...cluster.nodes)).toEqual([]);
  expect((await cluster.ok(['cat', 'out'])).stdout).toBe(cluster.expected);
});
