// Follows the trash from entry to entry. The master may drop an old version only with a reason, which is judged
// by the simulator's true time, and must in the end drop all that are due.

import { ClusterState, type ClusterCommand } from '../../src/node/cluster-state.ts';
import { TrashExpiry } from '../../src/sdfs/master/trash-expiry.ts';
import type { Retention } from '../../src/sdfs/methods.ts';
import type { Namespace } from '../../src/sdfs/state/namespace.ts';
import { Trash, type OldVersion } from '../../src/sdfs/state/trash.ts';
import { DEFAULT_TIMINGS } from '../../src/sdfs/timings.ts';
import type { Disk } from './disk.ts';
import { world } from './world.ts';

/** The scenario waits for the trash to empty if it keeps nothing for longer. */
export const SHORT_KEEP_MS = 4000;
/** A request for room can reach the master, or be answered, this long after its writer has stopped waiting. */
const LATE_MS = 10_000;

interface TrashEntry {
  sinceMs: number;
  /** The master may act on a setting that has just been changed, so the least since the version was trashed counts. */
  keepMs: number;
  wasTooMany: boolean;
  wasOnFullDisk?: boolean;
}

export interface TrashListener {
  dropped(versions: OldVersion[]): void;
  set(retention: Retention): void;
}

const keyOf = ({ file, removal }: OldVersion) => `${file.name},${removal.serial}`;

export class TrashChecks {
  retention = new Trash().header.retention;
  listener: TrashListener | undefined;
  /** The blocks of open uploads that a disk had no room for, and until when that is a reason to make room there. */
  readonly #refusals: { blockId?: string; disk: Disk; untilMs: number }[] = [];
  readonly #entries = new Map<string, TrashEntry>();
  #lastIndex = 0;

  noteRefusal(blockId: string, disk: Disk) {
    // Repair is no reason to drop anything.
    if (world.safety.namespace?.statusOfBlock(blockId) === 'uploading')
      this.#refusals.push({ blockId, disk, untilMs: Infinity });
  }

  /** A task that no other disk could take is a reason too. Call what this returns once its node has stopped asking. */
  noteScratchRequest() {
    const request = { disk: world.running.machine.disk, untilMs: Infinity };
    const end = () => {
      request.untilMs = Math.min(request.untilMs, world.clock.nowMs + LATE_MS);
    };
    this.#refusals.push(request);
    world.running.exitListeners.add(end);
    world.reach('room asked for a task');
    return end;
  }

  /** Call it when the master chooses versions to drop, which may be long before the entry takes effect. */
  noteChoice(versions: readonly OldVersion[]) {
    const fullNodeIds = this.#refusals
      .filter(({ untilMs }) => untilMs > world.clock.nowMs)
      .map(({ disk }) => disk.nodeId);
    for (const version of versions) {
      const entry = this.#entries.get(keyOf(version));
      const holderIds = version.file.blocks.flatMap(({ group }) => group.holderIds);
      if (entry && holderIds.some((id) => fullNodeIds.includes(id))) entry.wasOnFullDisk = true;
    }
  }

  /** Only the first node to apply an entry is watched. That is the moment at which the entry takes effect. */
  around<Result>(namespace: Namespace, command: ClusterCommand, index: number, apply: () => Result) {
    if (index <= this.#lastIndex || !world.isWithinPromise) return apply();
    this.#lastIndex = index;
    const { trash } = namespace;
    if (command.type === 'sdfs.drop-versions') {
      const keys = command.versions.map(String);
      const versions = [...trash.oldestFirst()].filter((version) => keys.includes(keyOf(version)));
      if (versions.length < keys.length) world.reach('chosen version already gone');
      for (const version of versions) this.#checkDrop(version);
      this.listener?.dropped(versions);
    }
    const result = apply();
    this.retention = trash.header.retention;
    if (command.type === 'sdfs.set-retention') this.listener?.set(this.retention);
    this.#noteEntries(trash);
    for (const refusal of this.#refusals)
      if (
        refusal.blockId &&
        refusal.untilMs === Infinity &&
        namespace.statusOfBlock(refusal.blockId) !== 'uploading'
      )
        refusal.untilMs = world.clock.nowMs + LATE_MS;
    return result;
  }

  #noteEntries(trash: Trash) {
    const { keepMs, maxVersions } = this.retention;
    let excessCount = trash.total.fileCount - DEFAULT_TIMINGS.maxTrashCount;
    for (const version of trash.oldestFirst()) {
      const key = keyOf(version);
      const entry = this.#entries.get(key) ?? { sinceMs: world.clock.nowMs, keepMs, wasTooMany: false };
      this.#entries.set(key, entry);
      entry.keepMs = Math.min(entry.keepMs, keepMs);
      if (excessCount-- > 0 || !version.history.versions.slice(-maxVersions).includes(version))
        entry.wasTooMany = true;
    }
  }

  #checkDrop(version: OldVersion) {
    const { sinceMs, keepMs, wasTooMany, wasOnFullDisk } = this.#entries.get(keyOf(version))!;
    const fastestRate = Math.max(...world.machines.map(({ clockRate }) => clockRate));
    const ageMs = world.clock.nowMs - sinceMs;
    if (wasTooMany || wasOnFullDisk || ageMs * fastestRate >= keepMs) return;
    world.fail(
      'old versions stay',
      `A version of ${version.file.name} was dropped after ${Math.round(ageMs)} of its ${keepMs} ms.`,
    );
  }
}

export function hookTrashChecks() {
  const { apply } = ClusterState.prototype;
  ClusterState.prototype.apply = function (command, position) {
    return world.trashChecks.around(this.namespace, command, position.index, () =>
      apply.call(this, command, position),
    );
  };
  const { drop } = TrashExpiry.prototype;
  TrashExpiry.prototype.drop = function (versions, ...rest) {
    world.trashChecks.noteChoice(versions);
    return drop.call(this, versions, ...rest);
  };
}

/** Says what the trash or the Raft log still has too long. The cluster must have no uploads, jobs or readers left. */
export function overdue({ files, trash, blocks, holds }: Namespace) {
  const { keepMs, maxVersions } = trash.header.retention;
  const old = [...trash.oldestFirst()];
  const mostCount = keepMs <= SHORT_KEEP_MS ? 0 : DEFAULT_TIMINGS.maxTrashCount;
  if (old.length > mostCount) return `The trash has ${old.length} versions, and keeps them for ${keepMs} ms.`;
  const crowded = old.find(({ history }) => history.versions.length > maxVersions);
  if (crowded) return `${crowded.file.name} has more than ${maxVersions} old versions.`;
  const used = new Set([...files.all(), ...old.map(({ file }) => file)].flatMap((file) => file.blocks));
  // Only kept work has objects by now, and it is cleared before the last check.
  if (holds.objectTotal.fileCount > 0) return undefined;
  const stray = [...blocks.groups()].flatMap((group) => [...group.blocks]).find((block) => !used.has(block));
  return stray && `The log lists ${stray.id}, which no file or old version has.`;
}
