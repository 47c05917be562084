// The thread that owns the log's SQLite file, so that a slow fsync delays no heartbeat. It answers
// calls in order. Any failure ends the thread, and reaches the store as the thread's error.

import { parentPort, workerData, type MessagePort } from 'node:worker_threads';
import { ThreadLink } from '../base/index.ts';
import { OnDiskLog } from './database.ts';
import type { LogThreadMethods } from './store.ts';

const port = parentPort as MessagePort;
const database = new OnDiskLog(workerData as string);

const methods: LogThreadMethods = {
  load: () => database.load(),
  write: (write) => database.write(write),
  readPiece: (snapshotId, number) => database.readPiece(snapshotId, number),
  shrink: () => database.shrink(),
  close: (): void => {
    database.close();
    port.close();
  },
};

new ThreadLink(port, { serve: methods, isFailureFatal: true });
