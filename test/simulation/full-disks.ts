// Periods of full disks in a cluster that is otherwise at rest. Writes must go on for as long as most of their
// replicas have room or can get it from the trash, and otherwise be refused. The scenario then waits for the repair.

import { randomUUID } from 'node:crypto';
import { KIB, causeOf } from '../../src/base/index.ts';
import { MAX_KEEP_MS, copyFiles, deleteFiles, setRetention, storeStatus } from '../../src/sdfs/methods.ts';
import { DEFAULT_TIMINGS } from '../../src/sdfs/timings.ts';
import { connectTo } from './clients.ts';
import { readFile, writeFile } from './file-load.ts';
import type { JobLoad } from './job-load.ts';
import type { Machine } from './machine.ts';
import { random, sleep, world } from './world.ts';

const CHECK = 'writes go on while there is room';
const ROOM_CHECK = 'room comes from the trash';
const REPLICAS = 4;
/** A writer asks for 32 KiB more than it needs, so two files of this size must go for one. */
const BULK_BYTES = 40 * KIB;

async function expectWrites(through: Machine, jobs: JobLoad, attempts?: number) {
  const cluster = connectTo(through);
  try {
    await writeFile(cluster, 'crowded', ['first;', 'second;']);
    if ((await readFile(cluster, 'crowded')) !== 'first;second;')
      world.fail(CHECK, 'The file has other bytes.');
    await jobs.runAlone(cluster, attempts);
  } catch (error) {
    world.fail(CHECK, causeOf(error));
  }
}

async function expectReported(through: Machine, full: Machine[], isShort: boolean) {
  const { nodes, underReplicated } = await connectTo(through).call(storeStatus, {});
  const reported = nodes.filter(({ isFull }) => isFull).map(({ address }) => address);
  if (
    `${reported.sort()}` !== `${full.map(({ address }) => address).sort()}` ||
    underReplicated > 0 !== isShort
  )
    world.fail(CHECK, `The status names ${reported} as full, and ${underReplicated} blocks as short.`);
}

async function expectRefusal(through: Machine, full: Machine[]) {
  const outcome = await writeFile(connectTo(through), 'refused', ['none;']).then(
    () => 'It was stored.',
    causeOf,
  );
  if (!full.every(({ address }) => outcome.includes(`${address}: Its disk is full`)))
    world.fail('copies before acknowledging', `Half of a write's replicas had no room. ${outcome}`);
}

export async function fillDisks(jobs: JobLoad) {
  const machines = random.shuffled(world.machines.filter(({ member }) => member));
  const wantedCount = Math.min(REPLICAS, machines.length);
  const mostFullCount = machines.length - (Math.floor(wantedCount / 2) + 1);
  const [last] = machines.slice(-1);
  const voterCount = last.member!.status.voters.length;
  if (voterCount >= 3 && machines.length >= voterCount && random.chance(0.3)) {
    // The node stops at the next entry of its log, and is started again and again.
    world.reach('wholly full node', machines[0].host);
    machines[0].disk.room = 'none';
    await expectWrites(last, jobs);
  } else {
    const full = machines.slice(0, random.between(Math.min(1, mostFullCount), mostFullCount));
    for (const { disk } of full) disk.room = 'reserve';
    if (full.length > 0) world.reach('writes around full nodes', full.map(({ host }) => host).join(' '));
    // The master learns of free space every few seconds, so it may not know yet.
    await sleep(random.pick([0, 6000]));
    await expectWrites(random.pick(machines), jobs, 1);
    await expectReported(last, full, machines.length - full.length < wantedCount);
    const tooMany = machines.slice(0, mostFullCount + 1);
    for (const { disk } of tooMany) disk.room = 'reserve';
    await expectRefusal(random.pick(machines), tooMany);
  }
  for (const { disk } of machines) disk.room = 'plenty';
}

/** Whether every node holds every block, and the trash may grow, so that it is certain what must go. */
export function mayFillWithTrash() {
  return (
    world.machines.filter(({ member }) => member).length <= REPLICAS && DEFAULT_TIMINGS.maxTrashCount > 100
  );
}

/** A write must get its room from the oldest versions that free any, and only as much as it needs. */
export async function fillWithTrash() {
  const machines = world.machines.filter(({ member }) => member);
  const cluster = connectTo(random.pick(machines));
  const call = (method, request: object) => cluster.call(method, { requestId: randomUUID(), ...request });
  const write = (name: string, sizeBytes = BULK_BYTES) => writeFile(cluster, name, [name.padEnd(sizeBytes)]);
  const names = ['shared', 'oldest', 'older', 'newest'];
  const expectKept = (expected: string[]) => {
    const kept = names.filter((name) => world.safety.namespace!.trash.versionsOf(name).length > 0);
    if (`${kept}` !== `${expected}`) world.fail(ROOM_CHECK, `The trash has ${kept}, not ${expected}.`);
  };
  world.reach('disks full of trash');
  try {
    await call(setRetention, { retention: { keepMs: MAX_KEEP_MS } });
    await Promise.all(names.map((name) => write(name)));
    await call(copyFiles, { from: 'shared', to: 'sharer' });
    for (const name of names) await call(deleteFiles, { names: [name] });
    for (const { disk } of machines) disk.capacityBytes = disk.usedBytes;
    const outcome = await write('too large', 4 * BULK_BYTES).then(() => 'It was stored.', causeOf);
    if (!outcome.includes('Its disk is full')) world.fail(ROOM_CHECK, `A write could not fit. ${outcome}`);
    expectKept(names);
    await write('fitting');
    expectKept(['shared', 'newest']);
    for (const [name, text] of Object.entries({ fitting: 'fitting', sharer: 'shared' }))
      if ((await readFile(cluster, name)) !== text.padEnd(BULK_BYTES))
        world.fail('nothing is lost', `${name} has other bytes.`);
  } catch (error) {
    world.fail(ROOM_CHECK, causeOf(error));
  }
  for (const { disk } of machines) disk.capacityBytes = Infinity;
}
