import { expect, test } from 'vitest';
import { riskOf } from '../../src/cli/cluster/members.ts';
import { ableVoters, lostAddresses } from '../../src/node/recovery.ts';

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

test('a machine that was wiped is lost once, and one that answers again has lost only its former data', () => {
  const known = ['a', 'a-before', 'b', 'b-before'].map((id) => ({ id, address: `${id[0]}:7400` }));
  const survivors = [{ ...survivor('a', 1, 1), voters: [] }];
  expect(riskOf({ survivors, lostAddresses: lostAddresses(known, survivors) })).toContain(
    'Survivors: a:7400\nLost: the former data of a:7400, b:7400\n',
  );
});
