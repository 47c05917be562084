// How the machines come to be one cluster, and the check that they are never two.

import type { Machine } from './machine.ts';
import { random, sleep, world } from './world.ts';

/** As `deploy/node.toml` has it: every machine may found, and the list is the same on all. */
export async function startFromSharedConfig() {
  const { machines, network, clock } = world;
  world.reach('shared config');
  world.hasSharedConfig = true;
  const afterSomeTime = (action: () => unknown) =>
    clock.after(random.between(0, random.pick([5, 1000, 5000])), action);
  if (random.chance(0.5)) {
    const side = random.shuffled(machines).slice(0, random.between(1, machines.length));
    const isOneWay = random.chance(0.3);
    const isCut = (from: Machine, to: Machine) =>
      side.includes(from) !== side.includes(to) && (!isOneWay || side.includes(from));
    world.reach('first start in a partition', side.map(({ host }) => host).join(' '));
    network.cuts.add(isCut);
    clock.after(random.between(1, 8000), () => network.cuts.delete(isCut));
  }
  for (const machine of machines) afterSomeTime(() => machine.start());
  while (machines.some(({ process }) => !process) || network.cuts.size > 0) await sleep(50);
}

/** As `dev` does it: one machine founds with no list, and the others join. */
export async function startFromOneFounder() {
  world.machines[0].start({ introducer: true });
  await sleep(50);
  for (const machine of world.machines) machine.start();
}

/** When a node opens its log as a member. No fault empties the last disk of a cluster, so an earlier one would show. */
export function checkOneCluster(clusterId: string) {
  const rival = world.machines.find(({ disk }) => disk.clusterId !== '' && disk.clusterId !== clusterId);
  if (!rival) return;
  const { host } = world.running.machine;
  world.fail('one cluster', `${host} is in ${clusterId}, and ${rival.host} in ${rival.disk.clusterId}.`);
}
