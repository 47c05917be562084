// The faults, which come at random and pass after a while. A seed has only some kinds, so that each kind also gets
// runs in which it is frequent.

import { becomeMaster, becomeWorker, leave, recover } from '../../src/client/cluster-methods.ts';
import type { Message } from '../../src/raft/messages.ts';
import { command, type Client } from './clients.ts';
import type { Path } from './coverage.ts';
import { Disk, hasEntry } from './disk.ts';
import { localRunsOf } from './executor-checks.ts';
import { Machine } from './machine.ts';
import { random, sleep, world } from './world.ts';

export const MOST_NODES = 12;

export function addMachine() {
  const machine = new Machine(`n${world.machines.length + 1}`);
  world.machines.push(machine);
  world.addresses.push(machine.address);
  return machine;
}

const inService = () => world.machines.filter(({ isRetired }) => !isRetired);
const master = () => world.machines.find(({ member }) => member?.isMaster);
const victim = () => (random.chance(0.4) && master()) || random.pick(inService());
const faultDurationMs = () => random.between(20, random.pick([500, 3000, 9000]));
const some = <Item>(items: Item[]) =>
  random.shuffled(items).slice(0, random.between(1, Math.ceil(items.length / 2)));
const named = (machines: Machine[]) => machines.map(({ host }) => host).join(' ');

export class FaultInjector {
  readonly #clients: Client[];
  readonly #pendingUndos = new Set<() => void>();
  #lastIsolatedTerm = 0;

  constructor(clients: Client[]) {
    this.#clients = clients;
  }

