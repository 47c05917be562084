// Cuts input into splits, one for each maple task, and chooses how many tasks a phase has. Splits are of even size
// unless a stage has a rule of its own, and in CSV their cuts are kept out of quoted fields.

import {
  KIB,
  MIB,
  filterInSteps,
  forEachInSteps,
  mapInSteps,
  sortInSteps,
  sumInSteps,
  type Steps,
} from '../base/index.ts';
import { isCsvName, quotingAfter } from '../workers/formats/csv.ts';
import { rowFormatOf } from '../workers/rows/formats.ts';
import type { InputFile, Piece, Quoting, QuotingChange } from '../workers/task.ts';
import { MAX_MAPLES, type JobOptions } from './options.ts';
import { LOCAL_SHUFFLE, type ShuffleLimits } from './shuffle-limits.ts';
import { rowSettingsOf, type StageSpec } from './stages.ts';

/** A task with less input than this is not worth another thread. */
const MIN_TASK_BYTES = MIB;

/** Maple tasks are large, because a combiner gains more the more it sees, and each task sorts its own keys. */
const MAX_MAPLE_BYTES = 256 * MIB;
const MAX_JUICE_BYTES = 64 * MIB;

/** Every juice task reads a slice of every run, so their number must not grow with the input. */
const MAX_JUICES_PER_SLOT = 16;

/** Opening a file, and starting a program for it, cost about as much as reading this many bytes. */
const FILE_COST_BYTES = 16 * KIB;
const TYPICAL_COMPRESSION_RATIO = 4;
/** The footers of this many Parquet files are read for their `expansion`. More files make even tasks without it. */
export const MAX_MEASURED_FILES = 64;

export function costOf({ file, start, end }: Piece): number {
  const isCompressed = file.compression !== undefined || file.isParquet;
  const ratio = file.expansion ?? (isCompressed ? TYPICAL_COMPRESSION_RATIO : 1);
  return (start === 0 ? FILE_COST_BYTES : 0) + (end - start) * ratio;
}

export function wholeFile(file: InputFile): Piece {
  return { file, start: 0, end: file.sizeBytes };
}

export function totalCost(files: InputFile[]): number {
  return files.reduce((total, file) => total + costOf(wholeFile(file)), 0);
}

/** The count is a multiple of the slots where it can be, so that no slot idles through the last wave of tasks. */
function taskCount(bytes: number, slots: number, maxTaskBytes: number): number {
  const waves = Math.ceil(Math.floor(bytes / MIN_TASK_BYTES) / (slots * (maxTaskBytes / MIN_TASK_BYTES)));
  return Math.max(1, Math.min(waves * slots, Math.floor(bytes / MIN_TASK_BYTES)));
}

export function maplesForCost(cost: number, slots: number): number {
  return Math.min(taskCount(cost, slots, MAX_MAPLE_BYTES), MAX_MAPLES);
}

export function defaultMaples(files: InputFile[], slots: number): number {
  return maplesForCost(totalCost(files), slots);
}

export function defaultJuices(bytes: number, slots: number): number {
  return Math.min(taskCount(bytes, slots, MAX_JUICE_BYTES), slots * MAX_JUICES_PER_SLOT);
}

/** At most `count` splits, none empty, which hold every byte once and in order. */
export function cutPieces(pieces: Piece[], count: number, maySplitFiles: boolean): Steps<Piece[][]> {
  return cutEvenly(pieces, count, (file) => maySplitFiles && file.isSplittable);
}

