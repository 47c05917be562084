import { expect, test } from 'vitest';
import { ableVoters } from '../../src/node/recovery.ts';

const survivor = (nodeId: string, epoch: number, logEpoch: number) => ({
  nodeId,
  address: `${nodeId}:7400`,
  epoch,
  logEpoch,
  lastTerm: 1,
  lastIndex: 9,
});

test('voters that answer stand in the way of `recover`', () => {
  const survivors = [survivor('a', 1, 1), survivor('b', 1, 1), survivor('d', 1, 1)];
  expect(ableVoters(survivors, ['a', 'b', 'c'])).toEqual(survivors.slice(0, 2));
});

test('they do not once a recovery has begun whose master died before it refilled them', () => {
  expect(ableVoters([survivor('a', 2, 1), survivor('b', 1, 1)], ['a', 'b', 'c'])).toEqual([]);
});
