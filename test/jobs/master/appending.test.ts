// Which sources `maple --append` takes, skips and refuses.

import { expect, test } from 'vitest';
import { mapleSpec } from '../simulation/driven-state.ts';
import { World } from '../simulation/world.ts';

const appending = (source: string) => mapleSpec(source, 'keys', {}, { append: true, recipe: 'r' });

function worldWithPrefix(more: object = { recipe: 'r' }): World {
  const world = new World(1, 2);
  world.write('in/a', 100);
  world.submit(mapleSpec('in', 'keys', {}, more));
  world.finish();
  return world;
}

test('of two appends that are queued at once the second adds nothing, also across a snapshot', () => {
  const world = worldWithPrefix();
  world.write('in/b', 200);
  const ids = [world.submit(appending('in')).job, world.submit(appending('in')).job];
  world.restore();
  world.finish();
  expect(ids.map((id) => world.record(id))).toMatchObject([
    { state: 'succeeded', totals: { inputBytes: 200 }, skips: { held: { names: ['in/a'] } } },
    { state: 'succeeded', totals: { inputBytes: 0 }, skips: { held: { names: ['in/a', 'in/b'] } } },
  ]);
});

test('a changed source is refused, unless a job ahead replaces the PREFIX', () => {
  const world = worldWithPrefix();
  world.write('in/a', 100);
  expect(world.submit(appending('in')).message).toContain('"in/a" changed after "keys" took it in');
  world.submit(mapleSpec('in', 'keys', {}, { force: true, recipe: 'r' }));
  const { job } = world.submit(appending('in'));
  world.finish();
  expect(world.record(job)).toMatchObject({ state: 'succeeded', totals: { inputBytes: 0 } });
});

test('an append that skipped sources fails if the PREFIX is deleted meanwhile', () => {
  const world = worldWithPrefix();
  world.write('in/b', 200);
  const { job } = world.submit(appending('in'));
  world.apply({ type: 'sdfs.delete', names: ['keys'], ignoreMissing: false });
  world.restore();
  world.finish();
  expect(world.record(job).error).toContain('"keys" was deleted or replaced while the job ran');
});

test('a PREFIX with no list of sources lists what comes later, and warns of each addition', () => {
  const world = worldWithPrefix({});
  const ids = [world.submit(appending('in')).job, world.submit(appending('in')).job];
  world.finish();
  expect(ids.map((id) => world.record(id).totals)).toMatchObject([
    { inputBytes: 100, warnings: [expect.stringContaining('kept no list of its sources')] },
    { inputBytes: 0 },
  ]);
  world.write('in/b', 200);
  world.restore();
  const { job } = world.submit(appending('in'));
  world.finish();
  expect(world.record(job).totals).toMatchObject({
    inputBytes: 200,
    warnings: [expect.stringContaining('kept no list of its sources')],
  });
});

test('a logged append that has no recipe takes every source', () => {
  const world = worldWithPrefix();
  const { job } = world.submit(mapleSpec('in', 'keys', {}, { append: true }));
  world.finish();
  expect(world.record(job).totals).toMatchObject({ inputBytes: 100 });
});
