// What the main thread and the I/O thread tell each other.

import type { MessagePort } from 'node:worker_threads';
import type { ErrorKind, Log } from '../base/index.ts';
import type { Reply } from '../net/index.ts';

export interface IoSettings {
  host: string;
  port: number;
  tlsKey: Uint8Array;
  nodeId: string;
  dataFolder: string;
  blocksFolder: string;
  tmp: string;
  /** Where the node reaches itself. */
  localAddress: string;
  rowPort: MessagePort;
  taskIoPort: MessagePort;
}

export type ToIoThread =
  { type: 'reply'; callId: number; reply: Reply } | { type: 'renamed'; nodeId: string } | { type: 'close' };

export type FromIoThread =
  | { type: 'listening' }
  | { type: 'failed'; cause: string; kind: ErrorKind }
  | { type: 'call'; callId: number; name: string; json: string }
  | { type: 'abandoned'; callId: number }
  | { type: 'log'; level: keyof Log; message: string }
  | { type: 'closed' };
