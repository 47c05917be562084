// How many tasks a phase has on a cluster, and where the input is cut so that a task reads one node's disk.

import { MIB } from '../../base/index.ts';
import type { InputFile, Piece } from '../../workers/index.ts';
import type { JobOptions } from '../options.ts';
import {
  costOf,
  cutPieces,
  cutSplits,
  defaultJuices,
  defaultMaples,
  totalCost,
  wholeFile,
} from '../splits.ts';
import type { PlacedPiece, Places } from './places.ts';

/** With several tasks to a slot, a node that dies or lags holds up little. Each adds a sort of its own keys. */
const MAPLE_WAVES = 3;
const JUICE_WAVES = 2;
/** Smaller tasks are not worth an extra wave, or a cut of their own for locality's sake. */
const MIN_EXTRA_TASK_BYTES = 4 * MIB;

/** Cuts for locality make at most about this many tasks for a slot. */
const MAX_LOCAL_SPLITS_PER_SLOT = 32;
/** Blocks with different holders share a split only if the scheduler is left this many nodes to choose from. */
const MIN_COMMON_HOLDERS = 2;
const MAX_OVERSIZE = 1.25;

/** Every juice task has a slice of every run, and the list of them all goes into the log. */
const MAX_SLICES = 200_000;

function inWaves(bytes: number, slots: number, maxWaves: number): number {
  return slots === 1 ? 1 : slots * Math.min(maxWaves, Math.floor(bytes / slots / MIN_EXTRA_TASK_BYTES));
}

export function clusterMaples(files: InputFile[], slots: number): number {
  return Math.max(defaultMaples(files, slots), inWaves(totalCost(files), slots, MAPLE_WAVES));
}

export function clusterJuices(bytes: number, runCount: number, slots: number): number {
  const wanted = Math.max(defaultJuices(bytes, slots), inWaves(bytes, slots, JUICE_WAVES));
  return Math.min(wanted, Math.ceil(MAX_SLICES / runCount));
}

/** Consecutive input that some nodes hold all of. */
interface Stretch {
  pieces: Piece[];
  holders: readonly string[];
  sizeBytes: number;
  cost: number;
}

function extend(stretch: Stretch, { file, start, end }: Piece): void {
  const last = stretch.pieces.at(-1);
  if (last?.file === file && last.end === start) last.end = end;
  else stretch.pieces.push({ file, start, end });
  stretch.sizeBytes += end - start;
  stretch.cost += costOf({ file, start, end });
}

function stretchesOf(parts: PlacedPiece[], splitCost: number, minBytes: number): Stretch[] {
  const stretches: Stretch[] = [];
  for (const part of parts) {
    let stretch = stretches.at(-1);
    const common = stretch?.holders.filter((node) => part.holders.includes(node)) ?? [];
    const goesOn =
      stretch !== undefined &&
      (stretch.sizeBytes < minBytes ||
        (common.length > 0 && common.length === stretch.holders.length) ||
        (common.length >= MIN_COMMON_HOLDERS && stretch.cost + costOf(part) <= MAX_OVERSIZE * splitCost));
    if (stretch && goesOn) stretch.holders = common;
    else stretches.push((stretch = { pieces: [], holders: part.holders, sizeBytes: 0, cost: 0 }));
    extend(stretch, part);
  }
  return stretches;
}

/** A count that the user gave is kept to exactly, with the cuts that one machine would make. */
export function cutByHolders(
  files: InputFile[],
  { maples, split = true }: JobOptions,
  slots: number,
  places: Places,
): Piece[][] {
  const count = maples ?? clusterMaples(files, slots);
  if (maples !== undefined || count === 1) return cutSplits(files, count, split);
  const parts = files.flatMap((file): PlacedPiece[] =>
    split && file.isSplittable
      ? places.blocksOf(file)
      : [{ ...wholeFile(file), holders: places.holdersOf([wholeFile(file)]) }],
  );
  const splitCost = totalCost(files) / count;
  const sizeBytes = files.reduce((total, file) => total + file.sizeBytes, 0);
  const minBytes = Math.max(MIN_EXTRA_TASK_BYTES, sizeBytes / slots / MAX_LOCAL_SPLITS_PER_SLOT);
  return stretchesOf(parts, splitCost, minBytes).flatMap(({ pieces, cost }) =>
    cutPieces(pieces, Math.max(1, Math.round(cost / splitCost)), split),
  );
}
