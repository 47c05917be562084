// Whole jobs through the real queue, plan and scheduler, while simulated nodes and masters die. Each failure
// replays from its seed.

import { expect, test } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { juiceSpec, mapleSpec, runSpec } from './simulation/driven-state.ts';
import { World } from './simulation/world.ts';

const SEEDS = Array.from({ length: Number(process.env.SEEDS ?? 20) }, (_, index) => index + 1);
const OPTIONS = { maples: 7, juices: 4, attempts: 50, taskTimeout: 5 };

function numbered(phase: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `${phase}-${index + 1}`);
}

function worldWithInput(seed: number, nodeCount: number, sizeBytes = 100 * MIB): World {
  const world = new World(seed, nodeCount);
  world.write('in', sizeBytes, world.someHolders);
  return world;
}

function makeTrouble(world: World): void {
  const { random } = world;
  if (random.below(40) === 0) world.kill(world.anyNode(), random.below(2) ? 30 : random.below(8000));
  if (random.below(60) === 0) world.failOver(random.below(3000));
  if (random.below(200) === 0) world.hasLostVoters = true;
  if (random.below(150) === 0) world.join();
}

test.each(SEEDS)('every task counts once, whatever dies (seed %i)', (seed) => {
  const world = worldWithInput(seed, 5);
  world.faults = { crashRate: 0.1, stallRate: 0.03, isErratic: seed % 2 === 0 };
  const partitioner = seed % 3 === 0 ? 'hash' : 'range';
  const ids = [
    runSpec('in', 'ran', OPTIONS),
    mapleSpec('in', 'keys', OPTIONS),
    juiceSpec('keys', 'juiced', { ...OPTIONS, partitioner }),
    runSpec('ran', 'staged', { ...OPTIONS, partitioner }, 2),
  ].map((spec) => world.submit(spec).job);
  world.finish(() => makeTrouble(world));

  expect(ids.map((id) => world.record(id).error ?? world.record(id).state)).toEqual(
    Array(4).fill('succeeded'),
  );
  const parts = world.madeFrom('ran');
  expect(parts.map(({ task }) => task)).toEqual(numbered('juice', 4));
  expect(Object.keys(parts[0].read).sort()).toEqual(numbered('maple', 7));
  for (const { read } of parts) expect(read).toEqual(parts[0].read);
  expect(world.record(ids[0]).totals?.counters).toEqual([
    ['juice', 4],
    ['maple', 7],
    ['ranges', 1],
  ]);
  expect(world.madeFrom('juiced').map(({ task }) => task)).toEqual(
    partitioner === 'hash' ? ['merge-1'] : numbered('juice', 4),
  );
  const storedMaples = world.table.jobs.get(ids[1]!)!.attempts.filter(({ state }) => state === 'succeeded');
  expect(storedMaples.map(({ task }) => task).sort()).toEqual(numbered('maple', 7));
  expect(world.names()).toEqual(['in', 'juiced', 'ran', 'staged']);
  expect(world.held()).toEqual([]);
  world.expectFollowerToAgree();
});

test.each([false, true])(
  'runs lost during juice are made again (coming out differently: %s)',
  (isErratic) => {
    const world = worldWithInput(1, 3);
    world.faults = { isErratic };
    world.submit(runSpec('in', 'out', { maples: 6, juices: 9 }));
    world.runUntil(() => world.running!.commits.ofPhase(2).size > 0);
    const [done] = world.running!.commits.ofPhase(2).values();
    world.kill(world.nodes[1], 1e9);
    world.finish();
    const countOf = (task: string) => world.assignments.filter(({ attempt }) => attempt.task === task).length;
    expect(numbered('maple', 6).map(countOf).sort()).toEqual([1, 1, 1, 1, 2, 2]);
    expect(countOf(done.attempt.task)).toBe(isErratic ? 2 : 1);
  },
);

test('no juice counts that read runs which the log never heard of', () => {
  const world = worldWithInput(1, 3);
  world.faults = { isErratic: true };
  world.submit(runSpec('in', 'out', { maples: 6, juices: 9 }));
  world.runUntil(() => world.running!.commits.ofPhase(2).size > 0);
  world.hasLostVoters = true;
  world.kill(world.nodes[1], 30);
  const deposedMs = world.clock.nowMs + 10_000;
  world.runUntil(() => world.clock.nowMs > deposedMs);
  expect(world.sentences.join()).toContain('to make its lost runs again');
  world.failOver(200);
  world.finish();
  const parts = world.madeFrom('out');
  expect(parts).toHaveLength(9);
  for (const { read } of parts) expect(read).toEqual(parts[0].read);
});