function* cutEvenly(
  pieces: Piece[],
  count: number,
  maySplit: (file: InputFile) => boolean,
): Steps<Piece[][]> {
  const splitCost = (yield* sumInSteps(pieces, costOf)) / count;
  const splits = Array.from({ length: count }, (): Piece[] => []);
  const splitAt = (cost: number): number => Math.min(Math.floor(cost / splitCost), count - 1);
  let costBefore = 0;
  yield* forEachInSteps(pieces, (piece) => {
    const { file } = piece;
    const cost = costOf(piece);
    if (maySplit(file)) {
      const last = splitAt(costBefore + cost);
      for (let split = splitAt(costBefore), start = piece.start; split <= last; split++) {
        const share = split === last ? 1 : ((split + 1) * splitCost - costBefore) / cost;
        const end = piece.start + Math.round(share * (piece.end - piece.start));
        if (end > start) splits[split]?.push({ file, start, end });
        start = end;
      }
    } else {
      splits[splitAt(costBefore + cost / 2)]?.push(piece);
    }
    costBefore += cost;
  });
  return splits.filter((split) => split.length > 0);
}

export function* cutSplits(files: InputFile[], count: number, maySplitFiles: boolean): Steps<Piece[][]> {
  return yield* cutPieces(yield* mapInSteps(files, wholeFile), count, maySplitFiles);
}

/** `each` has a task for every item, up to this many in all or for a slot, whichever is more. */
const MAX_ITEM_TASKS = 512;
const MAX_ITEM_TASKS_PER_SLOT = 64;
/** A task can use the idle slots of its own node only. On one machine that is all of them, so fewer tasks do. */
const LOCAL_SHARED_TASKS_PER_SLOT = 16;
/** Each checkpoint lists its task's items, so a task gets no more than this just to save tasks. */
const LOCAL_ITEMS_PER_TASK = 100;

/**
 * An item's size says little about how long its command takes, so tasks are as small as their own cost allows. Of very
 * many items, neighbours share a task, which ends once it has its share of the items or of their bytes.
 */
export function* cutItems(pieces: Piece[], slots: number, where: 'local' | 'cluster'): Steps<Piece[][]> {
  const most = Math.max(MAX_ITEM_TASKS, MAX_ITEM_TASKS_PER_SLOT * slots);
  const fewer = Math.max(LOCAL_SHARED_TASKS_PER_SLOT * slots, pieces.length / LOCAL_ITEMS_PER_TASK);
  const count = Math.min(where === 'local' && pieces.length > most ? fewer : most, most, MAX_MAPLES / 2);
  const maxItems = Math.ceil(pieces.length / count);
  const maxCost = Math.max((yield* sumInSteps(pieces, costOf)) / count, MIN_TASK_BYTES);
  const splits: Piece[][] = [];
  let cost = Infinity;
  yield* forEachInSteps(pieces, (piece) => {
    if (cost >= maxCost || splits.at(-1)?.length === maxItems) {
      splits.push([]);
      cost = 0;
    }
    splits.at(-1)?.push(piece);
    cost += costOf(piece);
  });
  return yield* withShortLists(splits);
}

/** A place in a job's input. The end of a file is written as the start of the next. */
export type Position = [input: number, offset: number];

export function comparePositions(a: Position, b: Position): number {
  return a[0] - b[0] || a[1] - b[1];
}

export function piecesBetween(
  files: InputFile[],
  [first, start]: Position,
  [last, end]: Position,
): Steps<Piece[]> {
  return mapInSteps(files.slice(first, end === 0 ? last : last + 1), (file, offset) => ({
    file,
    start: offset === 0 ? start : 0,
    end: first + offset === last ? end : file.sizeBytes,
  }));
}

/** `cuts` say where each split starts. */
export function* splitsAt(cuts: Position[], files: InputFile[]): Steps<Piece[][]> {
  const splits: Piece[][] = [];
  for (const [index, cut] of cuts.entries())
    splits.push(yield* piecesBetween(files, cut, cuts[index + 1] ?? [files.length, 0]));
  return splits;
}

/** The splits must be in input order. */
export function cutsOf(splits: Piece[][], files: InputFile[]): Steps<Position[]> {
  let index = 0;
  return mapInSteps(splits, (pieces): Position => {
    const { file, start } = pieces[0] as Piece;
    index = files.indexOf(file, index);
    return [index, start];
  });
}

