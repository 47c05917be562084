// Which kept work is to go, and what a user is shown of it. Each function reads the table and changes nothing.

import { Turns, forEachInSteps, sortInSteps, sumInSteps, type Steps } from '../../base/index.ts';
import type { JobData } from '../../sdfs/state/job-data.ts';
import { sizeInChecksum } from '../../workers/files.ts';
import { itemsOfCommit, type TaskCommit } from '../attempts.ts';
import type { KeptEntry, KeptListing, KeptTotals } from '../kept/listing.ts';
import { endOf, indexByName, startOf, type KeptPiece } from '../kept/overlay.ts';
import { KEPT_MS, RELEASE, isFirstMaple, isSameInput } from '../kept/work.ts';
import {
  ITEMS_PER_TASK,
  MAX_KEPT_ITEMS,
  addTo,
  commitsWithOutput,
  isLocal,
  itemsOfTask,
  objectsOf,
  ownerOf,
  runsOwnedBy,
  type KeptIds,
  type KeptJobEntry,
  type KeptTable,
  type KeptTaskEntry,
} from './kept-table.ts';
import type { JobTable } from './state.ts';

export const MAX_KEPT_JOBS = 200;
/** Each recipe has a command line in memory, and a row in `cache`. */
export const MAX_KEPT_RECIPES = 1000;

/** What is dropped as a whole. */
export type Kept = KeptJobEntry | KeptTaskEntry;
type Output = Pick<TaskCommit, 'attempt' | 'outcome'>;

function isJob(entry: Kept): entry is KeptJobEntry {
  return 'commits' in entry;
}

export function idsOfKept(entries: readonly Kept[]): KeptIds {
  return {
    jobs: entries.flatMap((entry) => (isJob(entry) ? entry.id : [])),
    tasks: entries.flatMap((entry) => (isJob(entry) ? [] : entry.attempt.id)),
  };
}

export function leastRecentFirst({ jobs, tasks }: KeptTable): Steps<Kept[]> {
  return sortInSteps<Kept>([...jobs.values(), ...tasks.values()], (a, b) => a.usedMs - b.usedMs);
}

function sizeOf({ outcome: { checksum, result } }: Output): number {
  if (checksum !== undefined) return sizeInChecksum(checksum);
  return result.runs?.at(-1)?.indexEnd ?? result.lines?.end ?? 0;
}

export function* totalsOf(entries: readonly Kept[]): Steps<KeptTotals> {
  const seenIds = new Set<string>();
  let sizeBytes = 0;
  for (const entry of entries) {
    yield* forEachInSteps<Output>(isJob(entry) ? commitsWithOutput(entry) : [entry], (output) => {
      if (!seenIds.has(output.attempt.id)) sizeBytes += sizeOf(output);
      seenIds.add(output.attempt.id);
    });
  }
  return { tasks: seenIds.size, sizeBytes };
}

const knownSizes = new WeakMap<KeptTable, { mark: symbol; sizeBytes: Promise<number> }>();

/** The size of all users' kept work. Monitoring asks often, so it is added up only after a change. */
export function sizeOfKept(kept: KeptTable): Promise<number> {
  const known = knownSizes.get(kept);
  if (known?.mark === kept.changeMark) return known.sizeBytes;
  const adding = new Turns().run(totalsOf([...kept.jobs.values(), ...kept.tasks.values()]));
  const sizeBytes = adding.then((totals) => totals.sizeBytes);
  knownSizes.set(kept, { mark: kept.changeMark, sizeBytes });
  return sizeBytes;
}

// What a user sees

function isBeingResumed({ running }: JobTable, entry: Kept): boolean {
  return isJob(entry) && running.values().some(({ layout }) => layout?.reuse?.resumed === entry.id);
}

function keptBy({ jobs, tasks, recipes }: KeptTable, user: string): Kept[] {
  return [
    ...jobs.values().filter((job) => job.user === user),
    ...tasks.values().filter(({ recipe }) => recipes.get(recipe)?.user === user),
  ];
}

export function clearableBy(table: JobTable, user: string): Kept[] {
  return keptBy(table.kept, user).filter((entry) => !isBeingResumed(table, entry));
}

