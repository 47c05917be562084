// What a node takes on disk and in memory, measured so that a leak shows beside the things that grow up to a limit.

import { randomUUID } from 'node:crypto';
import { readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KIB, MIB } from '../../src/base/index.ts';
import { DEFAULT_SETTINGS } from '../../src/raft/settings.ts';
import { setAttributes } from '../../src/sdfs/methods.ts';
import { figure, type Bound, type Figure } from './figures.ts';
import { liveBytesOf, type Cluster, type Node } from './nodes.ts';

const FILLERS_AT_ONCE = 100;

/** What one node takes on disk and in memory, in bytes. */
export type Footprint = Record<'blocks' | 'raftLog' | 'nodeLog' | 'live' | 'resident', number>;

/** Returns the disk space of the files in the folder whose relative paths start with `beginning`. */
function diskBytesOf(folder: string, beginning: string): number {
  return readdirSync(folder, { recursive: true, encoding: 'utf8' })
    .filter((path) => path.startsWith(beginning))
    .reduce(
      (sum, path) => sum + 512 * (statSync(join(folder, path), { throwIfNoEntry: false })?.blocks ?? 0),
      0,
    );
}

async function footprintOf(cluster: Cluster, node: Node): Promise<Footprint> {
  const folder = cluster.folderOf(node);
  const live = await liveBytesOf(node.process);
  const status = readFileSync(`/proc/${node.process.pid}/status`, 'utf8');
  return {
    blocks: diskBytesOf(folder, 'blocks'),
    raftLog: diskBytesOf(folder, 'consensus'),
    nodeLog: diskBytesOf(folder, 'vm.log'),
    live,
    resident: KIB * Number(/^VmRSS:\s*(\d+)/m.exec(status)![1]),
  };
}

/** The nodes must have been started with `INSPECTED`. */
export function footprintsOf(cluster: Cluster, nodes = cluster.nodes): Promise<Footprint[]> {
  return Promise.all(nodes.map((node) => footprintOf(cluster, node)));
}

/** The most that any of the nodes has grown. */
export function growth(
  what: string,
  part: keyof Footprint,
  from: Footprint[],
  to: Footprint[],
  bound?: Bound,
): Figure {
  const samples = to.map((footprint, index) => (footprint[part] - from[index]![part]) / MIB);
  return { ...figure(what, Math.max(...samples), 'MiB', bound), samples };
}

/**
 * Any write adds to the Raft log and to the results that are kept for retries, up to their limits. Requests
 * that change nothing push the earlier writes out of both, and stop when every log has just been compacted.
 */
export async function flushRequests(cluster: Cluster): Promise<void> {
  writeFileSync(cluster.sandbox.path('empty'), '');
  await cluster.run(['put', '--force', 'empty', 'empty']);
  const fill = (): Promise<unknown> =>
    Promise.all(
      Array.from({ length: FILLERS_AT_ONCE }, () =>
        cluster.call(cluster.master, setAttributes, {
          requestId: randomUUID(),
          name: 'empty',
          attributes: {},
        }),
      ),
    );
  const snapshotCounts = (): number[] =>
    cluster.nodes.map(({ process }) => process.output.split('Saved a snapshot').length);
  const { maxRememberedRequests } = DEFAULT_SETTINGS;
  for (let count = 0; count < maxRememberedRequests; count += FILLERS_AT_ONCE) await fill();
  const before = snapshotCounts();
  for (
    let count = 0;
    snapshotCounts().some((each, index) => each === before[index]);
    count += FILLERS_AT_ONCE
  ) {
    if (count > 5 * maxRememberedRequests) throw new Error('Some node does not compact its Raft log.');
    await fill();
  }
}
