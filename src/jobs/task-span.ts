// A task's id names its place in a plan, and kept work changes the plan: it moves the cuts between maples, and with them
// the ranges of keys. A span says what a task read, so that `--task` can run the same one with no kept work at hand:
//
//   files:2.0-4.1024   a first maple, from byte 0 of input 2 to byte 1024 of input 4, counted from 0
//   bytes:0-4096       a later maple, in the joined output of the stage before
//   keys:6b-6d         a juice, from one key to before another, in hex. An empty one sets no limit
//   hash:8             a juice of a stage that has this many partitions

import { UsageError, quote } from '../base/index.ts';
import type { KeyRange, Piece } from '../workers/task.ts';
import { MAX_JUICES } from './options.ts';
import type { Job, Phase } from './plan.ts';
import { comparePositions, type Position } from './splits.ts';

export type Span =
  | { kind: 'files'; from: Position; to: Position }
  | { kind: 'bytes'; from: number; to: number }
  | { kind: 'keys'; range: KeyRange }
  | { kind: 'hash'; count: number };

/** The task is in the last of the job's `phases` so far. It has no span if its id is enough. */
export function spanOf(
  { stages, division, inputs }: Job,
  phases: Phase[],
  taskId: string,
): string | undefined {
  const { kind, stage, tasks } = phases.at(-1) as Phase;
  const index = tasks.findIndex(({ id }) => id === taskId);
  const task = tasks[index]?.task;
  const spec = stages[stage];
  if (task === undefined || spec === undefined || spec.splitRule !== undefined) return undefined;
  if (kind === 'maple' && stage === 0) {
    const [from, to = [inputs.length, 0]] = division?.cuts.slice(index, index + 2) ?? [];
    return from && `files:${from.join('.')}-${to.join('.')}`;
  }
  if (kind === 'maple') {
    const offsetOf = (end: number): number =>
      tasks.slice(0, end).reduce((total, { sizeBytes }) => total + sizeBytes, 0);
    return `bytes:${offsetOf(index)}-${offsetOf(index + 1)}`;
  }
  if (kind !== 'juice' || task.kind !== 'juice') return undefined;
  if (spec.options.partitioner !== 'hash') {
    const { from = '', to = '' } = task.partition.range;
    return `keys:${[from, to].map((key) => Buffer.from(key, 'latin1').toString('hex')).join('-')}`;
  }
  const source = phases.at(-2)?.tasks[0]?.task;
  const output = source && 'output' in source ? source.output : undefined;
  const count = (output?.kind === 'runs' && output.hashPartitions) || 1;
  return spec.options.juices === undefined ? `hash:${count}` : undefined;
}

export function parseSpan(text: string): Span {
  const [a = 0, b = 0, c = 0, d = 0] = text.match(/\d+/g)?.map(Number) ?? [];
  if (/^files:\d+\.\d+-\d+\.\d+$/.test(text) && comparePositions([a, b], [c, d]) < 0)
    return { kind: 'files', from: [a, b], to: [c, d] };
  if (/^bytes:\d+-\d+$/.test(text) && a < b) return { kind: 'bytes', from: a, to: b };
  if (/^hash:\d+$/.test(text) && a >= 1 && a <= MAX_JUICES) return { kind: 'hash', count: a };
  const keys = /^keys:((?:[\da-f]{2})*)-((?:[\da-f]{2})*)$/.exec(text);
  if (keys === null)
    throw new UsageError(`--span takes the text that a failure report has printed, not ${quote(text)}.`);
  const [from, to] = keys.slice(1).map((hex) => Buffer.from(hex, 'hex').toString('latin1') || undefined);
  return { kind: 'keys', range: { from, to } };
}

/** The cuts that make the span a task of its own, and that task's index. */
export function cutsAround(
  from: Position,
  to: Position,
  { inputs }: Job,
): { cuts: Position[]; index: number } {
  const end: Position = [inputs.length, 0];
  const isCut = ([input, offset]: Position): boolean =>
    offset === 0 || (inputs[input]?.isSplittable === true && offset < inputs[input].sizeBytes);
  if (comparePositions(to, end) > 0 || !isCut(from) || !isCut(to))
    throw new UsageError(
      '--span does not fit the input, which has changed. Run the job again for a new one.',
    );
  const before: Position[] = comparePositions(from, [0, 0]) > 0 ? [[0, 0]] : [];
  const after = comparePositions(to, end) < 0 ? [to] : [];
  return { cuts: [...before, from, ...after], index: before.length };
}

/** Takes these bytes of the pieces, as if they were joined. */
export function piecesWithin(pieces: Piece[], from: number, to: number): Piece[] {
  const within: Piece[] = [];
  let offset = 0;
  for (const piece of pieces) {
    const start = piece.start + Math.max(0, from - offset);
    const end = Math.min(piece.end, piece.start + to - offset);
    if (start < end) within.push({ ...piece, start, end });
    offset += piece.end - piece.start;
  }
  return within;
}