export function* listingFor(table: JobTable, user: string): Steps<KeptListing> {
  const own = keptBy(table.kept, user);
  const recipes = new Map(table.kept.recipes);
  const entries: KeptEntry[] = [];
  for (const [key, group] of Map.groupBy(own, (entry) => (isJob(entry) ? entry.id : entry.recipe))) {
    const first = group[0] as Kept;
    const usedMs = group.reduce((latest, entry) => Math.max(latest, entry.usedMs), 0);
    const { job = key, command = '' } = recipes.get(key) ?? {};
    entries.push({
      ...(isJob(first) ? { kind: 'resume', command: first.command } : { kind: 'incremental', command }),
      job,
      ...(yield* totalsOf(group)),
      usedMs,
      expiresMs: usedMs + KEPT_MS,
      ...(isBeingResumed(table, first) && { isRunning: true }),
    });
  }
  entries.sort((a, b) => b.usedMs - a.usedMs);
  return { ...(yield* totalsOf(own)), entries, limits: { ageMs: KEPT_MS } };
}

// Work that no job would choose

/** Whether the pieces together have all that `piece` has. */
function covers(pieces: KeptPiece[], piece: KeptPiece): boolean {
  let reached = startOf(piece);
  for (const other of pieces.toSorted((a, b) => startOf(a) - startOf(b)))
    if (startOf(other) <= reached) reached = Math.max(reached, endOf(other));
  return pieces.length > 0 && reached >= endOf(piece);
}

/** Some of the work that replaces it must have come after its last use, since a job that had both has chosen it. */
function* isSuperseded(task: KeptTaskEntry, index: ReadonlyMap<string, KeptPiece[]>): Steps<boolean> {
  const hasUnits = task.outcome.result.units !== undefined;
  const madeMsOf = (piece: KeptPiece): number => (piece.task as KeptTaskEntry).madeMs;
  const isSinceUse = (piece: KeptPiece): boolean => madeMsOf(piece) > task.usedMs;
  let isAllReplaced = true;
  let isPassedOver = false;
  for (const [at, input] of task.inputs.entries()) {
    const namesakes = index.get(input.name) ?? [];
    const later = namesakes.filter(
      (piece) => madeMsOf(piece) > task.madeMs && piece.task.inputs[piece.at]?.tag === input.tag,
    );
    const changed = later.filter((piece) => !isSameInput(input, piece.task.inputs[piece.at]));
    const alike = later.filter((piece) => piece.task.form === task.form);
    if (!hasUnits && changed.some(isSinceUse)) return true;
    isAllReplaced &&= changed.length > 0 || covers(alike, { task, at, firstRun: 0 });
    isPassedOver ||= later.some(isSinceUse);
    yield 1 + namesakes.length;
  }
  return isAllReplaced && isPassedOver;
}

/** The tasks whose inputs have changed since, or have been mapped again. */
export function* supersededIn({ tasks }: KeptTable): Steps<Kept[]> {
  const superseded: Kept[] = [];
  // The same relative name stands for another file in another folder.
  const groupOf = ({ recipe, workingFolder = '' }: KeptTaskEntry): string => `${recipe} ${workingFolder}`;
  for (const own of Map.groupBy(tasks.values(), groupOf).values()) {
    const lastMadeMs = own.reduce((latest, { madeMs }) => Math.max(latest, madeMs), 0);
    const older = own.filter(({ usedMs }) => usedMs < lastMadeMs);
    const firstMadeMs = older.reduce((earliest, { madeMs }) => Math.min(earliest, madeMs), Infinity);
    const index = yield* indexByName(own.filter(({ madeMs }) => madeMs > firstMadeMs));
    for (const task of older) if (yield* isSuperseded(task, index)) superseded.push(task);
  }
  return superseded;
}

/** Work of another release, and tasks whose nodes have left. */
export function unusableIn({ jobs, tasks }: KeptTable, memberIds: ReadonlySet<string>): Kept[] {
  return [
    ...jobs.values().filter(({ release }) => release !== RELEASE),
    ...tasks
      .values()
      .filter(({ recipe, attempt }) => !recipe.endsWith(`+${RELEASE}`) || !memberIds.has(attempt.nodeId)),
  ];
}

// Bounds

