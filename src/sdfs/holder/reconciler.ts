// Compares this node's disk with the log: at the start, after a snapshot or `recover`, after an upload that
// was given up, and now and then.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Semaphore } from '../../base/index.ts';
import { MAX_IDS_PER_REQUEST, listBlocks, setBlocksAside } from '../blocks/methods.ts';
import type { BackgroundTasks } from '../../base/index.ts';
import type { SdfsHost } from '../host.ts';
import { describeUsage } from '../journal.ts';
import { inDiskBatches, slicesOf } from '../slices.ts';
import type { Block } from '../state/block-table.ts';
import type { Change } from '../state/namespace.ts';
import type { ReplicaKeeper } from './replica-keeper.ts';

const POLL_MS = 250;
/** A write that was under way when its upload ended can land this much later. */
const LATE_WRITE_MS = 15_000;
/** A pass takes time in proportion to the blocks, so many abandoned uploads must not make it run all the time. */
const REST_PER_WORK = 10;

export class Reconciler {
  readonly #host: SdfsHost;
  readonly #keeper: ReplicaKeeper;
  readonly #everyMs: number;
  readonly #passes = new Semaphore(1);
  #isWanted = true;
  #dueAtMs = Infinity;
  #lateWritesEndMs = 0;

  constructor(host: SdfsHost, keeper: ReplicaKeeper, background: BackgroundTasks, everyMs: number) {
    this.#host = host;
    this.#keeper = keeper;
    this.#everyMs = everyMs;
    background.repeat("compare this node's blocks with the log", () => this.#passes.run(() => this.#step()));
  }

  notice(change: Change): void {
    const isAbandoned = change.kind === 'upload-ended' && !change.isClean;
    if (isAbandoned) this.#lateWritesEndMs = performance.now() + LATE_WRITE_MS;
    this.#isWanted ||= isAbandoned || change.kind === 'replaced';
  }

  /** Ends the pass that is under way, and runs one that is due without its rest. */
  async finish(): Promise<void> {
    await this.#passes.run(() => this.#step());
  }

  async #step(): Promise<number> {
    const startMs = performance.now();
    if (!this.#keeper.hasCaughtUp || (!this.#isWanted && startMs < this.#dueAtMs)) return POLL_MS;
    this.#isWanted = false;
    // Should the pass fail, it is due again.
    this.#dueAtMs = startMs;
    await this.#compare();
    this.#dueAtMs = startMs < this.#lateWritesEndMs ? this.#lateWritesEndMs : startMs + this.#everyMs;
    return Math.min(LATE_WRITE_MS, REST_PER_WORK * (performance.now() - startMs));
  }

  async #compare(): Promise<void> {
    const { namespace, self } = this.#host;
    const { position } = namespace;
    const expected = namespace.blocks.blocksOn(self.id);
    const presentIds = new Set<string>();
    const strayIds = new Set<string>();
    let cursor: string | undefined;
    do {
      const page = await this.#keeper.callStore(listBlocks, { cursor });
      for (const id of page.ids) {
        presentIds.add(id);
        if (!this.#keeper.accountsFor(id)) strayIds.add(id);
      }
      cursor = page.next;
    } while (cursor !== undefined);

    for (const slice of slicesOf(expected, MAX_IDS_PER_REQUEST)) {
      const absent = slice.filter(({ id }) => !presentIds.has(id));
      for (const batch of inDiskBatches(absent)) await this.#keeper.check(batch, position);
      await nextTurn();
    }
    // Each stray's upload began before the stray was listed, so after this the log knows it or never will.
    if (strayIds.size > 0) await this.#keeper.catchUp();
    for (const ids of slicesOf([...strayIds], MAX_IDS_PER_REQUEST)) await this.#settle(ids);
  }

  async #settle(strayIds: string[]): Promise<void> {
    const { namespace, log } = this.#host;
    const unlisted: Block[] = [];
    const unknownIds: string[] = [];
    for (const id of strayIds.filter((each) => !this.#keeper.accountsFor(each))) {
      const fate = namespace.fateOf(id);
      if (fate === 'garbage') this.#keeper.doom(id);
      if (fate === 'stored') unlisted.push(namespace.blocks.get(id)!);
      if (fate === 'unknown') unknownIds.push(id);
    }
    if (unknownIds.length > 0) {
      const aside = await this.#keeper.callStore(setBlocksAside, { ids: unknownIds });
      log.warn(
        `Set aside ${describeUsage(aside)} that the cluster's log does not know, from before a recover or ` +
          'from another cluster. `recover --release` deletes them.',
      );
    }
    for (const batch of inDiskBatches(unlisted)) await this.#keeper.offer(batch);
    await nextTurn();
  }
}
