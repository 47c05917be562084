import { expect, test } from 'vitest';
import { Placement } from '../../../src/sdfs/master/placement.ts';
import { MIB, RepairWorld } from './repair-world.ts';

const request = { uploadId: 'u', replicas: 4, sizeBytes: 16 * MIB, askedId: '' };

test('the asking node is first, suspect and full ones last, and failed and leaving ones absent', () => {
  const { sdfs, nodes } = new RepairWorld(7);
  nodes[0].freeBytes = MIB;
  nodes[1].state = 'suspect';
  nodes[2].state = 'failed';
  nodes[3].isLeaving = true;
  sdfs.put('f', { holderIds: ['n4', 'n6'] });
  const ranking = new Placement(sdfs.namespace).rank(nodes, { ...request, askedId: 'n6' });
  expect(ranking).toEqual(['n6', 'n5', 'n4', 'n1', 'n0']);
});

test('the blocks of one upload spread before any is committed', () => {
  const { sdfs, nodes } = new RepairWorld(10);
  const placement = new Placement(sdfs.namespace);
  const chosen = Array.from({ length: 25 }, () => placement.rank(nodes, request).slice(0, 4)).flat();
  expect(nodes.map(({ id }) => chosen.filter((each) => each === id).length)).toEqual(Array(10).fill(10));
});

test('bytes stay even when one node takes every put, so nothing is rebalanced', () => {
  const world = new RepairWorld(10);
  for (let n = 0; n < 1000; n++) world.put(1 + world.random.below(16 * MIB), { askedId: 'n0' });
  expect(Math.max(...world.loads()) / Math.min(...world.loads())).toBeLessThan(1.2);
  world.run(1000);
  expect(world.started).toEqual([]);
});
