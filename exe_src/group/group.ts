// Gives a row for each group of rows, as SQL's GROUP BY does: `--env BY=country --env AGG=count,sum:amount`.
//
// A maple task adds up its rows in a table, and writes each group's totals when that is full or the task ends. The juice
// merges them. Every total is exact, so the result does not depend on how the rows were divided.

import type { Context, EmitBytes, EmitRows, Options, RowBatch } from '../../src/base/module.ts';
import { FieldFinder, checkNotes } from './fields.ts';
import { DEFAULTS, allowsMissing, queryOfSignature, readNotation, readQuery } from './query.ts';
import type { Query, Variables } from './query.ts';
import { FIELDS_KEY, TOTAL_KEY } from './records.ts';
import { GroupTable } from './table.ts';
import { MeasureTotals, Merger, writeTotals } from './totals.ts';

/** The rest of a task's memory is for the records that the table writes. */
const TABLE_SHARE = 1 / 2;

interface TaskState {
  maple?: { query: Query; finder: FieldFinder; table: GroupTable };
  merger?: Merger;
  /** The juice's first failure. It is thrown by `finish`, so that the message has no key, which users could not read. */
  failure?: Error;
}

/**
 * A thread runs one task after another, and a task may fail at any point. So the state belongs to the task's context,
 * and is freed with it.
 */
const states = new WeakMap<Context, TaskState>();

export function options(env: Variables): Options {
  const { fields } = readQuery(env);
  readNotation(env);
  allowsMissing(env);
  return { env: DEFAULTS, ...(fields.length > 0 && { select: fields }) };
}

export function setup(context: Context): void {
  if (context.separator !== '\t')
    throw new Error("it takes no --separator. Name a CSV file's with --delimiter");
  if (context.phase !== 'maple') {
    states.set(context, {});
    return;
  }
  const { env } = context;
  const query = readQuery(env);
  const finder = new FieldFinder(query, allowsMissing(env));
  const table = new GroupTable(query, readNotation(env), TABLE_SHARE * context.memory);
  states.set(context, { maple: { query, finder, table } });
}

export function mapleRows(rows: RowBatch, emit: EmitBytes, context: Context): void {
  const { finder, table } = states.get(context)?.maple as NonNullable<TaskState['maple']>;
  const { columns, problem } = finder.find(rows);
  if (problem === undefined) table.add(rows, columns, emit);
  else for (let row = 0; row < rows.length; row++) rows.reject(row, problem);
}

function mergerFor(record: string, state: TaskState): Merger {
  const signature = record.slice(0, record.indexOf('\t'));
  if (!signature.startsWith('["')) throw new Error('its juice takes only what its own maple writes');
  state.merger ??= new Merger(queryOfSignature(signature));
  if (signature !== state.merger.query.signature)
    throw new Error(
      'its maples had different BY, AGG or TEXT. Run them with the same, or into different prefixes',
    );
  return state.merger;
}

function checkFields(records: Iterable<string>, state: TaskState, context: Context): void {
  const notes = Array.from(records, (record) =>
    record.slice(mergerFor(record, state).query.signature.length + 1),
  );
  for (const field of checkNotes((state.merger as Merger).query, notes))
    context.count(`fields that no row has: ${field}`);
}

export function juice(key: string, records: Iterable<string>, emit: EmitRows, context: Context): void {
  const state = states.get(context) as TaskState;
  if (state.failure !== undefined) return;
  let line: string;
  try {
    if (key === FIELDS_KEY) return checkFields(records, state, context);
    for (const record of records) mergerFor(record, state).add(record);
    line = (state.merger as Merger).finish(key);
  } catch (error) {
    state.failure = error as Error;
    return;
  }
  emit(line);
}

export function finish(emit: EmitRows & EmitBytes, context: Context): void {
  const { maple, failure } = states.get(context) as TaskState;
  states.delete(context);
  if (failure !== undefined) throw failure;
  if (maple === undefined) return;
  const { query, finder, table } = maple;
  table.flush(emit);
  if (finder.hasRows) emit(FIELDS_KEY, `${query.signature}\t${finder.note()}`);
  if (query.by.length > 0) return;
  // As in SQL, there is a total even if there are no rows.
  const nothing = query.measures.map((measure) => new MeasureTotals(measure));
  emit(TOTAL_KEY, `${query.signature}\t${writeTotals(0, nothing)}`);
}
