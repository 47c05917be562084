// The main thread's line to the depot.

import { MessageChannel, type MessagePort } from 'node:worker_threads';
import type { Depot } from './task-io.ts';

export type DepotCall = {
  [Name in keyof Depot]: { number: number; name: Name; args: Parameters<Depot[Name]> };
}[keyof Depot];

export interface DepotReply {
  number: number;
  result: unknown;
}

export class DepotLink {
  /** To be handed to `serveDepot`. */
  readonly farPort: MessagePort;
  readonly #port: MessagePort;
  readonly #waiting = new Map<number, (result: unknown) => void>();
  #callCount = 0;
  /** Resolves if the I/O thread ends, after which no call is answered. */
  readonly closed: Promise<unknown>;

  constructor() {
    ({ port1: this.#port, port2: this.farPort } = new MessageChannel());
    this.closed = new Promise((resolve) => this.#port.once('close', resolve));
    this.#port.on('message', ({ number, result }: DepotReply) => {
      this.#waiting.get(number)?.(result);
      this.#waiting.delete(number);
    });
    this.#port.unref();
  }

  call<Name extends keyof Depot>(
    name: Name,
    args: Parameters<Depot[Name]>,
    ports: MessagePort[] = [],
  ): Promise<Awaited<ReturnType<Depot[Name]>>> {
    const number = this.#callCount++;
    this.#port.postMessage({ number, name, args }, ports);
    return new Promise((resolve) => this.#waiting.set(number, resolve as (result: unknown) => void));
  }
}
