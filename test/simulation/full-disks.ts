// A spell of full disks in a cluster that is otherwise at rest. Writes must go on for as long as most of their
// replicas have room, and be refused by name once they have not. The scenario then waits for the repair.

import { causeOf } from '../../src/base/index.ts';
import { storeStatus } from '../../src/sdfs/index.ts';
import { connectTo } from './clients.ts';
import { readFile, writeFile } from './file-load.ts';
import type { JobLoad } from './job-load.ts';
import type { Machine } from './machine.ts';
import { sleep, world } from './world.ts';

const CHECK = 'writes go on while there is room';
const REPLICAS = 4;

async function expectWrites(through: Machine, jobs: JobLoad, attempts?: number) {
  const cluster = connectTo(through);
  try {
    await writeFile(cluster, 'crowded', ['first;', 'second;']);
    if ((await readFile(cluster, 'crowded')) !== 'first;second;')
      world.fail(CHECK, 'The file has other bytes.');
    await jobs.act(cluster, attempts);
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
  const machines = world.shuffled(world.machines.filter(({ seat }) => seat));
  const wantedCount = Math.min(REPLICAS, machines.length);
  const mostFullCount = machines.length - (Math.floor(wantedCount / 2) + 1);
  const [last] = machines.slice(-1);
  const voterCount = last.seat!.status.voters.length;
  if (voterCount >= 3 && machines.length >= voterCount && world.chance(0.3)) {
    // The node stops at the next entry of its log, and is started again and again.
    world.reach('wholly full node', machines[0].host);
    machines[0].disk.room = 'none';
    await expectWrites(last, jobs);
  } else {
    const full = machines.slice(0, world.between(Math.min(1, mostFullCount), mostFullCount));
    for (const { disk } of full) disk.room = 'reserve';
    if (full.length > 0) world.reach('writes around full nodes', full.map(({ host }) => host).join(' '));
    // The master learns of free space every few seconds, so it may not know yet.
    await sleep(world.pick([0, 6000]));
    await expectWrites(world.pick(machines), jobs, 1);
    await expectReported(last, full, machines.length - full.length < wantedCount);
    const tooMany = machines.slice(0, mostFullCount + 1);
    for (const { disk } of tooMany) disk.room = 'reserve';
    await expectRefusal(world.pick(machines), tooMany);
  }
  for (const { disk } of machines) disk.room = 'plenty';
}
