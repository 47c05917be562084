// Faults that destroy data. They look at the disks first, and hold back where no system could keep its promise.

import { Disk, hasEntry } from './disk.ts';
import { localRunsOf } from './executor-checks.ts';
import type { Machine } from './machine.ts';
import { random, world } from './world.ts';

function othersThan(machine: Machine) {
  return world.machines.filter(
    (other) => other !== machine && !other.isRetired && !other.wasAskedToLeave && other.disk.nodeId,
  );
}

function isSpare(blockId: string, machine: Machine) {
  const { namespace } = world.safety;
  if (namespace?.statusOfBlock(blockId) === 'garbage') return true;
  const keepers = othersThan(machine).filter(({ disk }) => disk.hasSound(blockId));
  if (!namespace?.blocks.get(blockId)) return keepers.length >= 2;
  // A leaving node's replica may be about to go, on the strength of this one.
  const neededCount = world.machines.some(({ wasAskedToLeave }) => wasAskedToLeave) ? 2 : 1;
  return (
    keepers.filter((keeper) => namespace.blocks.holds(keeper.disk.nodeId, blockId)).length >= neededCount
  );
}

function hasAllCommitted({ disk: { log } }: Machine) {
  const { index, entry, epoch } = world.safety.newest!;
  return log?.state.isFilled && log.state.lineage!.epoch >= epoch && hasEntry(log, index, entry.term);
}

/** Whether it did. The machine is left without power. */
export function wipe(machine: Machine) {
  const mayGo =
    [...machine.disk.blocks.keys()].every((id) => isSpare(id, machine)) &&
    othersThan(machine).some(hasAllCommitted);
  if (!mayGo) return false;
  world.reach('wiped disk', machine.host);
  machine.kill({ losesPower: true });
  machine.disk = new Disk();
  machine.wasAskedToLeave = false;
  return true;
}

/** Something that cleans up temporary files takes a file of runs from under the node. */
export function deleteLocalRuns(machine: Machine) {
  const path = random.pick(localRunsOf(machine));
  if (path === undefined) return;
  world.reach('local runs deleted', `${path} on ${machine.host}`);
  machine.disk.files.delete(path);
}

export function damageBlock(machine: Machine) {
  const { blocks, rottenIds } = machine.disk;
  const id = random.pick([...blocks.keys()].filter((each) => !rottenIds.has(each)));
  if (id === undefined || !isSpare(id, machine)) return;
  world.reach('damaged block', `${id} on ${machine.host}`);
  if (random.chance(0.3)) return void blocks.delete(id);
  const record = blocks.get(id)!;
  record[random.between(0, record.length - 1)] ^= 1 << random.between(0, 7);
  rottenIds.add(id);
}
