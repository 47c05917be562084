// Messages survive the wire, fit a datagram, and are refused if they break the format.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { STATES } from '../../src/membership/member.ts';
import { claimsThatFit, decode, encode } from '../../src/membership/messages.ts';
import { MAX_DATAGRAM_PAYLOAD_BYTES } from '../../src/net/datagrams.ts';

const text = (max) => fc.oneof(fc.integer({ min: 1, max }), fc.constant(max)).map((n) => 'a'.repeat(n));
const count = fc.oneof(fc.nat(9), fc.constant(Number.MAX_SAFE_INTEGER));
const claim = fc.record({
  id: text(64),
  number: count,
  address: fc.oneof(text(253), fc.constant('[fe80::1]')).map((host) => `${host}:65535`),
  incarnation: count,
  state: fc.constantFrom(...STATES),
});

test('the claims that are said to fit do, and arrive unchanged', async () => {
  const head = fc.record({ cluster: text(64), epoch: count, from: claim, to: claim });
  const property = fc.property(head, fc.array(claim, { minLength: 1, maxLength: 30 }), (head, claims) => {
    const message = { ...head, body: { kind: 'news', claims: claimsThatFit(head, claims) } };
    expect(message.body.claims.length).toBeGreaterThan(0);
    expect(encode(message).length).toBeLessThanOrEqual(MAX_DATAGRAM_PAYLOAD_BYTES);
    expect(decode(encode(message))).toEqual(message);
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

const GOOD =
  '{"cluster":"c","epoch":1,"from":["a",1,"h:7400",0,"alive"],"to":["b",2,"[::1]:7400",3,"suspect"],"body":{"kind":"heartbeat"}}';

test('the documented form is the one on the wire', () => {
  expect(encode(decode(Buffer.from(GOOD))).toString()).toBe(GOOD);
});

test.each([
  ['"a"', '"a\\nforged log line"'],
  ['h:7400', 'h:99999'],
  ['h:7400', 'h\\u001b:7400'],
  ['"epoch":1', '"epoch":-1'],
  [',0,', ',1e99,'],
  ['alive', 'undead'],
  ['heartbeat', 'news'],
  ['}}', '}'],
])('%s turned into %s is refused', (good, bad) => {
  expect(decode(Buffer.from(GOOD.replace(good, bad)))).toBeUndefined();
});
