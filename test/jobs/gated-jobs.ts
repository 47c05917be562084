// Jobs whose programs wait at a gate, so that a test can act at a known point of a known phase.

import { mkdtempSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describeJob, listJobs } from '../../src/jobs/methods.ts';
import { storeStatus } from '../../src/sdfs/methods.ts';
import { TestCluster, type NodeOptions } from '../support/cluster.ts';
import { maplejuice } from '../support/command.ts';
import { waitFor } from '../support/waiting.ts';

export const ONE_THREAD: NodeOptions = { env: { MAPLEJUICE_THREADS: '1' } };

/** Keys repeat and values do not, so a line that is lost, doubled or out of order shows. */
const INPUT = Array.from({ length: 3000 }, (_, line) => `key${(line * 7919) % 211}\t${line}\n`).join('');

export class Gate {
  readonly folder: string;

  constructor(cluster: TestCluster) {
    this.folder = mkdtempSync(join(cluster.folder, 'gate-'));
  }

  /** A `cat` that lets the first two attempts through, and holds the others until the gate opens. */
  get program(): string {
    const { folder } = this;
    return (
      `if ! mkdir ${folder}/first 2>/dev/null && ! mkdir ${folder}/second 2>/dev/null; then ` +
      `touch ${folder}/held-$$; until [ -e ${folder}/open ]; do sleep 0.1; done; fi; cat`
    );
  }

  get heldCount(): number {
    return readdirSync(this.folder).filter((name) => name.startsWith('held-')).length;
  }

  async holds(count: number): Promise<void> {
    await waitFor(() => this.heldCount >= count);
  }

  open(): void {
    writeFileSync(join(this.folder, 'open'), '');
  }
}

/** Nodes of one thread, with `in` stored. */
export class JobCluster extends TestCluster {
  /** What `cat` and `cat` make of the input on one machine. */
  expected = '';

  async open(nodeCount: number): Promise<void> {
    await this.grow(nodeCount, ONE_THREAD);
    writeFileSync(join(this.folder, 'in'), INPUT);
    await this.ok(['put', 'in', 'in']);
    const local = await maplejuice(['run', '--maple', 'cat', '--juice', 'cat', 'in'], {
      cwd: this.folder,
      env: this.env,
    });
    this.expected = local.stdout;
  }

  /** Starts the nodes that are down. */
  async heal(): Promise<void> {
    await Promise.all(this.nodes.filter((node) => !node.isRunning).map((node) => node.start()));
    await this.settled();
  }

  /** The job with that id, or the newest. */
  async job(id?: string) {
    const [node] = this.running;
    return node.call(describeJob, { id: id ?? (await node.call(listJobs, {})).at(-1)!.id });
  }

  async attempts(id?: string) {
    const { tasks } = await this.job(id);
    return tasks.flatMap(({ id: task, phase, attempts }) =>
      attempts.map((attempt) => ({ ...attempt, task, phase })),
    );
  }

  async hasNoScratch(): Promise<boolean> {
    const { scratch, pinnedCount } = await this.running[0].call(storeStatus, {});
    return scratch.fileCount === 0 && pinnedCount === 0;
  }
}
