// One cluster for all the tests of a file. After each test every node must still be up,
// and hold no scratch.

import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { TestCluster, type NodeOptions, type TestNode } from '../../support/cluster.ts';
import { maplejuice } from '../../support/command.ts';
import { temporaryFolder, type Files } from '../../support/folders.ts';

export function scratchOf({ dataFolder }: TestNode): string[] {
  const tmp = join(dataFolder, 'tmp');
  return existsSync(tmp) ? readdirSync(tmp) : [];
}

export function sharedCluster(nodeCount: number, options: NodeOptions = {}) {
  const cluster = new TestCluster();
  const env = { MAPLEJUICE_THREADS: '1', ...options.env };
  beforeAll(() => cluster.grow(nodeCount, { ...options, env }));
  afterAll(() => cluster.close());
  afterEach(async () => {
    expect(cluster.running).toHaveLength(nodeCount);
    await expect.poll(() => cluster.nodes.flatMap(scratchOf)).toEqual([]);
  });

  /** `run` on the cluster, in a new folder with these files. */
  const run = (args: string[], files: Files = {}) =>
    cluster.run(['run', ...args], { cwd: temporaryFolder(files) });

  return {
    cluster,
    run,
    outputOf: async (args: string[], files?: Files) => {
      const { status, stdout, stderr } = await run(args, files);
      expect(status, stderr).toBe(0);
      return stdout;
    },
    errorOf: async (args: string[], files?: Files) => {
      const { status, stdout, stderr } = await run([...args, '--attempts', '1'], files);
      expect({ status, stdout }, stderr).toEqual({ status: 1, stdout: '' });
      return stderr;
    },
    expectAsLocally: async (args: string[], cwd: string) => {
      const [local, remote] = await Promise.all([
        maplejuice(['run', ...args], { cwd, env: { MAPLEJUICE_NODE: undefined } }),
        cluster.ok(['run', ...args], { cwd }),
      ]);
      expect(local.status, local.stderr).toBe(0);
      expect(local.bytes.length).toBeGreaterThan(0);
      expect(remote.bytes.length).toBe(local.bytes.length);
      expect(remote.bytes.equals(local.bytes)).toBe(true);
    },
  };
}
