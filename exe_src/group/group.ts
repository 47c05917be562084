// Gives a row for each group of rows, as SQL's GROUP BY does: `--env BY=country --env AGG=count,sum:amount`.
//
// A maple task adds up its rows in a table, and writes each group's totals when that is full or the task ends. The juice
// merges them. Every total is exact, so the result does not depend on how the rows were divided.
//
// A row of JSON Lines may leave any field out, but a field that no row has is a mistake. Only the juice can tell that,
// so each maple task also writes which fields it has not seen.

import type { Context, EmitBytes, Options, RowBatch } from '../../src/base/module.ts';
import { Merger } from './merger.ts';
import { DEFAULTS, checkNames, readNotation, readQuery, type Query, type Variables } from './query.ts';
import { FIELDS_KEY, TOTAL_KEY } from './records.ts';
import { GroupTable } from './table.ts';
import { MeasureTotals, writeTotals } from './totals.ts';

/** Of a task's memory, the table takes most, the sorting of its records some, and its uncommon values the rest. */
const TABLE_SHARE = 3 / 4;
const SORT_SHARE = 1 / 8;

class MapleTask {
  readonly #query: Query;
  readonly #table: GroupTable;
  readonly #columns = new WeakMap<readonly string[], number[]>();
  /** It is undefined until there has been a row. */
  #unseen: string[] | undefined;

  constructor(context: Context) {
    const { env, memory } = context;
    context.limitSortMemory(SORT_SHARE * memory);
    this.#query = readQuery(env);
    this.#table = new GroupTable(this.#query, readNotation(env), TABLE_SHARE * memory);
  }

  add(rows: RowBatch, emit: EmitBytes): void {
    this.#table.add(rows, this.#columns.get(rows.fields) ?? this.#findColumns(rows.fields), emit);
  }

  finish(emit: EmitBytes): void {
    const { by, measures, signature } = this.#query;
    this.#table.flush(emit);
    if (this.#unseen !== undefined) emit(FIELDS_KEY, `${signature}\t${JSON.stringify(this.#unseen)}`);
    if (by.length > 0) return;
    // As in SQL, there is a total even if there are no rows.
    const nothing = measures.map((measure) => new MeasureTotals(measure));
    emit(TOTAL_KEY, `${signature}\t${writeTotals(0, nothing)}`);
  }

  #findColumns(fields: readonly string[]): number[] {
    const { by, measures } = this.#query;
    const columnOf = new Map(fields.map((name, column) => [name, column]));
    const columns = [...by, ...measures.map(({ field }) => field)].map((name) => columnOf.get(name) ?? -1);
    this.#columns.set(fields, columns);
    this.#unseen = (this.#unseen ?? this.#query.fields).filter((name) => !columnOf.has(name));
    return columns;
  }
}

/** A thread runs one task after another, and any may fail. So a task's state goes by its context, and is freed with it. */
const mapleTasks = new WeakMap<Context, MapleTask>();
const mergers = new WeakMap<Context, Merger>();

export function options(env: Variables): Options {
  checkNames(env);
  const { by, aggregates, fields } = readQuery(env);
  readNotation(env);
  // `juice group` is given no variables, and learns its fields only from its input.
  const outputFields =
    (env.BY ?? env.AGG) === undefined ? undefined : [...by, ...aggregates.map(({ name }) => name)];
  return { env: DEFAULTS, outputFields, ...(fields.length > 0 && { select: fields }) };
}

export function setup(context: Context): void {
  if (context.separator !== '\t')
    throw new Error("it takes no --separator. Name a CSV file's with --delimiter");
  if (context.phase === 'maple') mapleTasks.set(context, new MapleTask(context));
  else mergers.set(context, new Merger());
}

export function mapleRows(rows: RowBatch, emit: EmitBytes, context: Context): void {
  (mapleTasks.get(context) as MapleTask).add(rows, emit);
}

export function juiceBytes(lines: Uint8Array, emit: EmitBytes, context: Context): void {
  const merger = mergers.get(context);
  if (merger === undefined)
    throw new Error('it cannot be a combiner, because its juice writes finished rows');
  emit.lines(merger.add(lines));
}

export function finish(emit: EmitBytes, context: Context): void {
  mapleTasks.get(context)?.finish(emit);
  const merger = mergers.get(context);
  if (merger !== undefined) emit.lines(merger.finish());
}
