import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { findViolation } from './linearizability.ts';

/** An input is a value to write, or 'read'. */
const register = {
  initial: 0,
  step: (state, input, output) => {
    if (input !== 'read') return [input];
    return output === undefined || output === state ? [state] : [];
  },
};
const write = (input, calledAt, returnedAt?) => ({
  input,
  calledAt,
  outcome: returnedAt === undefined ? undefined : { output: null, returnedAt },
});
const read = (output, calledAt, returnedAt) => ({ input: 'read', calledAt, outcome: { output, returnedAt } });

test.each([
  ['a read during a write sees the old value', [write(1, 0, 9), read(0, 1, 2)]],
  ['a read during a write sees the new value', [write(1, 0, 9), read(1, 1, 2)]],
  ['concurrent writes land in either order', [write(1, 0, 5), write(2, 1, 6), read(1, 7, 8)]],
  ['a write of unknown outcome never lands', [write(1, 0), read(0, 5, 6)]],
  ['a write of unknown outcome lands late', [write(1, 0), write(2, 1, 2), read(2, 3, 4), read(1, 5, 6)]],
])('accepts that %s', (_name, history) => {
  expect(findViolation(register, history)).toBeUndefined();
});

test.each([
  ['a lost write', [write(1, 0, 1), read(0, 2, 3)]],
  ['a value that nobody wrote', [write(1, 0, 1), read(7, 2, 3)]],
  ['a read of the future', [write(1, 5), read(1, 0, 1)]],
  ['reads that go back in time', [write(1, 0, 9), read(1, 1, 2), read(0, 3, 4)]],
  ['a write that lands twice', [write(1, 0), read(1, 1, 2), write(2, 3, 4), read(1, 5, 6)]],
])('rejects %s, and names the operation', (_name, history) => {
  expect(findViolation(register, history)?.operation).toBe(history.at(-1));
});

test('checks a long history with many unknown outcomes', () => {
  const history = Array.from({ length: 1000 }, (_, i) => [
    ...(i % 100 === 0 ? [write(-1 - i, 10 * i), write(0, 10 * i), read(0, 10 * i, 10 * i + 1)] : []),
    write(i + 1, 10 * i + 2, 10 * i + 5),
    read(i + 1, 10 * i + 3, 10 * i + 9),
  ]).flat();
  expect(findViolation(register, history)).toBeUndefined();
  expect(findViolation(register, [...history, read(5, 1e6, 1e6)])).toMatchObject({ states: [1000] });
});

function someOrderWorks(state, rest) {
  if (rest.every(({ outcome }) => !outcome)) return true;
  return rest.some(
    (first) =>
      !rest.some(({ outcome }) => outcome?.returnedAt < first.calledAt) &&
      register.step(state, first.input, first.outcome?.output).some((next) =>
        someOrderWorks(
          next,
          rest.filter((other) => other !== first),
        ),
      ),
  );
}

test('agrees with trying every order', async () => {
  const operation = fc
    .tuple(fc.nat(2), fc.nat(2), fc.nat(12), fc.nat(5))
    .map(
      ([kind, value, at, span]) =>
        [read(value, at, at + span), write(value, at, at + span), write(value, at)][kind],
    );
  const verdicts = new Set();
  await fc.assert(
    fc.asyncProperty(fc.array(operation, { maxLength: 7 }), async (history) => {
      const isLinearizable = someOrderWorks(0, history);
      verdicts.add(isLinearizable);
      expect(findViolation(register, history) === undefined).toBe(isLinearizable);
    }),
    { seed: 1, numRuns: 2000 },
  );
  expect(verdicts.size).toBe(2);
});
