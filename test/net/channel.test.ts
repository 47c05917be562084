import { getEventListeners } from 'node:events';
import { PassThrough, type Readable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import * as z from 'zod';
import { Channel, serveChannel } from '../../src/net/channel.ts';
import { defineMethod } from '../../src/net/method.ts';
import { Router } from '../../src/net/rpc-server.ts';

const tell = defineMethod<null>()('tell', z.object({ text: z.string() }));

/** A channel on a fake clock. `wire` stands for the network between its two ends. */
function startChannel(wire: (calls: Readable) => Readable = (calls) => calls) {
  vi.useFakeTimers();
  const router = new Router();
  const seen = { texts: [] as string[], connectionCount: 0, signals: [] as AbortSignal[] };
  router.handle(tell, ({ text }, { signal }) => {
    signal.addEventListener('abort', () => undefined);
    seen.signals.push(signal);
    seen.texts.push(text);
    return null;
  });
  const channel = new Channel({
    address: 'server:1',
    async open({ body }) {
      seen.connectionCount++;
      return serveChannel(router, wire(body as Readable));
    },
  });
  onTestFinished(() => {
    channel.close();
    vi.useRealTimers();
  });
  return { channel, seen };
}

test('notifications arrive in order on one connection, however long the pauses between them', async () => {
  const { channel, seen } = startChannel();
  const pausesMs = [0, 10, 200, 1000, 10, 60_000, 200];
  for (const [index, pauseMs] of pausesMs.entries()) {
    channel.notify(tell, { text: `line\n${index}` });
    await vi.advanceTimersByTimeAsync(pauseMs);
  }
  expect(seen.texts).toEqual(pausesMs.map((_, index) => `line\n${index}`));
  expect(seen.connectionCount).toBe(1);
  expect(getEventListeners(seen.signals[0], 'abort')).toHaveLength(1);
});

test('a connection that swallows notifications is replaced', async () => {
  let isCut = true;
  const { channel, seen } = startChannel((calls) => (isCut ? new PassThrough() : calls));
  channel.notify(tell, { text: 'lost' });
  await vi.advanceTimersByTimeAsync(4000);
  isCut = false;
  channel.notify(tell, { text: 'heard' });
  await vi.advanceTimersByTimeAsync(10);
  expect(seen.texts).toEqual(['heard']);
});

test('a call that takes longer to arrive than the silence allowed is still answered', async () => {
  const { channel } = startChannel((calls) => {
    const slow = new PassThrough();
    setInterval(() => slow.write(calls.read(1) ?? ''), 100);
    return slow;
  });
  const answer = channel.call(tell, { text: 'x'.repeat(100) });
  await vi.advanceTimersByTimeAsync(20_000);
  expect(await answer).toBeNull();
});
