// The thread that owns the log's SQLite file, so that a slow fsync delays no heartbeat. It answers
// calls in order. Any failure ends the thread, and reaches the store as the thread's error.

import { parentPort, workerData } from 'node:worker_threads';
import type { StoreCall } from './store.ts';
import { OnDiskLog } from './database.ts';

const database = new OnDiskLog(workerData as string);

parentPort?.on('message', (call: StoreCall) => {
  if (call.type === 'load') parentPort?.postMessage(database.load());
  else if (call.type === 'write') parentPort?.postMessage(database.write(call.write));
  else if (call.type === 'read') parentPort?.postMessage(database.readPiece(call.snapshotId, call.number));
  else if (call.type === 'shrink') parentPort?.postMessage(database.shrink());
  else {
    database.close();
    parentPort?.close();
  }
});
