// The one retry loop: which outcomes it repeats, and how it ends.

import { expect, test, vi } from 'vitest';
import { RpcError } from '../../src/net/method.ts';
import { retry } from '../../src/net/retry.ts';

const FOREVER = { maxWaitMs: Infinity, signal: undefined, intervalMs: 1 };
const noMaster = new RpcError('no-master', 'There is no master.');
const broken = new Error('It is broken.');

/** An attempt that has each of these outcomes in turn, and throws those that are errors. */
function attemptWith(...outcomes: unknown[]) {
  return vi.fn(async () => {
    const outcome = outcomes.shift();
    if (outcome instanceof Error) throw outcome;
    return outcome;
  });
}

test('by default it outlasts a missing master, and no other error', async () => {
  await expect(retry(FOREVER, attemptWith(noMaster, noMaster, 'done'))).resolves.toBe('done');
  await expect(retry(FOREVER, attemptWith(noMaster, broken, 'done'))).rejects.toBe(broken);
});

test('onFailure hears of each error that passes, and is told which is the first', async () => {
  const onFailure = vi.fn();
  const isPassing = (error: unknown) => error === broken;
  const attempt = attemptWith(broken, broken, noMaster);
  await expect(retry({ ...FOREVER, isPassing, onFailure }, attempt)).rejects.toBe(noMaster);
  expect(onFailure.mock.calls).toEqual([
    [broken, true],
    [broken, false],
  ]);
});

test('with until, it asks again for an unwanted result, and no error passes', async () => {
  const until = (result: unknown) => result === 3;
  await expect(retry({ ...FOREVER, until }, attemptWith(1, 2, 3, 4))).resolves.toBe(3);
  await expect(retry({ ...FOREVER, until }, attemptWith(1, noMaster, 3))).rejects.toBe(noMaster);
});

test('when the time is up, the last outcome stands', async () => {
  const options = { ...FOREVER, maxWaitMs: 0 };
  await expect(retry(options, attemptWith(noMaster, 'done'))).rejects.toBe(noMaster);
  await expect(retry({ ...options, until: () => false }, attemptWith(1, 2))).resolves.toBe(1);
});

test('a signal ends the wait between attempts with its own reason', async () => {
  const stop = new AbortController();
  const attempt = attemptWith(noMaster, 'done');
  const onFailure = () => setImmediate(() => stop.abort(broken));
  const options = { ...FOREVER, intervalMs: 3_600_000, signal: stop.signal, onFailure };
  await expect(retry(options, attempt)).rejects.toBe(broken);
  expect(attempt).toHaveBeenCalledOnce();
});
