// The master's upkeep of kept work, for one term. It drops what is old or of no more use, keeps the rest within its
// bounds, and gives it up when a disk needs the room. The rules are in `kept-rules.ts`.

import {
  MIB,
  Semaphore,
  formatCount,
  formatPeriod,
  formatSize,
  printable,
  type Turns,
} from '../../base/index.ts';
import { isLive } from '../../membership/member.ts';
import type { Method } from '../../net/method.ts';
import { slicesOf } from '../../sdfs/batches.ts';
import type { TaskCommit } from '../attempts.ts';
import { MAX_RUNS_PER_CALL, dropRuns, measureRuns, type RunsRoom } from '../executor/methods.ts';
import type { KeptTotals } from '../kept/listing.ts';
import { KEPT_MS } from '../kept/work.ts';
import {
  DiskUsage,
  beyondMemory,
  clearableBy,
  idsOfKept,
  leastRecentFirst,
  runsOfRunning,
  sizeOfKept,
  supersededIn,
  totalsOf,
  unusableIn,
  type Disks,
  type Kept,
} from './kept-rules.ts';
import type { JobMasterContext } from './manager.ts';
import type { JobCommand } from './state.ts';

const CALL_TIMEOUT_MS = 3000;
const DROPS_PER_ENTRY = 2000;
const MIN_TASK_ROOM_BYTES = 8 * MIB;
/** On each disk, kept work leaves at least this part of the room that it would have without it. */
const MIN_FREE_SHARE = 1 / 5;

/** By node id. */
type Rooms = Map<string, RunsRoom>;

function disksOf(rooms: Rooms): Disks {
  return {
    ofBlocks: (node) => node,
    ofRuns: (node) => (rooms.get(node)?.tmpRoomBytes === undefined ? node : `${node} tmp`),
  };
}

function roomsByDisk(rooms: Rooms): Map<string, number> {
  const disks = disksOf(rooms);
  return new Map(
    [...rooms].flatMap(([node, { dataRoomBytes, tmpRoomBytes = dataRoomBytes }]) => [
      [disks.ofBlocks(node), dataRoomBytes],
      [disks.ofRuns(node), tmpRoomBytes],
    ]),
  );
}

export class KeptUpkeep {
  readonly #node: JobMasterContext;
  readonly #turns: Turns;
  readonly #commit: (command: JobCommand) => Promise<unknown>;
  /** Each choice has to see what the one before it has dropped. */
  readonly #choices = new Semaphore(1);
  #isSweeping = false;
  /** What the last review found. It holds until the table or the members change, or until some work expires. */
  #review: { mark: symbol; memberIds: string; expiresMs: number } | undefined;

  constructor(node: JobMasterContext, turns: Turns, commit: (command: JobCommand) => Promise<unknown>) {
    this.#node = node;
    this.#turns = turns;
    this.#commit = commit;
  }

  /** Call it every few seconds. If it fails, the next call tries again. */
  async sweep(): Promise<void> {
    if (this.#isSweeping || this.#node.table.kept.isEmpty) return;
    this.#isSweeping = true;
    try {
      await this.#choices.run(() => this.#reviewIfDue());
      const sizeBytes = await sizeOfKept(this.#node.table.kept);
      const rooms = await this.#measure(this.#node.members().map(({ id }) => id));
      const free = roomsByDisk(rooms);
      const excessOf = (keptBytes: number, roomBytes: number): number =>
        MIN_FREE_SHARE * (keptBytes + roomBytes) - roomBytes;
      if (free.values().every((roomBytes) => excessOf(sizeBytes, roomBytes) <= 0)) return;
      await this.#free(rooms, 'to leave room on the disks', ({ totals }) =>
        [...free].map(([disk, roomBytes]) => [disk, excessOf(totals.get(disk) ?? 0, roomBytes)]),
      );
    } finally {
      this.#isSweeping = false;
    }
  }

  clear(user: string): Promise<KeptTotals> {
    return this.#choices.run(() =>
      this.#drop(clearableBy(this.#node.table, user), `because ${printable(user)} cleared it`),
    );
  }

  /** `lackingBytes` are by node id. Returns whether anything was given up. */
  async makeRoomForBlocks(lackingBytes: ReadonlyMap<string, number>): Promise<boolean> {
    const { kept, running } = this.#node.table;
    if (kept.isEmpty && running.size === 0) return false;
    const rooms = await this.#measure([...lackingBytes.keys()]);
    const wanted = [...lackingBytes].filter(([node]) => rooms.has(node));
    return this.#giveWay(rooms, wanted, 'to make room for a write');
  }

  /** Nobody knows how much a task needs, so each of its failures doubles the room. */
  async makeRoomForTask(node: string): Promise<boolean> {
    const rooms = await this.#measure([node]);
    const disk = disksOf(rooms).ofRuns(node);
    const wantedBytes = Math.max(roomsByDisk(rooms).get(disk) ?? 0, MIN_TASK_ROOM_BYTES);
    return rooms.has(node) && this.#giveWay(rooms, [[disk, wantedBytes]], 'to make room for a task');
  }

