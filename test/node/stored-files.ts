// A small, mixed set of files to store before a fault and to read after it.

import { createHash } from 'node:crypto';
import { mkdtempSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { storeStatus } from '../../src/sdfs/methods.ts';
import type { TestCluster, TestNode } from '../support/cluster.ts';
import { writeFiles } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';

const noise = (seed: number, outputLength: number) =>
  createHash('shake128', { outputLength }).update(String(seed)).digest();

const FILES = Object.fromEntries(
  [0, 1, 4096, 70_000, 300_000, 1_500_000, 2_000_000].map((size, seed) => [
    `file-${seed}`,
    noise(seed, size),
  ]),
);

export async function storeFiles(cluster: TestCluster): Promise<void> {
  writeFiles(join(cluster.folder, 'source'), FILES);
  await cluster.ok(['putdir', 'source', 'files']);
}

export async function expectFiles(cluster: TestCluster, node: TestNode, ...flags: string[]): Promise<void> {
  const target = mkdtempSync(join(cluster.folder, 'fetched-'));
  await node.ok(['getdir', 'files', target, ...flags]);
  const wrong = Object.entries(FILES).filter(
    ([name, bytes]) => !readFileSync(join(target, name)).equals(bytes),
  );
  expect(wrong.map(([name]) => name)).toEqual([]);
}

export async function waitForReplicas(node: TestNode, count: number): Promise<void> {
  await waitFor(async () => (await node.call(storeStatus, {})).fewestReplicas === count, 90_000);
}
