// One cluster for a whole test file, and lines of bash run against it in its folder.

import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect } from 'vitest';
import { storeStatus } from '../../../src/sdfs/methods.ts';
import { TestCluster } from '../../support/cluster.ts';
import { writeFiles, type Files } from '../../support/folders.ts';
import { COMMAND } from './shell.ts';

export const BOOKS = {
  'books/a.txt': 'the cat saw the dog\nthe end\n',
  'books/b.txt': '\ufeffa dog and a café\r\nthe cat',
  'books/more/c.txt': Array.from({ length: 500 }, (_, index) => `w${index % 97} the`).join('\n'),
  'books/empty.txt': '',
  'books/.hidden': 'never read\n',
};

/** A maple that holds its job open until the file `gate` exists. */
export function gatedMaple(gate: string): string {
  return `echo waiting >&2; until [ -e ${gate} ]; do sleep 0.05; done; cat`;
}

export function sharedCluster(nodeCount: number, files: Files, setUp = '') {
  const cluster = new TestCluster();
  const scratch = join(cluster.folder, 'scratch');

  /** In `line`, `maplejuice` uses the cluster, and `here` is the same command with no node named. */
  async function shell(line: string) {
    const functions = `maplejuice() { ${COMMAND} "$@"; }\nhere() { MAPLEJUICE_NODE= ${COMMAND} "$@"; }`;
    const env = {
      MAPLEJUICE_NODE: cluster.nodes.at(-1)?.address,
      TMPDIR: scratch,
      TASK_TIMEOUT_SECS: undefined,
    };
    const outcome = await cluster.spawn(['bash', '-eo', 'pipefail', '-c', `${functions}\n${line}`], { env })
      .outcome;
    expect(readdirSync(scratch).filter((name) => name.startsWith('maplejuice'))).toEqual([]);
    expect(readdirSync(cluster.folder).filter((name) => name.endsWith('.partial'))).toEqual([]);
    return outcome;
  }

  async function ok(line: string) {
    const outcome = await shell(line);
    expect(outcome.status, outcome.stderr).toBe(0);
    return outcome;
  }

  async function expectNoScratch() {
    await expect
      .poll(() => cluster.running[0].call(storeStatus, {}))
      .toMatchObject({ scratch: { fileCount: 0 }, pinnedCount: 0 });
  }

  beforeAll(async () => {
    mkdirSync(scratch);
    writeFiles(cluster.folder, files);
    await cluster.grow(nodeCount);
    await ok(setUp);
  });
  afterAll(() => cluster.close());
  return { cluster, shell, ok, expectNoScratch };
}