  async run(durationMs: number) {
    const kinds = Object.values(this.#faults).filter(() => random.chance(0.4));
    if (world.mayBreakPromise) kinds.push(() => this.#recoverUnsafely());
    const restMs = random.pick([400, 1200, 3000]);
    const endMs = world.clock.nowMs + durationMs;
    await sleep(random.between(0, 1500));
    world.isBeforeFaults = false;
    while (world.clock.nowMs < endMs) {
      random.pick(kinds)?.();
      await sleep(random.between(1, restMs));
    }
    if (random.chance(0.15)) this.#loseMajority();
    world.isInjectingFaults = false;
    world.trace('The faults stop.');
    for (const undo of this.#pendingUndos) undo();
    this.#pendingUndos.clear();
  }

  readonly #faults = {
    unreliableNetwork: () => {
      const odds = () => random.pick([0, 0.02, 0.1, 0.3]);
      const lateMs = [0, random.pick([30, 300, 2500])] as const;
      const faults = { loss: odds(), duplication: odds(), resets: odds() / 2, lateness: odds(), lateMs };
      world.network.setFaults(faults);
      world.trace(`unreliable network: ${JSON.stringify(faults)}`);
      this.#until(2 * faultDurationMs(), () => world.network.setFaults());
    },
    partition: () =>
      this.#split('partition', some([...inService(), ...this.#clients.map(({ machine }) => machine)])),
    isolation: () =>
      this.#split('master isolated', [
        master() ?? victim(),
        ...some(this.#clients).map(({ machine }) => machine),
      ]),
    oneWay: () => {
      const side = random.chance(0.5) ? [victim()] : some(inService());
      const isDeaf = random.chance(0.5);
      const isCut = (from: Machine, to: Machine) =>
        side.includes(to) === isDeaf && side.includes(from) !== isDeaf;
      this.#cut('one-way partition', `${named(side)} cannot ${isDeaf ? 'hear' : 'speak'}`, isCut);
    },
    links: () => {
      const [one, others] = [victim(), some(inService())];
      const isCut = (from: Machine, to: Machine) =>
        (from === one && others.includes(to)) || (to === one && others.includes(from));
      this.#cut('cut links', `${one.host} from ${named(others)}`, isCut);
    },
    crash: () => this.#crash(victim()),
    powerCut: () => {
      const machines = random.chance(0.4) ? inService() : some(inService());
      world.reach('power cut', named(machines));
      for (const machine of machines) this.#crash(machine);
    },
    restart: () => {
      const machine = victim();
      world.reach('restart', machine.host);
      machine.stop();
      this.#until(faultDurationMs(), () => machine.start());
    },
    // A crash just after a node has granted a vote or acknowledged entries shows whether it had fsynced them.
    crashAfterAcknowledging: () =>
      this.#watch(faultDurationMs(), (from, { body }) => {
        if (!random.chance({ 'vote-granted': 0.5, stored: 0.01 }[body.type] ?? 0)) return;
        world.reach('crash after a promise');
        this.#soon(() => this.#crash(from, random.between(1, 100)));
      }),
    // Masters that each get a few entries to a few nodes leave Raft logs that conflict.
    isolateNewMasters: () =>
      this.#watch(random.between(2000, 12_000), (from, { body }) => {
        if (
          body.type !== 'append' ||
          body.entries.length === 0 ||
          this.#lastIsolatedTerm >= from.member!.status.term
        )
          return;
        if (!random.chance(body.entries.at(-1)!.kind === 'no-op' ? 0.7 : 0.1)) return;
        this.#lastIsolatedTerm = from.member!.status.term;
        const side = [from, ...(random.chance(0.3) ? [random.pick(inService())] : [])];
        this.#split('new master isolated', side, random.between(1500, 3000));
      }),
    // Runs that are lost once some juices have read them are the hardest to count once.
    loseRuns: () =>
      this.#watch(random.between(2000, 12_000), (_from, { body }) => {
        const hasJuiceCommit = body.entries?.some(({ json }) => json?.includes('"phase":"juice"'));
        if (!hasJuiceCommit || !random.chance(0.2)) return;
        const holder = random.pick(inService().filter((machine) => localRunsOf(machine).length > 0));
        if (holder) this.#soon(() => this.#crash(holder, random.between(1, 1000)));
      }),
    deleteRuns: () =>
      this.#watch(random.between(2000, 12_000), (_from, { body }) => {
        const hasCommit = body.entries?.some(({ json }) => json?.includes('"type":"jobs.progress"'));
        if (hasCommit && random.chance(0.2)) this.#soon(() => some(inService()).forEach(deleteLocalRuns));
      }),
    pause: () => {
      const { host, process } = victim();
      const durationMs = faultDurationMs();
      if (!process) return;
      world.reach('pause', `${host} for ${durationMs} ms`);
      process.pausedUntilMs = Math.max(process.pausedUntilMs, world.clock.nowMs + durationMs);
    },
    clockJump: () => {
      const machine = victim();
      machine.wallOffsetMs += random.between(-1, 1) * random.pick([2000, 3_600_000, 100_000_000]);
      world.reach('clock jump', `${machine.host} to ${machine.wallOffsetMs} ms`);
    },
    slowDisk: () => {
      const { host, disk } = victim();
      const usualMs = random.pick([1, 5]);
      disk.fsyncMs = random.pick([50, 300, 2000]);
      world.reach('slow disk', `${host}, ${disk.fsyncMs} ms`);
      this.#until(faultDurationMs(), () => (disk.fsyncMs = usualMs));
    },
    fullDisk: () => {
      const { host, disk } = victim();
      disk.room = random.pick(['reserve', 'none']);
      world.reach('full disk', `${host} has ${disk.room}`);
      this.#until(faultDurationMs(), () => (disk.room = 'plenty'));
    },
    // Unlike a disk that another program has filled, these get room back when blocks are deleted.
    smallDisks: () => {
      const machines = random.chance(0.6) ? inService() : some(inService());
      const disks = machines.map(({ disk }) => disk);
      for (const disk of disks) disk.capacityBytes = disk.usedBytes + random.between(0, 60);
      world.reach('small disks', named(machines));
      this.#until(2 * faultDurationMs(), () => disks.forEach((disk) => (disk.capacityBytes = Infinity)));
    },
    wipe: () => random.chance(0.4) && this.#replace(victim()),
    // The first machine may found a cluster, and with the others down nobody can tell it that one exists.
    emptyFirst: () => {
      const [first, ...others] = world.machines;
      if (first.isRetired || random.chance(0.5) || !wipe(first)) return;
      world.reach('first node emptied, all down');
      const downMs = random.between(1, 500);
      this.#until(downMs, () => first.start());
      for (const machine of others) this.#crash(machine, downMs + faultDurationMs());
    },
    damage: () => some(inService()).forEach(damageBlock),
    join: () => {
      if (world.machines.length === MOST_NODES || random.chance(0.6)) return;
      const machine = addMachine();
      world.reach('join', machine.host);
      machine.start();
    },
    leave: () => {
      const machine = victim();
      if (
        inService().filter((other) => other.member && !other.wasAskedToLeave).length < 2 ||
        random.chance(0.5)
      )
        return;
      world.reach('leave', machine.host);
      machine.wasAskedToLeave = true;
      command(machine, leave);
    },
    handOver: () => {
      const machine = victim();
      world.reach('change of master', machine.host);
      command(machine, machine.member?.isMaster ? becomeWorker : becomeMaster);
    },
    killClient: () => {
      const client = random.pick(this.#clients);
      world.reach('client killed', client.machine.host);
      client.killAndReplace();
    },
  };

  #until(durationMs: number, undo: () => unknown) {
    if (!world.isInjectingFaults) return void undo();
    this.#pendingUndos.add(undo);
    world.clock.after(durationMs, () => this.#pendingUndos.delete(undo) && undo());
  }

  /** Defers a fault until after the running event, which may belong to the process that it kills. */
  #soon(fault: () => void) {
    world.clock.after(random.fraction(), () => world.isInjectingFaults && fault());
  }

  #watch(durationMs: number, onMessage: (from: Machine, message: Message) => void) {
    world.safety.watchers.add(onMessage);
    this.#until(durationMs, () => world.safety.watchers.delete(onMessage));
  }

  #cut(
    path: Path,
    detail: string,
    isCut: (from: Machine, to: Machine) => boolean,
    durationMs = faultDurationMs(),
  ) {
    world.reach(path, `${detail} for ${durationMs} ms`);
    world.network.cuts.add(isCut);
    this.#until(durationMs, () => world.network.cuts.delete(isCut));
  }

  #split(path: Path, side: Machine[], durationMs?: number) {
    this.#cut(path, named(side), (from, to) => side.includes(from) !== side.includes(to), durationMs);
  }

  #crash(machine: Machine, downMs = faultDurationMs()) {
    if (!machine.process) return;
    const losesPower = random.chance(0.5);
    world.reach('crash', `${machine.host} for ${downMs} ms${losesPower ? ', without power' : ''}`);
    machine.kill({ losesPower });
    this.#until(downMs, () => machine.start());
  }

  /** The machine comes back with an empty disk, or never. */
  #replace(machine: Machine) {
    if (!wipe(machine)) return;
    machine.isRetired = random.chance(0.4);
    this.#until(faultDurationMs(), () => machine.start());
  }

  #loseMajority() {
    const voterIds = master()?.member!.status.voters ?? [];
    const voters = random.shuffled(inService().filter(({ member }) => voterIds.includes(member?.id)));
    if (voters.length === 0) return;
    world.reach('majority lost');
    for (const machine of voters.slice(0, Math.ceil(voterIds.length / 2))) this.#replace(machine);
  }

  /** Runs `recover` in a partition, which docs/failures.md warns against. Writes may be lost, but the cluster must mend. */
  #recoverUnsafely() {
    const side = some(inService());
    world.isWithinPromise = false;
    this.#split('unsafe recover', side, random.between(3500, 9000));
    command(side[0], recover);
  }
}

