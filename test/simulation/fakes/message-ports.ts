// Stands in for `node:worker_threads`. A node's threads all run in its one simulated process, and a message between
// them is an event of that process. Messages are not copied.

import { EventEmitter } from 'node:events';
import { world } from '../world.ts';

const DELIVERY_MS = 0.02;

class MessagePort extends EventEmitter {
  other!: MessagePort;
  readonly #process = world.running;
  /** A real port, too, holds its messages until it has a listener. */
  readonly #inbox: unknown[] = [];
  #isClosed = false;

  override on(event: string, listener: (...args: unknown[]) => void) {
    if (event === 'message' && this.#inbox.length > 0) this.#process.after(DELIVERY_MS, this.#deliver);
    return super.on(event, listener);
  }

  postMessage(message: unknown) {
    if (this.#isClosed) return;
    this.other.#inbox.push(message);
    this.#process.after(DELIVERY_MS, this.other.#deliver);
  }

  close() {
    if (this.#isClosed) return;
    for (const port of [this, this.other]) {
      port.#isClosed = true;
      this.#process.after(DELIVERY_MS, () => port.emit('close'));
    }
  }

  ref() {}

  unref() {}

  readonly #deliver = () => {
    while (this.#inbox.length > 0 && this.listenerCount('message') > 0)
      this.emit('message', this.#inbox.shift());
  };
}

export class MessageChannel {
  readonly port1 = new MessagePort();
  readonly port2 = new MessagePort();

  constructor() {
    this.port1.other = this.port2;
    this.port2.other = this.port1;
  }
}