/** An executable is started again for each piece, and some take seconds to start. A module goes on in one process. */
const MAX_PIECE_BYTES = { external: 64 * MIB, module: 16 * MIB };

/** A task can save its progress only between pieces, so this cuts the large ones. */
export function withSmallPieces(pieces: Piece[], { maple, options }: StageSpec): Piece[] {
  if (options.maples !== undefined || options.split === false) return pieces;
  const maxBytes = MAX_PIECE_BYTES[maple?.kind === 'module' ? 'module' : 'external'];
  return pieces.flatMap((piece) => cutPiece(piece, maxBytes));
}

/** Under `--skip-bad` a split has about this many pieces, unless they would be smaller than this. */
const SKIPPING_PIECE_COUNT = 8;
const MIN_SKIPPING_PIECE_BYTES = 4 * MIB;

/**
 * An executable reads a piece with a bad record twice, so smaller pieces make that cheaper. A file that is whole stays
 * so, because its program may read a header.
 */
export function withPiecesToRepeat(pieces: Piece[], { options }: StageSpec): Piece[] {
  if (options.maples !== undefined || options.split === false) return pieces;
  const splitBytes = pieces.reduce((total, { start, end }) => total + end - start, 0);
  const maxBytes = Math.max(MIN_SKIPPING_PIECE_BYTES, splitBytes / SKIPPING_PIECE_COUNT);
  return pieces.flatMap((piece) =>
    piece.end - piece.start === piece.file.sizeBytes ? piece : cutPiece(piece, maxBytes),
  );
}

function cutPiece(piece: Piece, maxBytes: number): Piece[] {
  const { file, start, end } = piece;
  const count = Math.ceil((end - start) / maxBytes);
  if (count <= 1 || !file.isSplittable) return [piece];
  const cutAt = (index: number): number => start + Math.round(((end - start) * index) / count);
  return Array.from({ length: count }, (_, index) => ({ file, start: cutAt(index), end: cutAt(index + 1) }));
}

/** The least that a piece's JSON takes besides its file's name and path. */
const PIECE_JSON_BYTES = 100;
/** A task's list of pieces is sent in one call, and handled on the main threads of both nodes. */
const MAX_USUAL_LIST_BYTES = MIB;

export function listedBytesOf({ file }: Piece): number {
  return PIECE_JSON_BYTES + Buffer.byteLength(file.name) + file.path.length;
}

/** Cuts each split whose list of pieces is long into several. */
export function* withShortLists(splits: Piece[][]): Steps<Piece[][]> {
  const short: Piece[][] = [];
  for (const pieces of splits) {
    const count = Math.ceil((yield* sumInSteps(pieces, listedBytesOf)) / MAX_USUAL_LIST_BYTES);
    for (const group of count > 1 ? inGroups(pieces, count) : [pieces]) short.push(group);
  }
  return short;
}

/** How a job's work is divided into tasks. */
export interface Sizing {
  splits(inputs: InputFile[], options: JobOptions): Steps<Piece[][]>;
  /** How many juice tasks there are, unless the user has said. */
  juices(bytes: number): number;
  shuffle: ShuffleLimits;
}

export function localSizing(slots: number): Sizing {
  return {
    splits: (inputs, { maples, split = true }) =>
      cutSplits(inputs, maples ?? defaultMaples(inputs, slots), split),
    juices: (bytes) => defaultJuices(bytes, slots),
    shuffle: LOCAL_SHUFFLE,
  };
}

// A `SplitRule` cuts file by file, by size or by lines, as Hadoop does. The splits then depend on the input alone, and
// not on the machines, which matters when each split gives a file of the result.

