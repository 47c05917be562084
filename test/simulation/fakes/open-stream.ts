// Stands in for an RPC stream that stays open in both directions, as a channel's does.

import { Readable } from 'node:stream';
import type { Peer } from '../../../src/net/method.ts';
import type { StreamOptions } from '../../../src/net/rpc-client.ts';
import { count } from '../coverage.ts';
import type { Machine } from '../machine.ts';
import { random, world } from '../world.ts';

/** One direction of a TCP connection: what is lost holds up all that follows it. */
function orderedSender(from: Machine, to: Machine, isWanted: () => boolean) {
  const queue: { arrive: () => void; isThere: boolean }[] = [];
  return (arrive: () => void) => {
    const segment = { arrive, isThere: false };
    queue.push(segment);
    const receive = () => {
      segment.isThere = true;
      while (queue[0]?.isThere) queue.shift()!.arrive();
    };
    world.network.sendReliably(from, to, receive, isWanted);
  };
}

/** Returns the stream of answers, which any failure closes. */
export function openStream(peer: Peer, name: string, json: string, { body, signal }: StreamOptions) {
  const { network } = world;
  const caller = world.running;
  const server = network.at(peer.address);
  const calls = new Readable({ read() {} });
  const answers = new Readable({ read() {} });
  const isWanted = () => !answers.destroyed && caller.isAlive;
  const toServer = orderedSender(caller.machine, server, isWanted);
  const toCaller = orderedSender(server, caller.machine, isWanted);
  const breakOff = () => caller.enter(() => answers.destroy());
  // A machine that has lost power resets its connections only when it is back.
  const reset = () =>
    server.whenPowered(() => network.sendReliably(server, caller.machine, breakOff, isWanted));
  let listener: Machine['listener'];

  toServer(() => {
    if (!server.listener || (peer.id ?? server.listener.nodeId) !== server.listener.nodeId) return reset();
    listener = server.listener;
    const { process, router } = listener;
    process.exitListeners.add(reset);
    process.enter(async () => {
      const reply = (await router.dispatchStream(name, json, calls, { signal: signal! })) as Readable;
      reply.on('data', (bytes) => toCaller(() => caller.enter(() => answers.push(bytes))));
    });
  });

  (body as Readable).on('data', (bytes) => {
    const isReset = random.chance(network.resets);
    if (isReset) {
      count('connection reset');
      caller.after(4 * network.latencyMs * random.fraction(), () => answers.destroy());
      if (random.chance(0.3)) return;
    }
    const arrive = () => {
      if (listener && listener !== server.listener) reset();
      else listener?.process.enter(() => calls.push(bytes));
    };
    toServer(() => {
      arrive();
      // TCP repeats nothing, but Raft must survive it, and each write is a whole number of its messages.
      network.maybeDuplicate(arrive);
    });
  });

  signal!.addEventListener('abort', () => {
    answers.destroy();
    listener?.process.exitListeners.delete(reset);
  });
  return answers;
}
