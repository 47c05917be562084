// Lays a job out for the nodes that there are when it starts. The layout goes into the log, so that any master
// comes to the same plan, whatever has happened to the nodes and the blocks since.

import type { InputFile, Piece } from '../../workers/index.ts';
import type { InputFormat } from '../executor/methods.ts';
import { replicatedLocator } from '../locators.ts';
import type { JobSpec } from '../cluster/spec.ts';
import { layerOptions, type JobOptions } from '../options.ts';
import { filesToCut } from '../sized-splits.ts';
import { totalCost } from '../splits.ts';
import type { StageSpec } from '../stages.ts';
import type { Capacity } from './crew.ts';
import type { Places } from './places.ts';
import type { ActiveJob } from './queue/active-job.ts';
import type { Layout } from './queue/records.ts';
import { clusterMaples, cutByHolders } from './sizing.ts';

/** Raise it when the same layout and results would give other tasks. A job that was running then starts again. */
export const PLAN_VERSION = 2;

/** A file whose first bytes have not been read is never cut, and its task finds out what it is. */
const UNKNOWN_FORMAT: InputFormat = { textStart: 0, isSplittable: false };

/** Among more files than this, only those that are a fair share of a split are looked at. */
const FEW_FILES = 64;
const FAIR_SHARE = 1 / 8;

export function stagesOf(spec: JobSpec): StageSpec[] {
  if (spec.command === 'run') return spec.stages;
  return spec.command === 'maple' ? [spec.stage] : [spec.stage, ...spec.laterStages];
}

/** Those that concern the whole job, such as `memory` and `threads`. */
export function jobOptionsOf(spec: JobSpec): JobOptions {
  return layerOptions(...stagesOf(spec).map(({ options }) => options));
}

export function firstOptionsOf(spec: JobSpec): JobOptions {
  return stagesOf(spec)[0]?.options ?? {};
}

export function inputFilesOf({ sources }: ActiveJob, formats: Layout['formats']): InputFile[] {
  const known = new Map(formats);
  return sources.inputs.map(({ name, fileId, sizeBytes }, index) => ({
    name,
    path: replicatedLocator(fileId),
    sizeBytes,
    ...(known.get(index) ?? UNKNOWN_FORMAT),
  }));
}

/** The indexes of the inputs whose format could change the splits. */
export function inputsToProbe(job: ActiveJob, slots: number): number[] {
  const files = inputFilesOf(job, []);
  const rule = stagesOf(job.spec)[0]?.splitRule;
  if (rule) return filesToCut(files, rule);
  const { maples } = firstOptionsOf(job.spec);
  const asIfCompressed = files.map((file): InputFile => ({ ...file, compression: 'gzip' }));
  if ((maples ?? clusterMaples(asIfCompressed, slots)) === 1) return [];
  const splitCost = totalCost(files) / (maples ?? clusterMaples(files, slots));
  const minBytes = files.length <= FEW_FILES ? 0 : FAIR_SHARE * splitCost;
  return files.flatMap(({ sizeBytes }, index) => (sizeBytes >= minBytes ? [index] : []));
}

export function layOut(
  job: ActiveJob,
  nodes: Capacity[],
  formats: Layout['formats'],
  places: Places,
): Layout {
  const slots = nodes.reduce((total, { threads }) => total + threads, 0);
  const { memory = Infinity } = jobOptionsOf(job.spec);
  // A run that is made again on another node comes out the same only with the same budget.
  const taskMemoryBytes = Math.min(
    ...nodes.map(({ threads, memoryBytes }) => Math.floor(Math.min(memory, memoryBytes) / threads)),
  );
  const files = inputFilesOf(job, formats);
  const indexes = new Map(files.map((file, index) => [file, index]));
  const needsCuts = files.length > 0 && stagesOf(job.spec)[0]?.splitRule === undefined;
  const splits = !needsCuts ? [] : cutByHolders(files, firstOptionsOf(job.spec), slots, places);
  const cuts = splits.map((pieces): [number, number] => {
    const { file, start } = pieces[0] as Piece;
    return [indexes.get(file) as number, start];
  });
  return { planVersion: PLAN_VERSION, nodeCount: nodes.length, slots, taskMemoryBytes, formats, cuts };
}

export function splitsAt(cuts: Layout['cuts'], files: InputFile[]): Piece[][] {
  return cuts.map(([first, start], index) => {
    const [last, end] = cuts[index + 1] ?? [files.length, 0];
    return files.slice(first, end === 0 ? last : last + 1).map((file, offset) => ({
      file,
      start: offset === 0 ? start : 0,
      end: first + offset === last ? end : file.sizeBytes,
    }));
  });
}
