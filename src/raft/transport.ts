// Carries Raft's messages between processes. Each recipient has a channel of its own, which carries nothing else, so
// that no large answer delays a heartbeat. Nothing is sent twice here, because Raft itself repeats what matters.

import * as z from 'zod';
import type { Channel } from '../net/channel.ts';
import { defineMethod } from '../net/method.ts';
import type { Router } from '../net/rpc-server.ts';
import { MAX_NAME_LENGTH, messageSchema, type Message } from './messages.ts';

/** A channel is closed when it has not been used between two sweeps, so that none is kept to a node that has left. */
const SWEEP_EVERY_MS = 15_000;
const MAX_ADDRESS_LENGTH = 300;

const id = z.string().max(MAX_NAME_LENGTH);

export const deliver = defineMethod<null>()(
  'raft.deliver',
  z.object({ from: id, address: z.string().max(MAX_ADDRESS_LENGTH), to: id, message: messageSchema }),
);

export interface RaftEndpoint {
  id: string;
  address: string;
}

export interface RaftTransportOptions {
  self: RaftEndpoint;
  /** It is asked for every message, since a node may move. A message to an unknown address is dropped. */
  addressOf(id: string): string | undefined;
  connect(peer: RaftEndpoint): Pick<Channel, 'notify' | 'close'>;
}

interface Route {
  address: string;
  channel: Pick<Channel, 'notify' | 'close'>;
  isUsed: boolean;
}

export class RaftTransport {
  readonly #options: RaftTransportOptions;
  readonly #routes = new Map<string, Route>();
  readonly #sweeper = setInterval(() => this.#closeUnused(), SWEEP_EVERY_MS).unref();

  constructor(options: RaftTransportOptions) {
    this.#options = options;
  }

  send(to: string, message: Message): void {
    const { self, addressOf, connect } = this.#options;
    const address = addressOf(to);
    if (address === undefined) return;
    let route = this.#routes.get(to);
    if (route?.address !== address) {
      route?.channel.close();
      route = { address, channel: connect({ id: to, address }), isUsed: true };
      this.#routes.set(to, route);
    }
    route.isUsed = true;
    route.channel.notify(deliver, { from: self.id, address: self.address, to, message });
  }

  serve(router: Router, receive: (from: RaftEndpoint, message: Message) => void): void {
    router.handle(deliver, ({ from, address, to, message }) => {
      // A replica that has lost its log comes back at the same address under a new id, and must not act as the old one.
      if (to === this.#options.self.id) receive({ id: from, address }, message);
      return null;
    });
  }

  /** Stop the `RaftNode` first, because a later message would connect again. */
  close(): void {
    clearInterval(this.#sweeper);
    for (const { channel } of this.#routes.values()) channel.close();
    this.#routes.clear();
  }

  #closeUnused(): void {
    for (const [to, route] of this.#routes) {
      if (!route.isUsed) {
        route.channel.close();
        this.#routes.delete(to);
      }
      route.isUsed = false;
    }
  }
}
