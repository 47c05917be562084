// Cuts input into even splits, one for each maple task, and chooses how many tasks a phase has.

import { KIB, MIB } from '../base/index.ts';
import type { InputFile, Piece } from '../workers/index.ts';
import { MAX_MAPLES, type JobOptions } from './options.ts';

/** Less than this is not worth another thread. */
const MIN_TASK_BYTES = MIB;

/** Large, because a combiner gains more the more it sees, and each task sorts its own keys. */
const MAX_MAPLE_BYTES = 256 * MIB;
const MAX_JUICE_BYTES = 64 * MIB;

/** Every juice task reads a slice of every run, so their number must not grow with the input. */
const MAX_JUICES_PER_SLOT = 16;

/** Opening a file, and starting a program for it, cost about as much as reading this many bytes. */
const FILE_COST_BYTES = 16 * KIB;
const TYPICAL_COMPRESSION_RATIO = 4;

export function costOf({ file, start, end }: Piece): number {
  const ratio = file.compression === undefined ? 1 : TYPICAL_COMPRESSION_RATIO;
  return (start === 0 ? FILE_COST_BYTES : 0) + (end - start) * ratio;
}

export function wholeFile(file: InputFile): Piece {
  return { file, start: 0, end: file.sizeBytes };
}

export function totalCost(files: InputFile[]): number {
  return files.reduce((total, file) => total + costOf(wholeFile(file)), 0);
}

/** Whole waves of tasks, so that no slot idles through the last one. */
function taskCount(bytes: number, slots: number, maxTaskBytes: number): number {
  const waves = Math.ceil(Math.floor(bytes / MIN_TASK_BYTES) / (slots * (maxTaskBytes / MIN_TASK_BYTES)));
  return Math.max(1, Math.min(waves * slots, Math.floor(bytes / MIN_TASK_BYTES)));
}

export function defaultMaples(files: InputFile[], slots: number): number {
  return Math.min(taskCount(totalCost(files), slots, MAX_MAPLE_BYTES), MAX_MAPLES);
}

export function defaultJuices(bytes: number, slots: number): number {
  return Math.min(taskCount(bytes, slots, MAX_JUICE_BYTES), slots * MAX_JUICES_PER_SLOT);
}

/** At most `count` splits, none empty, which hold every byte once and in order. */
export function cutPieces(pieces: Piece[], count: number, maySplitFiles: boolean): Piece[][] {
  const splitCost = pieces.reduce((total, piece) => total + costOf(piece), 0) / count;
  const splits = Array.from({ length: count }, (): Piece[] => []);
  const splitAt = (cost: number): number => Math.min(Math.floor(cost / splitCost), count - 1);
  let costBefore = 0;
  for (const piece of pieces) {
    const { file } = piece;
    const cost = costOf(piece);
    if (maySplitFiles && file.isSplittable) {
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
  }
  return splits.filter((split) => split.length > 0);
}

export function cutSplits(files: InputFile[], count: number, maySplitFiles: boolean): Piece[][] {
  return cutPieces(files.map(wholeFile), count, maySplitFiles);
}

/** How a job's work is divided into tasks. */
export interface Sizing {
  splits(inputs: InputFile[], options: JobOptions, stage: number): Piece[][];
  /** How many juice tasks there are, unless the user has said. */
  juices(bytes: number, runCount: number): number;
}

export function localSizing(slots: number): Sizing {
  return {
    splits: (inputs, { maples, split = true }) =>
      cutSplits(inputs, maples ?? defaultMaples(inputs, slots), split),
    juices: (bytes) => defaultJuices(bytes, slots),
  };
}
