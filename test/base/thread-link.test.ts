// Calls between threads, over real ports and workers.

import { once } from 'node:events';
import { MessageChannel, Worker, type MessagePort } from 'node:worker_threads';
import { expect, onTestFinished, test } from 'vitest';
import { OperationError, UnavailableError, UsageError } from '../../src/base/errors.ts';
import { ThreadLink } from '../../src/base/thread-link.ts';

function linkTo<Remote extends object>(serve: Remote) {
  const { port1, port2 } = new MessageChannel();
  onTestFinished(() => port1.close());
  new ThreadLink(port2, { serve });
  return { link: new ThreadLink<Remote>(port1, { closedMessage: 'it is closed' }), farPort: port2 };
}

test('each call gets its own result, whatever the order in which they end', async () => {
  const slow = Promise.withResolvers<string>();
  const { link } = linkTo({ slow: () => slow.promise, add: (a: number, b: number) => a + b });
  const first = link.call('slow', []);
  expect(await link.call('add', [2, 3])).toBe(5);
  slow.resolve('late');
  expect(await first).toBe('late');
});

test('calls and notifications start in the order in which they were made', async () => {
  const seen: number[] = [];
  const { link } = linkTo({ note: (number: number) => seen.push(number) });
  link.notify('note', [1]);
  void link.call('note', [2]);
  link.notify('note', [3]);
  await link.call('note', [4]);
  expect(seen).toEqual([1, 2, 3, 4]);
});

test.each([UnavailableError, UsageError, OperationError, Error])(
  'an error keeps its class, message and code: %o',
  async (ErrorClass) => {
    const thrown = Object.assign(new ErrorClass('No room.'), { code: 'ENOSPC' });
    const { link } = linkTo({
      now: () => {
        throw thrown;
      },
      later: () => Promise.reject(thrown),
    });
    for (const name of ['now', 'later'] as const) {
      const error = await link.call(name, []).catch((caught) => caught);
      expect([error.constructor, error.message, error.code]).toEqual([ErrorClass, 'No room.', 'ENOSPC']);
    }
  },
);

test('a port can be handed over in a call', async () => {
  const { link } = linkTo({ greet: (port: MessagePort) => port.postMessage('hello') });
  const { port1, port2 } = new MessageChannel();
  await link.call('greet', [port2], [port2]);
  expect(await once(port1, 'message')).toEqual(['hello']);
  port1.close();
});

test('a closed port rejects the calls that wait, and all later ones', async () => {
  const { link, farPort } = linkTo({ hang: () => new Promise(() => {}) });
  const waiting = link.call('hang', []);
  farPort.close();
  await expect(waiting).rejects.toThrow('it is closed');
  await link.closed;
  await expect(link.call('hang', [])).rejects.toThrow('it is closed');
});

test('a fatal failure ends the thread before its next call, and is the error of both', async () => {
  const source = `
    import { parentPort, workerData } from 'node:worker_threads';
    import { ThreadLink } from '${new URL('../../src/base/thread-link.ts', import.meta.url)}';
    const serve = {
      fail() { throw Object.assign(new Error('the disk is broken'), { code: 'EIO' }); },
      write() { workerData[0] = 1; },
    };
    new ThreadLink(parentPort, { serve, isFailureFatal: true });`;
  const written = new Int32Array(new SharedArrayBuffer(4));
  const thread = new Worker(new URL(`data:text/javascript,${encodeURIComponent(source)}`), {
    workerData: written,
  });
  const link = new ThreadLink<{ fail(): void; write(): void }>(thread);
  const outcomes = await Promise.allSettled([link.call('fail', []), link.call('write', [])]);
  const rejected = { status: 'rejected', reason: { message: 'the disk is broken', code: 'EIO' } };
  expect(outcomes).toMatchObject([rejected, rejected]);
  expect(written[0]).toBe(0);
});
