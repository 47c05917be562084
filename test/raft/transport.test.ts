import { expect, onTestFinished, test, vi } from 'vitest';
import { localCaller } from '../../src/net/channel.ts';
import { Router } from '../../src/net/rpc-server.ts';
import type { Message } from '../../src/raft/messages.ts';
import { RaftTransport } from '../../src/raft/transport.ts';
import { LINEAGE } from './probe.ts';

const MESSAGE: Message = { lineage: LINEAGE, term: 1, body: { type: 'vote-granted' } };

/** Node `a` sends. Node `b` receives, at whatever address is called. */
function startPair() {
  vi.useFakeTimers();
  const addresses = new Map([['b', 'first:1']]);
  const events: string[] = [];
  const router = new Router();
  const [a, b] = ['a', 'b'].map(
    (id) =>
      new RaftTransport({
        self: { id, address: `${id}:1` },
        addressOf: (other) => addresses.get(other),
        connect({ address }) {
          events.push(`connect ${address}`);
          return {
            notify: (method, request) => void localCaller(router).call(method, request),
            close: () => void events.push(`close ${address}`),
          };
        },
      }),
  );
  b.serve(router, (from) => events.push(`heard ${from.id} at ${from.address}`));
  onTestFinished(() => void vi.useRealTimers());
  return { a, addresses, events };
}

test('messages follow a node to its new address, and those for an unknown node are dropped', () => {
  const { a, addresses, events } = startPair();
  a.send('b', MESSAGE);
  a.send('unknown', MESSAGE);
  addresses.set('b', 'second:1');
  a.send('b', MESSAGE);
  expect(events).toEqual([
    'connect first:1',
    'heard a at a:1',
    'close first:1',
    'connect second:1',
    'heard a at a:1',
  ]);
});

test('a node ignores messages for the id that had its address before', () => {
  const { a, addresses, events } = startPair();
  addresses.set('former b', 'first:1');
  a.send('former b', MESSAGE);
  expect(events).toEqual(['connect first:1']);
});

test('a channel stays open while it is used, and is closed some time after', () => {
  const { a, events } = startPair();
  for (let second = 0; second < 60; second++) {
    a.send('b', MESSAGE);
    vi.advanceTimersByTime(1000);
  }
  expect(events).not.toContain('close first:1');
  vi.advanceTimersByTime(30_000);
  expect(events.at(-1)).toBe('close first:1');
});
