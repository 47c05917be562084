// A connection that is used for long keeps up with the members, so it outlives all that it began with.

import { expect, onTestFinished, test, vi } from 'vitest';
import * as z from 'zod';
import { connect, members } from '../../src/client/index.ts';
import { Router, defineMethod, deriveKeys, listen } from '../../src/net/index.ts';

const keys = deriveKeys('secret');
const whoAnswers = defineMethod<string>()('who-answers', z.object({}));

async function startMember(nodeId: string, list: object[]) {
  const router = new Router();
  router.handle(whoAnswers, () => nodeId);
  router.handle(members, () => list);
  const listener = await listen({ host: '127.0.0.1', port: 0, keys, router, id: () => nodeId });
  onTestFinished(() => listener.close());
  const address = `127.0.0.1:${listener.port}`;
  list.push({ nodeId, address, state: 'alive' });
  return { address, listener };
}

test('it goes on at a node that joined after it began', async () => {
  const list = [];
  const first = await startMember('first', list);
  const connection = connect({ address: first.address, keys });
  onTestFinished(() => connection.close());
  const calls = vi.spyOn(connection.rpc, 'call');
  const ask = async () => {
    const answer = await connection.call(whoAnswers, {});
    await Promise.allSettled(calls.mock.results.map(({ value }) => value));
    return answer;
  };
  expect([await ask(), await ask()]).toEqual(['first', 'first']);
  expect(calls.mock.calls.filter(([, method]) => method === members)).toHaveLength(1);

  await startMember('second', list);
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 60_000);
  onTestFinished(() => clock.mockRestore());
  expect(await ask()).toBe('first');
  await first.listener.close();
  expect(await ask()).toBe('second');
});
