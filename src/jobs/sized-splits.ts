// Cuts input by size and file by file, as Hadoop does. The splits then depend on the input alone, and not on
// the machines, which matters when each is a file of the result.

import type { InputFile, Piece } from '../workers/index.ts';
import { MAX_MAPLES } from './options.ts';

export interface SplitRule {
  /** The input is divided by this, and the result kept between the next two. */
  count: number;
  minBytes: number;
  maxBytes: number;
  /** How many input files are empty. Each is a split with nothing to read. */
  emptyFiles: number;
}

export interface NumberedSplit {
  pieces: Piece[];
  /** From 0, the largest first. */
  number: number;
}

/** A file's last split may be this much larger, in place of a tiny one after it. */
const SLACK = 1.1;

function splitBytesOf(files: InputFile[], { count, minBytes, maxBytes }: SplitRule): number {
  const totalBytes = files.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  return Math.max(minBytes, Math.min(Math.floor(totalBytes / count), maxBytes));
}

/** The indexes of the files that are cut, if their format allows it. */
export function filesToCut(files: InputFile[], rule: SplitRule): number[] {
  const splitBytes = splitBytesOf(files, rule);
  return files.flatMap(({ sizeBytes }, index) => (sizeBytes / splitBytes > SLACK ? [index] : []));
}

function* cutFile(file: InputFile, splitBytes: number): Generator<{ piece: Piece; sizeBytes: number }> {
  const { sizeBytes, isSplittable } = file;
  // A line that starts exactly at a cut belongs to the split before it.
  const shifted = (cut: number): number => (cut === 0 ? 0 : cut + 1);
  let cut = 0;
  for (; isSplittable && (sizeBytes - cut) / splitBytes > SLACK; cut += splitBytes)
    yield { piece: { file, start: shifted(cut), end: shifted(cut + splitBytes) }, sizeBytes: splitBytes };
  yield { piece: { file, start: shifted(cut), end: sizeBytes }, sizeBytes: sizeBytes - cut };
}

/** In input order. Past the limit of tasks, neighbours share one. */
export function cutBySize(files: InputFile[], rule: SplitRule): NumberedSplit[] {
  const splitBytes = splitBytesOf(files, rule);
  const cuts = files.flatMap((file) => [...cutFile(file, splitBytes)]);
  const perTask = Math.ceil(cuts.length / MAX_MAPLES);
  const splits = [...Map.groupBy(cuts, (_cut, index) => Math.floor(index / perTask)).values()].map(
    (group) => ({
      pieces: group.map(({ piece }) => piece),
      sizeBytes: group.reduce((total, { sizeBytes }) => total + sizeBytes, 0),
      number: 0,
    }),
  );
  for (let left = Math.min(rule.emptyFiles, MAX_MAPLES - splits.length); left > 0; left--)
    splits.push({ pieces: [], sizeBytes: 0, number: 0 });
  for (const [number, split] of splits.toSorted((a, b) => b.sizeBytes - a.sizeBytes).entries())
    split.number = number;
  return splits;
}
