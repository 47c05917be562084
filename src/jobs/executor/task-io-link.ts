// The main thread's link to the `TaskIo` on the I/O thread.

import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { ThreadLink } from '../../base/index.ts';
import type { TaskIo } from './task-io.ts';

export class TaskIoLink {
  /** It is to be handed to `serveTaskIo`. */
  readonly farPort: MessagePort;
  /** Resolves if the I/O thread ends, after which no call is answered. */
  readonly closed: Promise<unknown>;
  readonly #link: ThreadLink<TaskIo>;

  constructor() {
    const { port1, port2 } = new MessageChannel();
    this.farPort = port2;
    this.#link = new ThreadLink(port1);
    this.closed = this.#link.closed;
    port1.unref();
  }

  /** A call can fail only because the I/O thread has ended. The node is then stopping, so the call just never settles. */
  readonly call: ThreadLink<TaskIo>['call'] = (name, args, transfer) =>
    this.#link.call(name, args, transfer).catch(() => new Promise<never>(() => {}));
}
