// The row thread. Requests that arrive during one fsync share the next.

import { workerData, type MessagePort } from 'node:worker_threads';
import { ThreadLink, causeOf, type Log } from '../../base/index.ts';
import { RowTable } from './row-table.ts';
import type { RowOperation, RowThreadMethods } from './rows.ts';

const SQLITE_CORRUPT = 11;
const SQLITE_FULL = 13;
const SQLITE_NOTADB = 26;

type RowCall = RowOperation & PromiseWithResolvers<unknown>;

const waitingCalls: RowCall[] = [];
let path = '';
let table: RowTable | undefined;

const methods: RowThreadMethods = {
  perform: (operation): Promise<unknown> => {
    if (operation.name === 'open') [path] = operation.args;
    const call = { ...operation, ...Promise.withResolvers() };
    // The port delivers all the messages that it holds before an immediate runs, so they become one batch.
    if (waitingCalls.length === 0) setImmediate(() => answer(waitingCalls.splice(0)));
    waitingCalls.push(call);
    return call.promise;
  },
};

const caller = new ThreadLink<Log>(workerData as MessagePort, { serve: methods });

const sqliteCode = (error: unknown): number => ((error as { errcode?: number }).errcode ?? 0) & 0xff;

/** Rebuilds a damaged database, because one corrupt page must not stop the node from ever storing small blocks. */
function withTable<Result>(work: (table: RowTable) => Result): Result {
  try {
    table ??= new RowTable(path);
    return work(table);
  } catch (error) {
    if (![SQLITE_CORRUPT, SQLITE_NOTADB].includes(sqliteCode(error))) throw error;
    table?.close();
    table = undefined;
    caller.notify('error', [
      `${path} is damaged. It is rebuilt from its readable rows, and kept as ${path}.damaged.`,
    ]);
    table = RowTable.rebuild(path, `${path}.damaged`);
    return work(table);
  }
}

function perform(rows: RowTable, call: RowCall): unknown {
  switch (call.name) {
    case 'open':
    case 'close':
      return undefined;
    default:
      return Reflect.apply(rows[call.name], rows, call.args);
  }
}

function answer(calls: RowCall[]): void {
  try {
    const results = withTable((rows) => rows.transaction(() => calls.map((call) => perform(rows, call))));
    if (calls.some(({ name }) => name === 'delete' || name === 'release')) withTable((rows) => rows.shrink());
    if (calls.some(({ name }) => name === 'close')) table?.close();
    calls.forEach(({ resolve }, index) => resolve(results[index]));
  } catch (error) {
    // A write that finds the disk full must not fail the reads and deletions beside it.
    if (calls.length > 1) return calls.forEach((call) => answer([call]));
    const code = sqliteCode(error) === SQLITE_FULL ? 'ENOSPC' : undefined;
    for (const { reject } of calls) reject(Object.assign(new Error(causeOf(error)), { code }));
  }
}
