// The main thread's line to the task I/O.

import { MessageChannel, type MessagePort } from 'node:worker_threads';
import type { TaskIo } from './task-io.ts';

export type TaskIoCall = {
  [Name in keyof TaskIo]: { number: number; name: Name; args: Parameters<TaskIo[Name]> };
}[keyof TaskIo];

export interface TaskIoReply {
  number: number;
  result: unknown;
}

export class TaskIoLink {
  /** To be handed to `serveTaskIo`. */
  readonly farPort: MessagePort;
  readonly #port: MessagePort;
  readonly #waiting = new Map<number, (result: unknown) => void>();
  #callCount = 0;
  /** Resolves if the I/O thread ends, after which no call is answered. */
  readonly closed: Promise<unknown>;

  constructor() {
    ({ port1: this.#port, port2: this.farPort } = new MessageChannel());
    this.closed = new Promise((resolve) => this.#port.once('close', resolve));
    this.#port.on('message', ({ number, result }: TaskIoReply) => {
      this.#waiting.get(number)?.(result);
      this.#waiting.delete(number);
    });
    this.#port.unref();
  }

  call<Name extends keyof TaskIo>(
    name: Name,
    args: Parameters<TaskIo[Name]>,
    ports: MessagePort[] = [],
  ): Promise<Awaited<ReturnType<TaskIo[Name]>>> {
    const number = this.#callCount++;
    this.#port.postMessage({ number, name, args }, ports);
    return new Promise((resolve) => this.#waiting.set(number, resolve as (result: unknown) => void));
  }
}
