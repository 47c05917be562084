import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { History, LINEARIZABLE_NAMES, PlainGraph, randomRequest, type Request } from './plain-graph.ts';
import { waitFor } from '../support/waiting.ts';
import { World, type Fate } from './world.ts';

// Of three partitions, the first has 0 and 3, the second 1 and 4, and the third 2, 5 and later 8.
const START = '0 1\n1 2\n1 4\n3 3\n5 5\n';
const IDS = [0n, 1n, 2n, 3n, 4n, 5n, 8n];

const CHANGES: Request[] = [
  { name: 'add_edge', a: 5n, b: 3n },
  { name: 'remove_edge', a: 1n, b: 2n },
  { name: 'remove_node', a: 1n },
  { name: 'import', a: 4n, b: 8n },
];

const rest = (world: World) =>
  vi.waitFor(() => expect(world.isAtRest).toBe(true), { interval: 1, timeout: 30_000 });

async function startWorld(): Promise<World> {
  const world = new World(3);
  onTestFinished(() => world.close());
  await world.graph.addPairs(BigUint64Array.from(START.trim().split(/\s/), BigInt));
  await rest(world);
  return world;
}

const ALL_READS = IDS.map((a) => ({ name: 'get_neighbors', a }));
const viewOf = (world: World) => Promise.all(ALL_READS.map((read) => world.send(read)));

function plainViewAfter(...changes: Request[]) {
  const plain = new PlainGraph(START);
  for (const change of changes) plain.answer(change);
  return ALL_READS.map((read) => plain.answer(read));
}

/** Strikes at each step of the change in turn, in a new world each time. Resolves with the steps' labels. */
async function atEachStep(
  change: Request,
  strike: (world: World) => Fate | void,
  check: (world: World, answer: string, label: string) => Promise<void>,
): Promise<string[]> {
  const labels: string[] = [];
  for (let target = 0; labels.length === target; target++) {
    const world = await startWorld();
    let count = 0;
    world.onStep = (label) => {
      if (count++ !== target) return undefined;
      labels.push(label);
      return strike(world);
    };
    const answer = await world.send(change);
    await vi.waitFor(() => expect(count > target || world.isAtRest).toBe(true), {
      interval: 1,
      timeout: 30_000,
    });
    world.onStep = () => undefined;
    await check(world, answer, labels[target] ?? 'no fault');
    world.close();
  }
  return labels;
}

test.each(CHANGES)(
  '$name is whole or absent, whichever partitions crash at whichever step',
  async (change) => {
    const answers = new Set<string>();
    const steps = new Set<string>();
    for (const victims of [[1], [2], [3], [1, 2, 3]]) {
      const labels = await atEachStep(
        change,
        (world) => victims.forEach((victim) => world.crash(victim)),
        async (world, answer, label) => {
          for (const victim of victims) world.restart(victim);
          const view = await viewOf(world);
          const allowed =
            answer === '503' ? [plainViewAfter(), plainViewAfter(change)] : [plainViewAfter(change)];
          expect(allowed, `${victims} crashed at: ${label}`).toContainEqual(view);
          answers.add(answer.slice(0, 3));
          await rest(world);
          expect(await viewOf(world)).toEqual(view);
        },
      );
      labels.forEach((label) => steps.add(label.slice(2)));
    }
    for (const entry of ['prepare', 'commit', 'finish'])
      expect([...steps]).toEqual(expect.arrayContaining([`writes ${entry}`, `wrote ${entry}`]));
    expect(answers).toEqual(new Set(['200', '503']));
  },
);

test.each(CHANGES)('$name happens once, whichever message times out or leader changes', async (change) => {
  const undo: Request[] =
    change.name === 'remove_node'
      ? [{ name: 'add_node', a: 1n }]
      : [{ ...change, name: change.name === 'remove_edge' ? 'add_edge' : 'remove_edge' }];
  const strikes = [(): Fate => 'held', ...[1, 2, 3].map((victim) => (world: World) => world.restart(victim))];
  for (const strike of strikes) {
    await atEachStep(change, strike, async (world, answer, label) => {
      expect(answer, label).toBe(new PlainGraph(START).answer(change));
      for (const request of undo) expect(await world.send(request)).toMatch(/^200/);
      await world.releaseHeld();
      await rest(world);
      expect(await viewOf(world), label).toEqual(plainViewAfter(change, ...undo));
    });
  }
});

test('an attempt that arrives after its repeat was refused changes nothing', async () => {
  const world = await startWorld();
  const fates: Fate[] = ['held'];
  world.onStep = () => fates.shift();
  expect(await world.send({ name: 'add_node', a: 3n })).toBe('204');
  // Another server's request, which says nothing about this server's.
  world.states[0]!.graph.removeNode(3n);
  await world.releaseHeld();
  expect(await world.send({ name: 'get_node', a: 3n })).toContain('false');
});