  async #reviewIfDue(): Promise<void> {
    const { kept } = this.#node.table;
    const ids = this.#node.members().map(({ id }) => id);
    const [mark, memberIds, last] = [kept.changeMark, ids.join(), this.#review];
    if (last?.mark === mark && last.memberIds === memberIds && Date.now() < last.expiresMs) return;
    const entries = (): Promise<Kept[]> => this.#turns.run(leastRecentFirst(kept));
    const expired = (await entries()).filter(({ usedMs }) => usedMs + KEPT_MS <= Date.now());
    await this.#drop(expired, `because no job has used it for ${formatPeriod(KEPT_MS)}`);
    await this.#drop(unusableIn(kept, new Set(ids)), 'because its node has left, or another release made it');
    await this.#drop(await this.#turns.run(supersededIn(kept)), 'because newer work has taken its place');
    await this.#drop(await this.#turns.run(beyondMemory(await entries())), "to bound the nodes' memory");
    const [oldest] = await entries();
    this.#review = { mark, memberIds, expiresMs: (oldest?.usedMs ?? Infinity) + KEPT_MS };
  }

  /** The runs that running jobs keep only for a resume are the most recent work, so they go last. */
  async #giveWay(rooms: Rooms, wanted: [disk: string, bytes: number][], why: string): Promise<boolean> {
    if (await this.#free(rooms, why, () => wanted)) return true;
    const { spare } = await this.#turns.run(runsOfRunning(this.#node.table));
    const disks = new Set(wanted.map(([disk]) => disk));
    const { ofRuns } = disksOf(rooms);
    const count = await this.#deleteRuns(spare.filter(({ attempt }) => disks.has(ofRuns(attempt.nodeId))));
    if (count > 0)
      this.#node.log.info(
        `Dropped the output of ${formatCount(count, 'task')} of running jobs' first stages, ${why}.`,
      );
    return count > 0;
  }

  /** It resolves once the runs have left the disks, and the objects are retired. Returns whether anything was dropped. */
  #free(rooms: Rooms, why: string, wantedOf: (usage: DiskUsage) => [string, number][]): Promise<boolean> {
    return this.#choices.run(async () => {
      const { table } = this.#node;
      const usage = new DiskUsage();
      const { usedIds } = await this.#turns.run(runsOfRunning(table));
      const candidates = await this.#turns.run(leastRecentFirst(table.kept));
      await this.#turns.run(usage.add(candidates, table.data, disksOf(rooms), usedIds));
      const { entries, freedRuns } = await this.#turns.run(usage.choose(new Map(wantedOf(usage))));
      if (entries.length === 0) return false;
      await this.#drop(entries, why);
      // A job that has started meanwhile may have borrowed some.
      await this.#deleteRuns(freedRuns.filter(({ attempt }) => !table.kept.keepsRun(attempt.id)));
      while (table.data.hasDropped) await this.#commit({ type: 'jobs.release-dropped' });
      return true;
    });
  }

  async #drop(entries: Kept[], why: string): Promise<KeptTotals> {
    const totals = await this.#turns.run(totalsOf(entries));
    const { jobs, tasks } = idsOfKept(entries);
    for (const job of jobs) await this.#commit({ type: 'jobs.drop-kept', jobs: [job], tasks: [] });
    for (const slice of slicesOf(tasks, DROPS_PER_ENTRY))
      await this.#commit({ type: 'jobs.drop-kept', jobs: [], tasks: slice });
    const amount = `${formatCount(totals.tasks, 'task')} (${formatSize(totals.sizeBytes)})`;
    if (entries.length > 0) this.#node.log.info(`Dropped the kept work of ${amount}, ${why}.`);
    return totals;
  }

  /** Returns how many the nodes had. */
  async #deleteRuns(runs: Pick<TaskCommit, 'attempt'>[]): Promise<number> {
    const deleteOn = async ([node, own]: [string, typeof runs]): Promise<number> => {
      let count = 0;
      for (const slice of slicesOf(own, MAX_RUNS_PER_CALL)) {
        const deleted = await this.#call(node, dropRuns, {
          attemptIds: slice.map(({ attempt }) => attempt.id),
        });
        if (deleted === undefined) break;
        count += deleted;
      }
      return count;
    };
    const counts = await Promise.all([...Map.groupBy(runs, ({ attempt }) => attempt.nodeId)].map(deleteOn));
    return counts.reduce((total, count) => total + count, 0);
  }

  async #measure(nodeIds: string[]): Promise<Rooms> {
    const rooms: Rooms = new Map();
    const measure = async (node: string): Promise<void> => {
      const room = await this.#call(node, measureRuns, {});
      if (room) rooms.set(node, room);
    };
    await Promise.all(nodeIds.map(measure));
    return rooms;
  }

  /** It gives undefined if the node does not answer. */
  async #call<Request, Response>(
    nodeId: string,
    method: Method<Request, Response>,
    request: Request,
  ): Promise<Response | undefined> {
    const member = this.#node.members().find((each) => each.id === nodeId && isLive(each));
    return (
      member &&
      this.#node.rpc.call(member, method, request, { timeoutMs: CALL_TIMEOUT_MS }).catch(() => undefined)
    );
  }
}