// The faults below destroy data. They look at the disks first, and do nothing if they would take the last copy.

function othersThan(machine: Machine) {
  return world.machines.filter(
    (other) => other !== machine && !other.isRetired && !other.wasAskedToLeave && other.disk.nodeId,
  );
}

function hasOtherReplicas(blockId: string, machine: Machine) {
  const { namespace } = world.safety;
  if (namespace?.statusOfBlock(blockId) === 'garbage') return true;
  const holders = othersThan(machine).filter(({ disk }) => disk.hasSound(blockId));
  if (!namespace?.blocks.get(blockId)) return holders.length >= 2;
  // A leaving node may be about to drop its replica because this one exists, so one more is needed then.
  const neededCount = world.machines.some(({ wasAskedToLeave }) => wasAskedToLeave) ? 2 : 1;
  return (
    holders.filter((holder) => namespace.blocks.holds(holder.disk.nodeId, blockId)).length >= neededCount
  );
}

function hasAllCommitted({ disk: { log } }: Machine) {
  const { index, entry, epoch } = world.safety.newest!;
  return log?.state.isFilled && log.state.lineage!.epoch >= epoch && hasEntry(log, index, entry.term);
}

/** Empties a machine's disk if that loses nothing, and returns whether it did. The machine is left without power. */
function wipe(machine: Machine) {
  const mayGo =
    [...machine.disk.blocks.keys()].every((id) => hasOtherReplicas(id, machine)) &&
    othersThan(machine).some(hasAllCommitted);
  if (!mayGo) return false;
  world.reach('wiped disk', machine.host);
  machine.kill({ losesPower: true });
  machine.disk = new Disk();
  machine.wasAskedToLeave = false;
  return true;
}

/** Something that cleans up temporary files takes a file of runs from under the node. */
function deleteLocalRuns(machine: Machine) {
  const path = random.pick(localRunsOf(machine));
  if (path === undefined) return;
  world.reach('local runs deleted', `${path} on ${machine.host}`);
  machine.disk.files.delete(path);
}

function damageBlock(machine: Machine) {
  const { blocks, rottenIds } = machine.disk;
  const id = random.pick([...blocks.keys()].filter((each) => !rottenIds.has(each)));
  if (id === undefined || !hasOtherReplicas(id, machine)) return;
  world.reach('damaged block', `${id} on ${machine.host}`);
  if (random.chance(0.3)) return void blocks.delete(id);
  const record = blocks.get(id)!;
  record[random.between(0, record.length - 1)] ^= 1 << random.between(0, 7);
  rottenIds.add(id);
}