test('a prepared change keeps its lock while its coordinator is down, and holds up nothing else', async () => {
  const world = await startWorld();
  world.onStep = (label) => void (label === '1 wrote commit' && world.crash(1));
  expect(await world.send({ name: 'add_edge', a: 3n, b: 5n })).toBe('503');
  world.onStep = () => undefined;
  world.restart(3);
  await vi.waitFor(
    () =>
      new Promise((resolve) => (world.onStep = (label) => void (/inquire/.test(label) && resolve(label)))),
  );
  await nextTurn();

  expect(await world.send({ name: 'get_neighbors', a: 5n })).toBe('503');
  expect(await world.send({ name: 'remove_node', a: 5n })).toBe('503');
  expect(await world.send({ name: 'get_node', a: 5n })).toContain('true');
  expect(await world.send({ name: 'add_edge', a: 4n, b: 5n })).toMatch(/^200/);
  expect(await world.send({ name: 'get_neighbors', a: 2n })).toContain('[1]');
  expect(await world.send({ name: 'remove_node', a: 2n })).toMatch(/^200/);
  world.restart(1);
  await rest(world);
  expect(await world.send({ name: 'get_neighbors', a: 5n })).toContain('[3,4]');
});

test('a path search sees an edge that is acknowledged but not yet made on its far side', async () => {
  const world = await startWorld();
  world.onStep = (label) => (/finish|inquire/.test(label) ? 'lost' : undefined);
  expect(await world.send({ name: 'add_edge', a: 3n, b: 5n })).toMatch(/^200/);
  const search = world.send({ name: 'shortest_path', a: 5n, b: 3n });
  world.onStep = (label) => {
    if (/expand sent/.test(label)) setImmediate(() => (world.onStep = () => undefined));
    return /finish|inquire/.test(label) ? 'lost' : undefined;
  };
  expect(await search).toContain('"distance":1');
});

test('a path search makes one request to a partition for each level', async () => {
  const world = await startWorld();
  const fan = (hub: bigint, first: number) =>
    Array.from({ length: 30 }, (_, index) => [hub, BigInt(first + index)]);
  const pairs = [...fan(10n, 100), ...fan(20n, 200), [100n, 200n]];
  await world.graph.addPairs(BigUint64Array.from(pairs.flat()));
  const labels: string[] = [];
  world.onStep = (label) => void labels.push(label);
  expect(await world.send({ name: 'shortest_path', a: 10n, b: 20n })).toContain('"distance":3');
  expect(labels.filter((label) => /expand sent/.test(label))).toHaveLength(1 + 1 + 3);
});

test('a partition that has lost its data answers no request, and the others go on', async () => {
  const world = await startWorld();
  world.wipe(2);
  for (const name of ['add_node', 'get_node', 'get_neighbors'])
    expect(await world.send({ name, a: 4n })).toBe('503');
  for (const name of ['get_edge', 'shortest_path'])
    expect(await world.send({ name, a: 4n, b: 2n })).toBe('503');
  for (const other of [3n, 5n])
    await expect(world.graph.changeEdge('add-edge', 4n, other)).rejects.toThrow(
      /Partition 2 does not have the data/,
    );
  expect(await world.send({ name: 'add_edge', a: 3n, b: 5n })).toMatch(/^200/);
});

test('one that cannot ask the others at first shares no change with them, and stops answering once it can', async () => {
  const world = await startWorld();
  world.onStep = (label) => (label.includes('recall') ? 'lost' : undefined);
  world.wipe(2);
  await world.send({ name: 'add_node', a: 4n });
  for (const other of [3n, 5n]) expect(await world.send({ name: 'add_edge', a: 4n, b: other })).toBe('503');
  world.onStep = () => undefined;
  await waitFor(async () => (await world.send({ name: 'get_node', a: 1n })) === '503');
});

const SEED_COUNT = Number(process.env.GRAPH_SEEDS ?? 6);

test('concurrent requests are linearizable through delays, lost messages and changes of leader', async () => {
  for (let seed = 1; seed <= SEED_COUNT; seed++) {
    const world = new World(3, seed);
    const { random, network } = world;
    onTestFinished(() => world.close());
    Object.assign(network.conditions, { lateness: 1 / 8, lateMs: [1, 60] });
    world.onStep = async (label) => {
      if (/ wr(ites|ote) /.test(label) && random.chance(1 / 8)) await world.sleep(random.below(60));
      if (random.chance(1 / 150)) world.restart(random.between(1, 3));
      if (random.chance(1 / 40)) void world.releaseHeld();
      return random.chance(1 / 60) ? 'held' : undefined;
    };
    const history = new History();
    const ids = IDS.slice(0, 5);
    const client = async () => {
      for (let count = 0; count < 60; count++) {
        const request = randomRequest((limit) => random.below(limit), ids, [...LINEARIZABLE_NAMES, 'import']);
        await history.record(request, (each) => world.send(each));
      }
    };
    await Promise.all(Array.from({ length: 6 }, client));
    world.onStep = () => undefined;
    await world.releaseHeld();
    await rest(world);
    for (const read of ALL_READS) await history.record(read, (each) => world.send(each));
    expect(history.violation(), `seed ${seed}`).toBeUndefined();
    expect(history.operations.filter(({ outcome }) => outcome).length).toBeGreaterThan(300);
    world.close();
  }
});