test.each([
  ['dies', 1e9],
  ['restarts', 30],
])('juices wait for the log when the holder of a run that it lacks %s', (_name, downMs) => {
  const world = worldWithInput(1, 4);
  const { job } = world.submit(runSpec('in', 'out', { maples: 4, juices: 40 }));
  const pass = (durationMs: number) => {
    const endMs = world.clock.nowMs + durationMs;
    world.runUntil(() => world.clock.nowMs > endMs);
  };
  world.runUntil(() => world.running!.commits.ofPhase(2).size > 0);
  world.hasLostVoters = true;
  world.kill(world.nodes[1], 1e9);
  const remade = () =>
    world.assignments.find(({ attempt }) => attempt.task.startsWith('maple') && attempt.number > 1);
  const isRead = ({ runHolders }) => runHolders[remade()!.attempt.task]?.attemptId === remade()!.attempt.id;
  world.runUntil(() => remade() && world.assignments.some(isRead));
  world.kill(
    world.nodes.find(({ member }) => member.id === remade()!.node)!,
    downMs,
  );
  pass(5000);
  const assignedCount = world.assignments.length;
  pass(5000);
  expect(world.assignments.length).toBe(assignedCount);
  world.hasLostVoters = false;
  world.finish();
  expect(world.record(job).state).toBe('succeeded');
});

test("lost runs are made again under a master whose clock is behind the last one's", () => {
  const world = worldWithInput(1, 3);
  const { job } = world.submit(runSpec('in', 'out', { maples: 3, juices: 9 }));
  world.runUntil(() => world.running!.commits.ofPhase(1).size > 0);
  world.skewMs = -24 * 3_600_000;
  world.failOver(200);
  world.kill(world.nodes[1], 30);
  world.finish();
  expect(world.record(job).state).toBe('succeeded');
  expect(world.sentences).toContainEqual(expect.stringContaining('to make its lost runs again'));
});

test('a finished task of the maple command is never run again', () => {
  const world = worldWithInput(1, 3);
  world.submit(mapleSpec('in', 'keys', { maples: 12 }));
  world.runUntil(() => world.running!.commits.ofPhase(0).size >= 6);
  const done = world.running!.commits.all().map(({ attempt }) => attempt.task);
  const assignedCount = world.assignments.length;
  for (const node of world.nodes) world.kill(node, 5000);
  world.failOver(6000);
  world.finish();
  expect(world.assignments.slice(assignedCount).filter(({ attempt }) => done.includes(attempt.task))).toEqual(
    [],
  );
  expect(world.madeFrom('keys').map(({ task }) => task)).toEqual(numbered('maple', 12));
});

test('a new master adopts the attempts that are running', () => {
  const world = worldWithInput(1, 3);
  world.submit(mapleSpec('in', 'keys', { maples: 3 }));
  world.runUntil(() => world.assignments.length === 3);
  world.failOver(200);
  world.finish();
  expect(world.assignments).toHaveLength(3);
  expect(world.names()).toContain('keys');
});

test('a new master knows when the adopted attempts began, and which were lost with the old one', () => {
  const world = worldWithInput(1, 3);
  world.faults = { stallRate: 1 };
  const { job } = world.submit(mapleSpec('in', 'keys', { maples: 3, speculation: false }));
  world.runUntil(() => world.clock.nowMs > 15_000);
  const started = [...world.running!.started.values()];
  world.kill(world.nodes[0], 1e9);
  world.failOver(3000);
  world.runUntil(() => world.table.jobs.get(job!)!.attempts.length > 0);
  for (const node of world.nodes) world.kill(node, 30);
  world.runUntil(() => world.table.jobs.get(job!)!.attempts.length === 3);
  const { attempts } = world.table.jobs.get(job!)!;
  expect(attempts.map(({ id }) => id)).toEqual(started.map(({ id }) => id));
  expect(attempts[0]).toMatchObject({ state: 'lost', error: expect.stringContaining('The master changed') });
  for (const [index, { startedMs }] of attempts.entries())
    expect(Math.abs(startedMs - started[index].startedMs)).toBeLessThan(100);
});

test('the runs of all the nodes that restarted are made again at once, before a task has missed them', () => {
  const world = worldWithInput(1, 3);
  const { job } = world.submit(runSpec('in', 'out', { maples: 9, juices: 1 }));
  world.runUntil(() => world.running!.commits.ofPhase(0).size >= 6);
  for (const node of world.nodes) node.restartUnseen();
  world.finish();
  expect(world.record(job).state).toBe('succeeded');
  expect(world.assignments.filter(({ task }) => task.kind === 'juice')).toHaveLength(1);
});

