// Gives a row for each group of rows, as SQL's GROUP BY does: `--env BY=country --env AGG=count,sum:amount`.
//
// A maple task adds up its rows in a table, and writes each group's totals when that is full or the task ends. The juice
// merges them. Every total is exact, so the result does not depend on how the rows were divided.
//
// A row of JSON Lines may leave any field out, but a field that no row has is a mistake. Only the juice can tell that,
// so each maple task also writes which fields it has not seen.

import type { Context, EmitBytes, EmitRows, Options, RowBatch } from '../../src/base/module.ts';
import { DEFAULTS, queryOfSignature, quote, readNotation, readQuery, type Query, type Variables } from './query.ts';
import { FIELDS_KEY, TOTAL_KEY } from './records.ts';
import { GroupTable } from './table.ts';
import { MeasureTotals, Merger, writeTotals } from './totals.ts';

/** A task also needs memory to sort the records that the table writes. */
const TABLE_SHARE = 1 / 2;

class MapleTask {
  readonly #query: Query;
  readonly #table: GroupTable;
  readonly #columns = new WeakMap<readonly string[], number[]>();
  /** It is undefined until there has been a row. */
  #unseen: string[] | undefined;

  constructor({ env, memory }: Context) {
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

class JuiceTask {
  #merger: Merger | undefined;
  /** It is thrown by `finish`, because a failure in `juice` is reported with its key, which users could not read. */
  #failure: Error | undefined;

  add(key: string, records: Iterable<string>, emit: EmitRows): void {
    if (this.#failure !== undefined) return;
    try {
      if (key === FIELDS_KEY) return this.#checkFields(records);
      for (const record of records) this.#mergerFor(record).add(record);
      emit((this.#merger as Merger).finish(key));
    } catch (error) {
      this.#failure = error as Error;
    }
  }

  finish(): void {
    if (this.#failure !== undefined) throw this.#failure;
  }

  #mergerFor(record: string): Merger {
    const signature = record.slice(0, record.indexOf('\t'));
    if (signature === this.#merger?.query.signature) return this.#merger;
    if (!signature.startsWith('["')) throw new Error('its juice takes only what its own maple writes');
    if (this.#merger !== undefined) throw new Error('its maples had different BY, AGG or TEXT. Give each its own PREFIX');
    this.#merger = new Merger(queryOfSignature(signature));
    return this.#merger;
  }

  #checkFields(records: Iterable<string>): void {
    let unseen: string[] | undefined;
    for (const record of records) {
      const { fields, signature } = this.#mergerFor(record).query;
      const own = new Set(JSON.parse(record.slice(signature.length)) as string[]);
      unseen = (unseen ?? fields).filter((name) => own.has(name));
    }
    if (unseen?.[0] === undefined) return;
    throw new Error(
      `no row has the field ${quote(unseen[0])}. Check its spelling and its case, and that no --select leaves it out. ` +
        'To take the field as empty, add --allow-missing',
    );
  }
}

/** A thread runs one task after another, and any may fail. So a task's state goes by its context, and is freed with it. */
const mapleTasks = new WeakMap<Context, MapleTask>();
const juiceTasks = new WeakMap<Context, JuiceTask>();

export function options(env: Variables): Options {
  const { fields } = readQuery(env);
  readNotation(env);
  return { env: DEFAULTS, ...(fields.length > 0 && { select: fields }) };
}

export function setup(context: Context): void {
  if (context.separator !== '\t') throw new Error("it takes no --separator. Name a CSV file's with --delimiter");
  if (context.phase === 'maple') mapleTasks.set(context, new MapleTask(context));
  else juiceTasks.set(context, new JuiceTask());
}

export function mapleRows(rows: RowBatch, emit: EmitBytes, context: Context): void {
  (mapleTasks.get(context) as MapleTask).add(rows, emit);
}

export function juice(key: string, records: Iterable<string>, emit: EmitRows, context: Context): void {
  const task = juiceTasks.get(context);
  if (task === undefined) throw new Error('it cannot be a combiner, because its juice writes finished rows');
  task.add(key, records, emit);
}

export function finish(emit: EmitBytes, context: Context): void {
  mapleTasks.get(context)?.finish(emit);
  juiceTasks.get(context)?.finish();
}
