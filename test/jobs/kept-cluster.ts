// What the tests of kept work on a cluster share: programs that fail on demand, and a look at the nodes' kept runs.

import { existsSync, mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { expect } from 'vitest';
import { listKept } from '../../src/jobs/methods.ts';
import { storeStatus } from '../../src/sdfs/methods.ts';
import type { TestCluster, TestNode } from '../support/cluster.ts';

const user = userInfo().username;

/** A `cat` that lets its first `passes` runs through and then fails, until it is mended. It counts its successes. */
export class Program {
  /** It names none of the files that change, or the job would count as another. */
  readonly command: string;
  readonly #folder: string;

  constructor(cluster: TestCluster, passes = Infinity) {
    const folder = mkdtempSync(join(cluster.folder, 'program-'));
    this.#folder = folder;
    this.command = `${folder}.sh`;
    const script = `#!/bin/sh
      cd ${folder}
      take() { for pass in pass-*; do rm $pass 2>/dev/null && return; done; false; }
      [ -e mended ] || take || exit 1
      cat; echo >> runs`;
    writeFileSync(this.command, script, { mode: 0o755 });
    writeFileSync(join(folder, 'runs'), '');
    if (passes === Infinity) this.mend();
    else this.allow(passes);
  }

  /** How often it has succeeded since this was last asked. */
  takeRunCount(): number {
    const path = join(this.#folder, 'runs');
    const count = readFileSync(path).length;
    writeFileSync(path, '');
    return count;
  }

  allow(passes: number): void {
    rmSync(join(this.#folder, 'mended'), { force: true });
    for (let pass = 0; pass < passes; pass++) writeFileSync(join(this.#folder, `pass-${pass}`), '');
  }

  mend(): void {
    writeFileSync(join(this.#folder, 'mended'), '');
  }
}

export function keptRunsOn(...nodes: TestNode[]): string[] {
  return nodes
    .map(({ dataFolder }) => join(dataFolder, 'kept-runs'))
    .filter(existsSync)
    .flatMap((folder) => readdirSync(folder, { recursive: true, withFileTypes: true }))
    .flatMap((entry) => (entry.isFile() ? join(entry.parentPath, entry.name) : []));
}

export function keptOn(cluster: TestCluster) {
  return cluster.running[0].call(listKept, { user });
}

/** Clears the user's kept work, and waits until nothing of any job is left. */
export async function expectClearingToFreeAll(cluster: TestCluster): Promise<void> {
  const [node] = cluster.running;
  await cluster.ok(['cache', '--clear', '--node', node.address]);
  await expect.poll(() => keptRunsOn(...cluster.running)).toEqual([]);
  await expect
    .poll(() => node.call(storeStatus, {}))
    .toMatchObject({ scratch: { fileCount: 0 }, pinnedCount: 0, keptBytes: 0 });
}
