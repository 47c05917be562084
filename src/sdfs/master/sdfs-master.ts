// What a node keeps in memory and does while it is master: leases, the readers' grace, the trash's expiry, placement,
// repair and compaction. None of it is in the Raft log. A new master starts every lease and grace afresh, so no two
// nodes' clocks are ever compared.

import { formatCount, type BackgroundTasks } from '../../base/index.ts';
import type { LeaderTerm } from '../../raft/leader-term.ts';
import { GraceTimer } from '../block-freeing.ts';
import { blockSpace } from '../blocks/methods.ts';
import { callLiveMembers, membersById, nodeViews, type SdfsContext } from '../context.ts';
import { describeFull } from '../methods.ts';
import type { NamespaceEvent } from '../state/namespace.ts';
import { Deadlines, type Timings } from '../timings.ts';
import { Compactor } from './compaction.ts';
import { Placement, type NodeView } from './placement.ts';
import { RepairPlanner } from './repair-planner.ts';
import { RepairRunner } from './repairs.ts';
import { RoomMaker } from './room-maker.ts';
import { TrashExpiry } from './trash-expiry.ts';

const IDLE_TICK_MS = 200;
const BUSY_TICK_MS = 20;
/** Planning takes at most about a tenth of the main thread, however much there is to repair. */
const REST_PER_WORK = 10;
/** The master's clock jumps by at most this much, so that a pause of its own process does not expire others' leases. */
const MAX_CLOCK_STEP_MS = 1000;
const SPACE_EVERY_MS = 5000;
export const SPACE_TIMEOUT_MS = 2000;
const MAX_IDS_PER_COMMAND = 2000;

export class SdfsMaster {
  readonly placement: Placement;
  readonly expiry: TrashExpiry;
  readonly compactor: Compactor;
  readonly grace: GraceTimer;
  readonly room: RoomMaker;
  readonly #context: SdfsContext;
  readonly #background: BackgroundTasks;
  readonly #planner: RepairPlanner;
  readonly #repairs: RepairRunner;
  readonly #leases: Deadlines;
  readonly #stopObserving: () => void;
  readonly #freeBytes = new Map<string, number>();
  readonly #fullIds = new Set<string>();
  #clock = { readAtMs: performance.now(), nowMs: 0 };

  constructor(context: SdfsContext, term: LeaderTerm, timings: Timings) {
    this.#context = context;
    this.#background = term.background;
    this.placement = new Placement(context.namespace);
    this.#planner = new RepairPlanner(context.namespace);
    this.#repairs = new RepairRunner(context, this.#planner, this.#background, () => this.#nowMs());
    this.expiry = new TrashExpiry(context, this.#background, () => this.#nowMs(), timings.maxTrashCount);
    this.room = new RoomMaker(context, this.#background, this.expiry, () => this.#nowMs(), timings.graceMs);
    const view = { nodes: () => this.nodes(), isRepairing: () => this.#repairs.isBusy };
    this.compactor = new Compactor(context, this.#background, view, timings.compactEveryMs);
    this.#leases = new Deadlines(timings.leaseMs);
    this.grace = new GraceTimer(context, this.#background, () => this.#nowMs(), timings.graceMs);
    this.#renewAllLeases();
    this.#stopObserving = context.namespace.observe((event) => this.#onEvent(event));
    this.#background.repeat('plan repairs', () => this.#plan());
    this.#background.repeat('end silent uploads', () => this.#endSilentUploads());
    this.#background.repeat('free the blocks of deleted files', () => this.grace.reclaimExpired());
    this.#background.repeat('ask for free space', () => this.measureSpace().then(() => SPACE_EVERY_MS));
  }

  nodes(): NodeView[] {
    return nodeViews(this.#context, this.#freeBytes);
  }

  renewLease(uploadId: string): void {
    if (this.#context.namespace.uploads.open.has(uploadId)) this.#leases.renew(uploadId, this.#nowMs());
  }

  async measureSpace(): Promise<void> {
    const options = { signal: this.#background.signal, timeoutMs: SPACE_TIMEOUT_MS };
    for (const [id, { freeBytes, isFull }] of await callLiveMembers(this.#context, blockSpace, options)) {
      this.#freeBytes.set(id, freeBytes);
      this.#logFullness(id, isFull);
    }
  }

  end(): void {
    this.#stopObserving();
    this.#repairs.close();
    this.compactor.close();
  }

  #nowMs(): number {
    const readAtMs = performance.now();
    const nowMs = this.#clock.nowMs + Math.min(MAX_CLOCK_STEP_MS, readAtMs - this.#clock.readAtMs);
    this.#clock = { readAtMs, nowMs };
    return nowMs;
  }

  #logFullness(nodeId: string, isFull: boolean): void {
    if (isFull === this.#fullIds.has(nodeId)) return;
    const { log } = this.#context;
    const address = membersById(this.#context).get(nodeId)?.address ?? nodeId;
    if (isFull) {
      this.#fullIds.add(nodeId);
      log.warn(`${describeFull([{ address }])}. Writes go on while most of their replicas have room.`);
    } else {
      this.#fullIds.delete(nodeId);
      log.info(`The disk of ${address} has room again.`);
    }
  }

  #renewAllLeases(): void {
    for (const id of this.#context.namespace.uploads.open.keys()) this.renewLease(id);
  }

  #onEvent(event: NamespaceEvent): void {
    this.#planner.onEvent(event);
    this.grace.onEvent(event);
    if (event.kind === 'reset') this.#renewAllLeases();
    if (event.kind === 'file-event') this.expiry.logEvent(event.event);
    if (event.kind === 'upload-begun') this.renewLease(event.uploadId);
    if (event.kind === 'upload-ended') {
      this.#leases.forget(event.uploadId);
      this.placement.settle(event.uploadId);
    }
  }

  #plan(): number {
    const startMs = performance.now();
    if (this.#context.isCurrent()) this.#repairs.step(this.nodes());
    const tickMs = this.#repairs.isBusy ? BUSY_TICK_MS : IDLE_TICK_MS;
    return Math.max(tickMs, Math.min(MAX_CLOCK_STEP_MS, REST_PER_WORK * (performance.now() - startMs)));
  }

  async #endSilentUploads(): Promise<number> {
    const uploadIds = this.#leases.expired(this.#nowMs(), MAX_IDS_PER_COMMAND);
    if (uploadIds.length === 0) return IDLE_TICK_MS;
    await this.#context.commit({ type: 'sdfs.end', uploadIds });
    this.#context.log.info(`Ended ${formatCount(uploadIds.length, 'silent upload')}, to free the space.`);
    return IDLE_TICK_MS;
  }
}
