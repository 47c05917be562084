// The replay guard delivers a frame once at most, whatever the network does with it.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { DatagramSessions, MAX_PEERS } from '../../src/net/datagram-sessions.ts';

let sessionCount = 0;
const newSessions = () => new DatagramSessions(() => `session ${sessionCount++}`);

/** Sends a first payload from `a` to `b`, through the challenge. */
function greet(a, b) {
  const challenge = b.receive('a', a.wrap('b', 'hello')).frame;
  const repeat = a.receive('b', challenge).frame;
  expect(b.receive('a', repeat)).toEqual({ kind: 'deliver', payload: 'hello' });
  return { challenge, repeat };
}

test('after one challenge, frames pass both ways', () => {
  const [a, b] = [newSessions(), newSessions()];
  greet(a, b);
  expect(b.receive('a', a.wrap('b', 'there')).payload).toBe('there');
  expect(a.receive('b', b.wrap('a', 'back')).payload).toBe('back');
});

test('frames may overtake each other, and none passes twice however old', () => {
  const [a, b] = [newSessions(), newSessions()];
  greet(a, b);
  const frames = Array.from({ length: 100 }, (_, i) => a.wrap('b', i));
  const shuffled = frames.map((_, i) => frames[i ^ 3]);
  expect(shuffled.filter((frame) => b.receive('a', frame).kind === 'deliver')).toHaveLength(100);
  expect(frames.filter((frame) => b.receive('a', frame).kind !== 'drop')).toEqual([]);
});

test('an old challenge does not mislead the sender', () => {
  const [a, b, restarted] = [newSessions(), newSessions(), newSessions()];
  const { challenge } = greet(a, b);
  a.receive('b', restarted.receive('a', a.wrap('b', 'lost')).frame);
  expect(a.receive('b', challenge)).toEqual({ kind: 'drop' });
  expect(restarted.receive('a', a.wrap('b', 'found')).payload).toBe('found');
});

test('too many senders end the session, so that forgetting them opens no replay', () => {
  const [a, b] = [newSessions(), newSessions()];
  const { repeat } = greet(a, b);
  for (let i = 0; i < MAX_PEERS; i++) b.receive('x', { ...repeat, from: `other ${i}` });
  const { frame } = b.receive('a', repeat);
  expect(frame.kind).toBe('challenge');
  expect(frame.from).not.toBe(repeat.to);
});

test('no payload arrives twice, under any replay, redirection and restart', async () => {
  const node = fc.nat(2);
  const kind = fc.constantFrom('send', 'restart', 'replay', 'replay', 'pass', 'pass', 'pass');
  const moves = fc.array(fc.tuple(kind, node, node, fc.nat()), { minLength: 200, maxLength: 200 });
  let total = 0;
  const property = fc.property(moves, (moves) => {
    const nodes = [newSessions(), newSessions(), newSessions()];
    const wire = [];
    const delivered = new Set();
    for (const [payload, [kind, x, y, pick]] of moves.entries()) {
      if (kind === 'restart' && pick % 4 === 0) nodes[x] = newSessions();
      if (kind === 'send') wire.push({ from: `${x}`, to: `${y}`, frame: nodes[x].wrap(`${y}`, payload) });
      if (wire.length === 0 || kind === 'send' || kind === 'restart') continue;
      const { from, to, frame } =
        kind === 'pass' ? wire.at(-1) : { ...wire[pick % wire.length], from: `${x}`, to: `${y}` };
      const verdict = nodes[to].receive(from, frame);
      if (verdict.kind === 'answer') wire.push({ from: to, to: verdict.address, frame: verdict.frame });
      if (verdict.kind !== 'deliver') continue;
      expect(delivered.has(verdict.payload)).toBe(false);
      delivered.add(verdict.payload);
      total++;
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
  expect(total).toBeGreaterThan(300);
});
