// A sealed frame opens whole and under its key, or not at all.

import { expect, test } from 'vitest';
import { MAX_DATAGRAM_PAYLOAD_BYTES, seal, unseal } from '../../src/net/datagram-sessions.ts';

const key = Buffer.alloc(32, 1);
const head = { from: 'ab'.repeat(12), to: 'cd'.repeat(12), counter: 2 ** 32 - 1 };
const data = { ...head, kind: 'data', payload: Buffer.from('a private matter') };

test.each([data, { ...data, payload: Buffer.alloc(0) }, { ...head, kind: 'challenge', refused: 7 }])(
  'frame %# opens under its key only',
  (frame) => {
    expect(unseal(key, seal(key, frame))).toEqual(frame);
    expect(unseal(Buffer.alloc(32, 2), seal(key, frame))).toBe('seal');
  },
);

test('every flipped bit and every truncation is refused', () => {
  const datagram = seal(key, data);
  for (let bit = 0; bit < datagram.length * 8; bit++) {
    const damaged = Buffer.from(datagram);
    damaged[bit >> 3] ^= 1 << (bit & 7);
    expect(unseal(key, damaged)).toBe(bit < 8 ? 'version' : 'seal');
  }
  for (let length = 0; length < datagram.length; length++) {
    expect(unseal(key, datagram.subarray(0, length))).toMatch(/^(size|seal)$/);
  }
});

test('the payload is hidden, differently for each session and counter', () => {
  const frames = [data, { ...data, counter: 0 }, { ...data, from: 'ef'.repeat(12) }];
  const hidden = frames.map((frame) => seal(key, frame).subarray(-32, -16).toString());
  expect(new Set([...hidden, 'a private matter']).size).toBe(4);
});

test('the largest datagram fits 1,400 bytes with IPv6 and UDP headers, and a larger one is refused', () => {
  const sealed = (size) => seal(key, { ...data, payload: Buffer.alloc(size) });
  expect(sealed(MAX_DATAGRAM_PAYLOAD_BYTES).length + 48).toBe(1400);
  expect(unseal(key, sealed(MAX_DATAGRAM_PAYLOAD_BYTES + 1))).toBe('size');
});