test('a job of many stages keeps the output of two, through changes of master', () => {
  const world = worldWithInput(1, 3);
  const { job } = world.submit(runSpec('in', 'out', { maples: 3, juices: 2 }, 12));
  let mostHeld = 0;
  world.finish(() => {
    mostHeld = Math.max(mostHeld, world.held().length);
    if (world.random.below(50) === 0) world.failOver(200);
  });
  expect(world.record(job).state).toBe('succeeded');
  // It also holds its input.
  expect(mostHeld).toBeLessThanOrEqual(1 + 2 * 2);
});

test('failures before a change of master count towards --attempts', () => {
  const world = worldWithInput(1, 3);
  world.faults = { crashRate: 1 };
  const { job } = world.submit(runSpec('in', 'out', { maples: 1, attempts: 4 }));
  world.runUntil(() => world.table.jobs.get(job!)!.attempts.length === 2);
  world.failOver(0);
  world.finish();
  expect(world.assignments).toHaveLength(4);
  expect(world.record(job)).toMatchObject({ state: 'failed', failed: { attempt: 4, log: 'oh no' } });
  expect([world.names(), world.held()]).toEqual([['in'], []]);
});

test('a one-line job takes two assignments, and four entries after its start', () => {
  const world = worldWithInput(1, 4, 10);
  world.submit(runSpec('in', 'out'));
  world.finish();
  expect(world.assignments.map(({ attempt }) => attempt.task)).toEqual(['maple-1', 'juice-1']);
  expect(world.commands).toHaveLength(4);
});

test.each([
  ['one large file', 1, 512 * MIB, {}],
  ['a few large files', 7, 70 * MIB, {}],
  ['files of some megabytes', 100, 5 * MIB, {}],
  ['a given count of tasks', 1, 512 * MIB, { maples: 40 }],
])('with ten nodes, nine tenths of the input is read locally: %s', (_name, fileCount, sizeBytes, options) => {
  for (const seed of SEEDS.slice(0, 5)) {
    const world = new World(seed, 10);
    for (let file = 0; file < fileCount; file++) world.write(`in/${file}`, sizeBytes, world.someHolders);
    const { job } = world.submit(runSpec('in', 'out', options));
    world.finish();
    const { localInputBytes, remoteInputBytes } = world.record(job).totals!;
    expect(localInputBytes + remoteInputBytes).toBe(fileCount * sizeBytes);
    expect(localInputBytes / (fileCount * sizeBytes)).toBeGreaterThanOrEqual(0.9);
  }
});

test('nodes of one thread get several even tasks each', () => {
  const world = worldWithInput(1, 4, 512 * MIB);
  world.submit(mapleSpec('in', 'keys'));
  world.finish();
  const sizes = world.assignments.flatMap(({ task }) =>
    task.kind === 'maple' ? task.pieces.map(({ start, end }) => end - start) : [],
  );
  expect(sizes).toHaveLength(12);
  expect(Math.max(...sizes) / Math.min(...sizes)).toBeLessThan(1.01);
});

test('many small files do not mean many tasks', () => {
  const world = new World(1, 10);
  for (let file = 0; file < 2000; file++) world.write(`in/${file}`, 100, world.someHolders);
  const { job } = world.submit(runSpec('in', 'out'));
  world.finish();
  expect(world.record(job).totals).toMatchObject({ inputFiles: 2000, maples: 10 });
});

test('a job that another release began starts again, and none of its earlier tasks counts', () => {
  const world = worldWithInput(1, 3);
  const { job } = world.submit(runSpec('in', 'out', { maples: 6, juices: 4 }));
  world.runUntil(() => world.running!.commits.ofPhase(2).size > 0);
  world.failOver(1000);
  for (const node of world.nodes) world.kill(node, 30);
  const active = world.running!;
  active.layout = { ...active.layout!, planVersion: 1 };
  const earlierCount = world.assignments.length;
  world.finish();
  expect(world.record(job).state).toBe('succeeded');
  expect(world.assignments.slice(earlierCount).map(({ attempt }) => attempt.task)).toEqual(
    expect.arrayContaining([...numbered('maple', 6), ...numbered('juice', 4)]),
  );
  expect(world.madeFrom('out').map(({ task }) => task)).toEqual(numbered('juice', 4));
  expect(world.record(job).totals).toMatchObject({ maples: 6, juices: 4 });
  expect(world.held()).toEqual([]);
});
