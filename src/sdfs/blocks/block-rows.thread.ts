// The row thread. Requests that arrive during one fsync share the next.

import { receiveMessageOnPort, workerData, type MessagePort } from 'node:worker_threads';
import { causeOf } from '../../base/index.ts';
import { RowTable } from './row-table.ts';
import type { RowCall, RowReply } from './rows.ts';

const SQLITE_CORRUPT = 11;
const SQLITE_FULL = 13;
const SQLITE_NOTADB = 26;

const port = workerData as MessagePort;
let path = '';
let table: RowTable | undefined;

const reply = (message: RowReply): void => port.postMessage(message);
const sqliteCode = (error: unknown): number => ((error as { errcode?: number }).errcode ?? 0) & 0xff;

/** One rotten page must not stop the node from storing small blocks for good. */
function withTable<Result>(work: (table: RowTable) => Result): Result {
  try {
    return work((table ??= new RowTable(path)));
  } catch (error) {
    if (![SQLITE_CORRUPT, SQLITE_NOTADB].includes(sqliteCode(error))) throw error;
    table?.close();
    table = undefined;
    reply({
      warning: `${path} is damaged. It is rebuilt from its readable rows, and kept as ${path}.damaged.`,
    });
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
    calls.forEach(({ number }, index) => reply({ number, result: results[index] }));
  } catch (error) {
    // A write that finds the disk full must not fail the reads and deletions beside it.
    if (calls.length > 1) return calls.forEach((call) => answer([call]));
    const code = sqliteCode(error) === SQLITE_FULL ? 'ENOSPC' : undefined;
    for (const { number } of calls) reply({ number, error: { message: causeOf(error), code } });
  }
}

port.on('message', (first: RowCall) => {
  if (first.name === 'open') [path] = first.args;
  const calls = [first];
  for (let next; (next = receiveMessageOnPort(port));) calls.push(next.message as RowCall);
  answer(calls);
});
