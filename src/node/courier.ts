// Carries the log's messages between nodes: in order, in batches, one call at a time to each.

import { MIB } from '../base/index.ts';
import type { Message } from '../raft/index.ts';
import type { RpcClient } from '../net/index.ts';
import { deliver } from './peer-methods.ts';

/** In UTF-16 units, each at most three bytes: with the largest message on top, a batch still fits a call. */
const BATCH_LENGTH = MIB;
const MAX_QUEUED_MESSAGES = 256;
const SILENCE_MS = 5000;

export class Courier {
  readonly #queues = new Map<string, Message[]>();
  readonly #rpc: RpcClient;
  readonly #self: { id: string; address: string };
  readonly #addressOf: (id: string) => string | undefined;

  constructor(
    rpc: RpcClient,
    self: { id: string; address: string },
    addressOf: (id: string) => string | undefined,
  ) {
    this.#rpc = rpc;
    this.#self = self;
    this.#addressOf = addressOf;
  }

  /** The message may be lost: the protocol sends again what matters. */
  send(to: string, message: Message): void {
    const queue = this.#queues.get(to);
    if (queue === undefined) void this.#drain(to, [message]);
    else if (queue.length < MAX_QUEUED_MESSAGES) queue.push(message);
  }

  async #drain(to: string, queue: Message[]): Promise<void> {
    this.#queues.set(to, queue);
    try {
      for (let address; queue.length > 0 && (address = this.#addressOf(to));) {
        const request = { from: this.#self.id, address: this.#self.address, messages: takeBatch(queue) };
        await this.#rpc.call({ id: to, address }, deliver, request, { timeoutMs: SILENCE_MS });
      }
    } catch {
      // Membership reports a node that cannot be reached. What is queued for it is stale by now.
    }
    this.#queues.delete(to);
  }
}

function takeBatch(queue: Message[]): Message[] {
  let count = 0;
  for (let length = 0; count < queue.length - 1 && length < BATCH_LENGTH; count++) {
    length += JSON.stringify(queue[count]).length;
    if (length >= BATCH_LENGTH) break;
  }
  return queue.splice(0, count + 1);
}
