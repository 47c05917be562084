// Whatever a datagram holds, it is decoded or dropped. Nothing is thrown, since that would end the node.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { decode, encode } from '../../src/membership/messages.ts';
import { MAX_DATAGRAM_BYTES, seal, unseal } from '../../src/net/datagram-sessions.ts';
import { damages, runs, spoil } from '../support/damage.ts';

const key = Buffer.alloc(32, 1);
const claim = { id: 'a', number: 1, address: '[::1]:7400', incarnation: 20, state: 'alive' };
const body = { kind: 'news', claims: [claim, claim] };
const payload = encode({ cluster: 'c', epoch: 1, from: claim, to: claim, body });
const sealed = seal(key, { kind: 'data', from: 'ab'.repeat(12), to: 'cd'.repeat(12), counter: 7, payload });

test('random bytes and damaged datagrams are refused', async () => {
  const noise = fc.uint8Array({ maxLength: MAX_DATAGRAM_BYTES + 100, size: 'max' });
  const datagrams = fc.oneof(
    damages.map((damage) => spoil(sealed, damage)),
    // The right version, so that they get as far as the cipher.
    noise.map((bytes) => Buffer.concat([sealed.subarray(0, 1), bytes])),
  );
  const property = fc.property(datagrams, (datagram) => {
    fc.pre(!datagram.equals(sealed));
    expect(unseal(key, datagram)).toMatch(/^(size|version|seal)$/);
  });
  await fc.assert(property, runs(300));
});

test('a damaged message is dropped, or is a whole message that can be passed on', async () => {
  const property = fc.property(damages, (damage) => {
    const message = decode(spoil(payload, damage));
    if (message !== undefined) expect(decode(encode(message))).toEqual(message);
  });
  await fc.assert(property, runs(1000));
});
