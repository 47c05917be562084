// One cluster for all the tests of a file, and a look at the replicas on its nodes' disks.

import { globSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import { TestCluster, type TestNode } from '../../support/cluster.ts';

export interface Listed {
  name: string;
  size: number;
  modified: string;
  replicas: string[];
}

export function sharedCluster(nodeCount: number): TestCluster {
  const cluster = new TestCluster();
  beforeAll(() => cluster.grow(nodeCount));
  afterAll(() => cluster.close());
  return cluster;
}

/** The paths of its large blocks. Small ones are rows in a database. */
export function blockFiles(node: TestNode): string[] {
  return globSync('*/files/*/*', { cwd: node.dataFolder })
    .map((path) => join(node.dataFolder, path))
    .sort();
}
