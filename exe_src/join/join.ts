// Joins the rows of two inputs, as SQL's JOIN does: `--env ON=customer_id=id --env HOW=left`.
//
// The maple writes each row under its key, without the names of its fields. A key's values come in the order of the
// inputs, so the juice holds the left rows and streams the right ones past them.

import type { Context, EmitBytes, Options, RowBatch } from '../../src/base/module.ts';
import { RowJoiner } from './juice.ts';
import { RowEncoder } from './maple.ts';
import { readHow, readKeyPairs, type Variables } from './query.ts';

/** Rows do not combine, so sorting more of them at once saves little, and misses the processor's cache more often. */
const SORT_SHARE = 1 / 4;
const MIN_SORT_BYTES = 32 * 1024 * 1024;

/** A thread runs one task after another, and any may fail, so a task's state goes by its context. */
const encoders = new WeakMap<Context, RowEncoder>();
const joiners = new WeakMap<Context, RowJoiner>();

export function options(env: Variables): Options {
  const pairs = readKeyPairs(env);
  if (env.HOW !== undefined) readHow(env.HOW);
  return {
    inputs: [
      { tag: 'left', requires: pairs.map(({ left }) => left) },
      { tag: 'right', requires: pairs.map(({ right }) => right) },
    ],
    // This keeps the tasks from inheriting a HOW that the shell happens to have.
    env: { HOW: '' },
  };
}

export function setup(context: Context): void {
  if (context.separator !== '\t')
    throw new Error("it takes no --separator. Name a CSV file's with --delimiter");
  if (context.inputs.length !== 2) throw new Error('its juice takes only what its own maple writes');
  const { env } = context;
  const pairs = readKeyPairs(env);
  const how = env.HOW ? readHow(env.HOW) : undefined;
  context.limitSortMemory(Math.max(MIN_SORT_BYTES, SORT_SHARE * context.memory));
  if (context.phase === 'maple') encoders.set(context, new RowEncoder(pairs, how ?? 'inner'));
  else if (context.phase === 'juice') joiners.set(context, new RowJoiner(pairs, how, context));
}

export function mapleRows(rows: RowBatch, emit: EmitBytes, context: Context): void {
  encoders.get(context)?.encode(rows, emit, context);
}

export function juiceBytes(lines: Uint8Array, emit: EmitBytes, context: Context): void {
  const joiner = joiners.get(context);
  if (joiner === undefined)
    throw new Error('it cannot be a combiner, because it needs all of the rows of a key');
  joiner.add(lines, emit);
}

export function finish(_emit: EmitBytes, context: Context): void {
  joiners.get(context)?.finish();
}
