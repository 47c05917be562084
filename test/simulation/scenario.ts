// One seed's scenario: a cluster forms, clients work on it through overlapping faults, and it must then settle.

import { causeOf } from '../../src/base/index.ts';
import { join, recover } from '../../src/client/cluster-methods.ts';
import { FairShare, MAX_WAIT_FOR_SLOT_MS } from '../../src/jobs/fair-share.ts';
import { DEFAULT_SETTINGS } from '../../src/raft/settings.ts';
import { deliver } from '../../src/raft/transport.ts';
import { DEFAULT_TIMINGS } from '../../src/sdfs/timings.ts';
import { AppendLoad } from './append-load.ts';
import { holdEverySlot, mayHoldEverySlot } from './busy-slots.ts';
import { Client, command, connectTo } from './clients.ts';
import { MOST_NODES, FaultInjector, addMachine } from './faults.ts';
import { FileLoad } from './file-load.ts';
import { fillDisks, fillWithTrash, mayFillWithTrash } from './full-disks.ts';
import { JobLoad } from './job-load.ts';
import { clearKeptWork } from './kept-work.ts';
import type { Machine } from './machine.ts';
import { checkStatesAgree, findUnsettled } from './settling.ts';
import { VersionLoad } from './version-load.ts';
import { random, sleep, world, type Failure } from './world.ts';

const MAX_WAIT_MS = 240_000;
const POLL_INTERVAL_MS = 250;
const SHIPPED = {
  settings: { ...DEFAULT_SETTINGS },
  timings: { ...DEFAULT_TIMINGS },
  schema: deliver.request,
  maxWaitForSlotMs: MAX_WAIT_FOR_SLOT_MS,
};

/** Most seeds shrink the sizes and waits, so that a short run has snapshots, expiries and scrubs. */
function chooseSettings() {
  Object.assign(DEFAULT_SETTINGS, SHIPPED.settings);
  // A block that lands long after its upload has ended waits for this pass, which is otherwise hourly.
  Object.assign(DEFAULT_TIMINGS, SHIPPED.timings, { reconcileEveryMs: 60_000 });
  deliver.request = SHIPPED.schema;
  world.maxWaitForSlotMs = random.chance(0.1) ? SHIPPED.maxWaitForSlotMs : random.pick([300, 1000]);
  // The bundle has this function, which `stand-ins.ts` adds.
  (FairShare as unknown as { setMaxWait(waitMs: number): void }).setMaxWait(world.maxWaitForSlotMs);
  if (random.chance(0.02)) return;
  // Checking the log's messages against their schema takes a tenth of a run.
  deliver.request = { safeParse: (data) => ({ data }) };
  Object.assign(DEFAULT_SETTINGS, {
    tickMs: random.pick([50, 100, 200, 200, 200]),
    compactionBytes: random.pick([3000, 20_000, 1e6]),
    retainedBytes: random.pick([0, 2000]),
    pieceLength: random.pick([1500, 1e5]),
    batchBytes: random.pick([1, 1, 1000, 1e5]),
  });
  Object.assign(DEFAULT_TIMINGS, {
    leaseMs: 7000,
    graceMs: random.pick([300, 1500]),
    compactEveryMs: random.pick([200, 1000]),
    scrubRestMs: random.pick([4000, 8000]),
    maxTrashCount: random.pick([2, 5, 1e6, 1e6, 1e6]),
  });
}

async function waitUntilNone(findProblem: () => Failure | undefined, onPoll = () => {}) {
  const deadlineMs = world.clock.nowMs + MAX_WAIT_MS;
  for (let failure; (failure = findProblem()); await sleep(POLL_INTERVAL_MS)) {
    if (world.clock.nowMs > deadlineMs) return world.fail(failure.check, failure.message);
    onPoll();
  }
}

