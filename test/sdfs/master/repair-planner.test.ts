import { expect, test } from 'vitest';
import { healthOf, leaveObstacleOf } from '../../../src/sdfs/service/health.ts';
import { MIB, RepairWorld } from './repair-world.ts';

const liveCounts = (world) => [...new Set(world.blocks().map((block) => world.liveCount(block)))].sort();
const fail = (...nodes) => nodes.forEach((node) => (node.state = 'failed'));

test('after three of ten fail, repair waits 5 s and is done by 15 s, with few tasks at a time', () => {
  const world = new RepairWorld(10);
  world.fill(50, 4 * MIB);
  world.run(1000);
  fail(...world.nodes.slice(0, 3));
  expect(healthOf(world.sdfs.namespace, world.nodes)).toMatchObject({ missing: 0, fewestReplicas: 1 });
  world.run(5000);
  expect(world.started).toEqual([]);
  for (let tick = 0; tick < 100; tick++) {
    world.run(100);
    const counts = Object.values(Object.groupBy(world.running, ({ task }) => task.nodeId));
    expect(counts.every(({ length }) => length <= 2)).toBe(true);
  }
  expect(liveCounts(world)).toEqual([4]);
  expect(healthOf(world.sdfs.namespace, world.nodes)).toMatchObject({
    underReplicated: 0,
    fewestReplicas: 4,
  });
});

test('a node that is back within 5 s causes no traffic', () => {
  const world = new RepairWorld(6);
  world.fill(30, MIB);
  for (let round = 0; round < 3; round++) {
    fail(world.nodes[0]);
    world.run(4900);
    world.nodes[0].state = 'alive';
    world.run(1000);
  }
  expect(world.started).toEqual([]);
});

test('the most endangered blocks go first', () => {
  const world = new RepairWorld(4);
  const put = (name, holderIds) => world.sdfs.put(name, { holderIds, sizeBytes: 16 * MIB });
  for (let n = 0; n < 20; n++) put(`safer ${n}`, ['n0', 'n1', 'n2']);
  for (let n = 0; n < 20; n++) put(`last ${n}`, ['n0']);
  world.run(100);
  const names = world.started.flatMap(({ items }) => items.map(({ block }) => block.file.name.split(' ')[0]));
  expect(names).toEqual(Array(6).fill('last'));
});

test('a cluster that grows from one node to four gets four replicas, small blocks in batches', () => {
  const world = new RepairWorld(1);
  world.fill(1000, 100);
  for (const count of [2, 3, 4]) {
    world.join();
    world.run(3000);
    expect(liveCounts(world)).toEqual([count]);
  }
  expect(world.started).toHaveLength(12);
});

test.each([100, 4 * MIB])(
  'new nodes get their share of blocks of %i bytes, and little more moves',
  (size) => {
    const world = new RepairWorld(4);
    world.fill(300, size);
    world.run(100);
    world.join();
    world.join();
    world.run(300_000);
    for (const load of world.loads()) expect(Math.abs(load / size - 200)).toBeLessThanOrEqual(2);
    expect(liveCounts(world)).toEqual([4]);
    const moved = world.started
      .filter(({ purpose }) => purpose === 'rebalance')
      .flatMap(({ items }) => items);
    expect(moved.length).toBeLessThanOrEqual(404);
  },
);

test('a new master finishes filling a node', () => {
  const world = new RepairWorld(4);
  world.fill(100, 8 * MIB);
  world.join();
  world.run(200_000);
  expect(Math.min(...world.loads())).toBeGreaterThan(600 * MIB);
});

test('repair goes around a node that is full and one that keeps failing', () => {
  const world = new RepairWorld(7);
  for (let n = 0; n < 40; n++) world.sdfs.put(`f${n}`, { holderIds: ['n0', 'n1', 'n2'], sizeBytes: MIB });
  world.nodes[3].freeBytes = 0;
  world.brokenIds.add('n4');
  world.run(40_000);
  expect(liveCounts(world)).toEqual([4]);
  expect(world.started.filter(({ nodeId }) => nodeId === 'n3')).toEqual([]);
  expect(world.started.filter(({ nodeId }) => nodeId === 'n4').length).toBeLessThan(12);
});

test('leaving is refused where it would lose data or replicas', () => {
  const world = new RepairWorld(2);
  const obstacle = () => leaveObstacleOf(world.sdfs.namespace, world.nodes, 'n0');
  world.nodes[1].freeBytes = MIB;
  world.fill(3, MIB);
  expect(obstacle()).toBeUndefined();
  world.sdfs.put('only here', { holderIds: ['n0'], replicas: 1, sizeBytes: 2 * MIB });
  expect(obstacle()).toContain('2.0 MiB must be handed over');
  fail(world.nodes[1]);
  expect(obstacle()).toContain('no other node');
});

test.each(Array.from({ length: 25 }, (_, seed) => seed + 1))(
  'through failures, returns, joins and leaves, no drop endangers a block and all settles: seed %i',
  (seed) => {
    const world = new RepairWorld(3 + (seed % 6), seed);
    const staying = () => world.nodes.filter(({ state, isLeaving }) => state !== 'failed' && !isLeaving);
    let fewestStaying = staying().length;
    world.failureRate = 0.1;
    world.onDrop = (block) =>
      expect(world.liveCount(block)).toBeGreaterThanOrEqual(Math.min(block.file.replicas, fewestStaying));
    const events = [
      () =>
        world.fill(5, world.random.pick([10, MIB, 16 * MIB]), {
          replicas: world.random.pick([1, 2, 4, 4, 6]),
        }),
      () => staying().length > 1 && fail(world.random.pick(staying())),
      () => (world.random.pick(world.nodes).state = 'alive'),
      () => (world.random.pick(staying()).state = 'suspect'),
      () => staying().length > 1 && (world.random.pick(staying()).isLeaving = true),
      () => world.join(),
      () => world.changeMaster(),
    ];
    events[0]();
    for (let count = 0; count < 40; count++) {
      world.random.pick(events)();
      // A drop in flight was planned for the nodes that there were then.
      fewestStaying = Math.min(world.running.length > 0 ? fewestStaying : Infinity, staying().length);
      world.run(world.random.pick([200, 2000, 7000]));
    }

    for (const node of world.nodes) node.state = 'alive';
    world.failureRate = 0;
    world.run(200_000);
    expect(world.nodes.filter(({ isLeaving }) => isLeaving)).toEqual([]);
    for (const block of world.blocks()) {
      expect(block.group.holderIds).toHaveLength(Math.min(block.file.replicas, world.nodes.length));
    }
    world.started = [];
    world.run(30_000);
    expect(world.started).toEqual([]);
  },
);