/** `entries` have the least recently used first, here and below. */
export function* beyondMemory(entries: readonly Kept[], maxItems = MAX_KEPT_ITEMS): Steps<Kept[]> {
  const beyond: Kept[] = [];
  const recipes = new Set<string>();
  let jobCount = 0;
  let itemCount = 0;
  for (const entry of entries.toReversed()) {
    const items = isJob(entry)
      ? entry.inputs.length +
        (yield* sumInSteps(entry.commits, (each) => ITEMS_PER_TASK + itemsOfCommit(each)))
      : itemsOfTask(entry);
    const isTooMany = isJob(entry)
      ? ++jobCount > MAX_KEPT_JOBS
      : !recipes.has(entry.recipe) && recipes.size >= MAX_KEPT_RECIPES;
    if (isTooMany || itemCount + items > maxItems) {
      beyond.push(entry);
    } else {
      itemCount += items;
      if (!isJob(entry)) recipes.add(entry.recipe);
    }
    yield 1;
  }
  return beyond;
}

/** Names the disks of a node. The two are the same unless its --tmp is on another file system. */
export interface Disks {
  ofRuns(nodeId: string): string;
  ofBlocks(nodeId: string): string;
}

/** A local run, or a replica of an object. Several entries may list it. */
interface Share {
  key: string;
  disk: string;
  sizeBytes: number;
}

/** The local runs of the jobs that are running: those that they still read, and those kept only for a resume. */
export function* runsOfRunning({ running }: JobTable): Steps<{ usedIds: Set<string>; spare: TaskCommit[] }> {
  const usedIds = new Set<string>();
  const freed: TaskCommit[] = [];
  for (const { commits } of [...running.values()]) {
    yield* forEachInSteps(commits.all(), (commit) => {
      if (commit.phase >= commits.freedBelow) usedIds.add(commit.attempt.id);
      else if (isFirstMaple(commit) && isLocal(commit)) freed.push(commit);
    });
  }
  return { usedIds, spare: freed.filter(({ attempt }) => !usedIds.has(attempt.id)) };
}

/** What kept work has on each disk. It leaves out what running jobs use, since dropping that would free nothing. */
export class DiskUsage {
  readonly totals = new Map<string, number>();
  readonly #shares = new Map<Kept, Share[]>();
  readonly #entryCounts = new Map<string, number>();

  *add(entries: readonly Kept[], data: JobData, disks: Disks, usedIds: ReadonlySet<string>): Steps {
    for (const entry of entries) {
      const shares: Share[] = [];
      yield* forEachInSteps(runsOf(entry), (run) => {
        const { id, nodeId } = run.attempt;
        if (!usedIds.has(id)) shares.push({ key: id, disk: disks.ofRuns(nodeId), sizeBytes: sizeOf(run) });
      });
      yield* forEachInSteps(isJob(entry) ? [...new Set(objectsOf(entry.commits))] : [], (id) => {
        if (data.sizeOfHeld([ownerOf(entry as KeptJobEntry)], id) === undefined) return;
        for (const [block, { sizeBytes, holderIds }] of data.placesOf(id).entries()) {
          for (const node of holderIds)
            shares.push({ key: `${id} ${block} ${node}`, disk: disks.ofBlocks(node), sizeBytes });
        }
      });
      yield* forEachInSteps(shares, ({ key, disk, sizeBytes }) => {
        if (addTo(this.#entryCounts, key, 1) === 1) addTo(this.totals, disk, sizeBytes);
      });
      this.#shares.set(entry, shares);
    }
  }

  /** Chooses entries, in the order in which they were added, until each disk has lost that many bytes or has no more. */
  *choose(wantedBytes: ReadonlyMap<string, number>): Steps<{ entries: Kept[]; freedRuns: Output[] }> {
    const left = new Map(wantedBytes);
    const entries: Kept[] = [];
    const freedKeys = new Set<string>();
    for (const [entry, shares] of this.#shares) {
      yield 1 + shares.length;
      if (!shares.some(({ disk, sizeBytes }) => sizeBytes > 0 && (left.get(disk) ?? 0) > 0)) continue;
      entries.push(entry);
      for (const { key, disk, sizeBytes } of shares) {
        if (addTo(this.#entryCounts, key, -1) > 0) continue;
        addTo(left, disk, -sizeBytes);
        freedKeys.add(key);
      }
    }
    return { entries, freedRuns: entries.flatMap(runsOf).filter(({ attempt }) => freedKeys.has(attempt.id)) };
  }
}

function runsOf(entry: Kept): Output[] {
  return isJob(entry) ? runsOwnedBy(entry) : [entry];
}