/** Starts as `deploy/node.toml` does: every machine may found a cluster, and all have the same list. */
async function startFromSharedConfig() {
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

/** Starts as `dev` does: one machine founds the cluster with no list, and the others join. */
async function startFromOneFounder() {
  world.machines[0].start({ introducer: true });
  await sleep(50);
  for (const machine of world.machines) machine.start();
}

async function formCluster() {
  const nodeCount = random.chance(0.08)
    ? random.between(6, MOST_NODES)
    : random.pick([1, 2, 3, 3, 3, 3, 4, 4, 5, 5]);
  world.network.latencyMs = random.pick([0.5, 2, 20]);
  world.network.setFaults();
  const drift = random.pick([0, 0.001, 0.1]);
  if (drift > 0) world.reach('clock drift', `up to ${drift}`);
  const machines = Array.from({ length: nodeCount }, addMachine);
  for (const machine of machines) machine.clockRate = 1 + drift * (2 * random.fraction() - 1);
  if (random.chance(0.5)) await startFromSharedConfig();
  else await startFromOneFounder();
  await waitUntilNone(() =>
    machines[0].member ? undefined : { check: 'one cluster', message: 'None is founded.' },
  );
  // In some seeds the faults begin while the voters are still being chosen.
  await (random.chance(0.2) ? sleep(200) : waitUntilNone(findUnsettled));
}

/** Does what the manual tells an operator to: start what is down, rejoin or retire what has left, recover a lost majority. */
function operator() {
  let pollCount = 0;
  return () => {
    const inService = world.machines.filter(({ isRetired }) => !isRetired);
    for (const machine of inService) machine.start();
    if (++pollCount % 16 !== 0) return;
    for (const machine of inService.filter(({ lastMember, member }) => lastMember && !member)) {
      if (random.chance(0.5)) command(machine, join);
      else {
        machine.isRetired = true;
        machine.kill({ losesPower: true });
      }
    }
    const members = inService.filter(({ member }) => member);
    if (pollCount % 32 === 16 && members.length > 0 && !members.some(({ member }) => member!.isMaster)) {
      const machine = random.pick(members);
      world.reach('recover', machine.host);
      command(machine, recover);
    }
  };
}

export async function playScenario() {
  chooseSettings();
  world.mayBreakPromise = random.chance(0.06);
  await formCluster();
  const [files, versions, jobs] = [new FileLoad(), new VersionLoad(), new JobLoad()];
  const versionShare = random.pick([0, 0.25, 0.6]);
  world.isInjectingFaults = true;
  const jobClients = ['dee', 'dan', 'dot'].slice(0, random.pick([0, 0, 1, 1, 2, 3]));
  // Seeds with many jobs do less with files, so that they cost about as much as the others.
  const restMs = jobClients.length > 1 ? 4000 : random.pick([600, 2000]);
  const clients = ['ann', 'bob', 'cy'].map(
    (name) =>
      new Client(name, {
        restMs,
        atOnce: 3,
        act: (cluster) => (random.chance(versionShare) ? versions : files).act(cluster),
      }),
  );
  for (const name of jobClients)
    clients.push(new Client(name, { restMs: 4000, atOnce: 1, act: (cluster) => jobs.act(cluster) }));
  const appends = new AppendLoad();
  if (random.chance(0.35))
    clients.push(new Client('eve', { restMs: 600, atOnce: 3, act: (cluster) => appends.act(cluster) }));
  await new FaultInjector(clients).run(random.between(3000, random.pick([8000, 8000, 20_000])));
  world.faultsEndedMs = world.clock.nowMs;

  const waiting = () => clients.find(({ waitingCount }) => waitingCount > 0);
  const findProblem = () =>
    findUnsettled() ??
    (waiting() && { check: 'clients are answered', message: `${waiting()!.machine.host} waits.` });
  await waitUntilNone(findProblem, operator());
  if (!world.failure && world.isWithinPromise && jobClients.length > 0 && random.chance(0.3)) {
    await jobs.expectReuse(connectTo(random.pick(world.machines.filter(({ member }) => member))));
    await waitUntilNone(findUnsettled, operator());
  }
  if (!world.failure && world.isWithinPromise && mayHoldEverySlot() && random.chance(0.1)) {
    await holdEverySlot(jobs);
    await waitUntilNone(findUnsettled, operator());
  }
  if (!world.failure && world.isWithinPromise && random.chance(0.15)) {
    await fillDisks(jobs);
    await waitUntilNone(findUnsettled, operator());
  }
  if (!world.failure) {
    await clearKeptWork();
    await waitUntilNone(findUnsettled, operator());
  }
  if (!world.failure && world.isWithinPromise && mayFillWithTrash() && random.chance(0.15)) {
    await fillWithTrash();
    await waitUntilNone(findUnsettled, operator());
  }
  if (world.failure) return;
  checkStatesAgree();
  const cluster = connectTo(random.pick(world.machines.filter(({ member }) => member)));
  try {
    await jobs.check(cluster);
    if (!world.isWithinPromise) return;
    await Promise.all(files.names().map(([pair, side]) => files.get(cluster, pair, side)));
    await versions.check(cluster);
    await appends.check(cluster);
  } catch (error) {
    world.fail('nothing is lost', causeOf(error));
  }
  files.checkHistories();
}