export interface SplitRule {
  /** A split's size is the input's size divided by this, but no less than `minBytes` and no more than `maxBytes`. */
  count: number;
  minBytes: number;
  maxBytes: number;
  /** Set if an empty file is a split too. */
  takesEmptyFiles?: boolean;
  /** Set if each split has this many lines, whatever their size. A scan finds where they start. */
  lines?: number;
}

export interface NumberedSplit {
  pieces: Piece[];
  /** Splits are numbered from 0 by size, the largest first. */
  number: number;
}

/** A file's last split may be this much larger, in place of a tiny one after it. */
const SLACK = 1.1;

function* splitBytesOf(files: InputFile[], { count, minBytes, maxBytes }: SplitRule): Steps<number> {
  const totalBytes = yield* sumInSteps(files, ({ sizeBytes }) => sizeBytes);
  return Math.max(minBytes, Math.min(Math.floor(totalBytes / count), maxBytes));
}

/** The files of this size or more are cut, if their format allows it. */
export function* leastBytesToCut(files: InputFile[], rule: SplitRule): Steps<number> {
  return rule.lines === undefined ? Math.floor(SLACK * (yield* splitBytesOf(files, rule))) : 0;
}

function* cutFile(file: InputFile, splitBytes: number): Generator<Piece> {
  const { sizeBytes, isSplittable } = file;
  // A line that starts exactly at a cut belongs to the split before it.
  const shifted = (cut: number): number => (cut === 0 ? 0 : cut + 1);
  let cut = 0;
  for (; isSplittable && (sizeBytes - cut) / splitBytes > SLACK; cut += splitBytes)
    yield {
      file,
      start: shifted(cut),
      end: shifted(cut + splitBytes),
      nominal: { start: cut, length: splitBytes },
    };
  yield { file, start: shifted(cut), end: sizeBytes, nominal: { start: cut, length: sizeBytes - cut } };
}

/** Consecutive items, in at most `count` groups. */
function inGroups<Item>(items: Item[], count: number): Item[][] {
  const size = Math.ceil(items.length / count);
  const length = items.length === 0 ? 0 : Math.ceil(items.length / size);
  return Array.from({ length }, (_, index) => items.slice(index * size, (index + 1) * size));
}

/** The splits stay in input order. If there are more pieces than a job may have tasks, neighbours share a split. */
function* numbered(all: Piece[]): Steps<NumberedSplit[]> {
  const splits = yield* mapInSteps(inGroups(all, MAX_MAPLES), (pieces) => ({
    pieces,
    sizeBytes: pieces.reduce((total, { nominal }) => total + (nominal?.length ?? 0), 0),
    number: 0,
  }));
  const largestFirst = yield* sortInSteps(splits, (a, b) => b.sizeBytes - a.sizeBytes);
  for (const [number, split] of largestFirst.entries()) split.number = number;
  return splits;
}

export function* cutBySize(files: InputFile[], rule: SplitRule): Steps<NumberedSplit[]> {
  const splitBytes = yield* splitBytesOf(files, rule);
  const pieces: Piece[] = [];
  for (const file of files) {
    for (const piece of cutFile(file, splitBytes)) {
      pieces.push(piece);
      yield 1;
    }
  }
  return yield* numbered(pieces);
}

/** The pieces of each task that finds where splits of lines start. */
export function* piecesToCount(files: InputFile[], slots: number): Steps<Piece[][]> {
  const splittable = yield* filterInSteps(files, ({ isSplittable }) => isSplittable);
  return yield* withShortLists(inGroups(yield* mapInSteps(splittable, wholeFile), slots));
}

/** `found` holds the cuts of each file in `piecesToCount`. */
export function* cutByLines(files: InputFile[], found: Iterator<number[], void>): Steps<NumberedSplit[]> {
  const pieces: Piece[] = [];
  for (const file of files) {
    const cuts = file.isSplittable ? (found.next().value ?? []) : [];
    for (let index = 0; index <= cuts.length; index++) {
      const start = index === 0 ? 0 : (cuts[index - 1] as number);
      const end = cuts[index] ?? file.sizeBytes;
      // Hadoop moves each end of such a split back by a byte.
      const nominalStart = Math.max(start - 1, 0);
      pieces.push({ file, start, end, nominal: { start: nominalStart, length: end - 1 - nominalStart } });
    }
    yield 1 + cuts.length;
  }
  return yield* numbered(pieces);
}

// In a CSV or TSV file, no task can tell by itself whether its piece starts inside quotes. Scan tasks therefore first
// read what lies before the cuts, and the plan gives each piece the state of the quotes at its two ends.

const MIN_SCAN_TASK_BYTES = 8 * MIB;
const PIPE_NAME = /^(-|\/dev\/stdin|\/dev\/fd\/\d+|\/proc\/self\/fd\/\d+)$/;

/** A scan changes no line, so it is also made for a pipe or a file with a header, which may well be CSV. */
export function mayHaveQuotedLines(
  { name, isParquet }: Pick<InputFile, 'name' | 'isParquet'>,
  stage: StageSpec,
): boolean {
  if (isParquet) return false;
  const rows = rowSettingsOf(stage, true);
  if (rows !== undefined) {
    const format = rowFormatOf(name, rows);
    return rows.quote !== 'none' && (format === 'csv' || format === 'tsv');
  }
  const { maple, options } = stage;
  if (options.header) return true;
  const takesEachLineAlone =
    maple === undefined || (maple.kind === 'module' && maple.source.kind === 'builtin');
  return !takesEachLineAlone && (isCsvName(name) || PIPE_NAME.test(name));
}

/** For each file, the state of its quotes at some offsets. */
export type QuotingStates = Map<InputFile, Map<number, Quoting>>;

export function noteQuoting(known: QuotingStates, file: InputFile, offset: number, state: Quoting): void {
  known.set(file, (known.get(file) ?? new Map<number, Quoting>([[0, 'outside']])).set(offset, state));
}

/** The pieces of each scan task, in input order. */
export function* piecesToScan(
  splits: Piece[][],
  stage: StageSpec,
  slots: number,
  known: QuotingStates = new Map(),
): Steps<Piece[][]> {
  const isOpen = ({ file, end }: Piece): boolean => end < file.sizeBytes && !known.get(file)?.has(end);
  const pieces: Piece[] = [];
  for (const split of splits) {
    for (const piece of split) if (isOpen(piece) && mayHaveQuotedLines(piece.file, stage)) pieces.push(piece);
    yield split.length;
  }
  if (pieces.length === 0) return [];
  const bytes = pieces.reduce((total, { start, end }) => total + end - start, 0);
  const worthyTasks = Math.ceil(bytes / MIN_SCAN_TASK_BYTES);
  // The pieces are not cut again if there are enough of them, because on a cluster each lies on one node's disk.
  if (pieces.length >= slots && pieces.length <= worthyTasks) return pieces.map((piece) => [piece]);
  // These files are cut already. A resumed job may not have probed them, and must still come to the same scans.
  return yield* withShortLists(yield* cutEvenly(pieces, Math.min(slots, worthyTasks), () => true));
}

/** Returns a function that tells a piece of a scanned file the state at its two ends. */
export function* chainQuoting(
  scanned: Piece[],
  changes: QuotingChange[],
  statesByFile: QuotingStates = new Map(),
): Steps<(piece: Piece) => Piece> {
  yield* forEachInSteps(scanned, ({ file, start, end }, index) => {
    const before = statesByFile.get(file)?.get(start) ?? 'outside';
    noteQuoting(statesByFile, file, end, quotingAfter(before, changes[index] as QuotingChange));
  });
  return (piece) => {
    const states = statesByFile.get(piece.file);
    if (states === undefined) return piece;
    const [start = 'outside', end = 'outside'] = [states.get(piece.start), states.get(piece.end)];
    return { ...piece, quoting: { start, end } };
  };
}
