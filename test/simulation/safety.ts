// The checks that hold at every moment, and the hooks in the product that feed them.

import { isRpcError } from '../../src/net/method.ts';
import { LocalMember } from '../../src/node/local-member.ts';
import { Applier } from '../../src/raft/applier.ts';
import type { Entry, Message } from '../../src/raft/messages.ts';
import type { Stored } from '../../src/raft/protocol.ts';
import { RaftTransport } from '../../src/raft/transport.ts';
import { BlockStore } from '../../src/sdfs/blocks/store.ts';
import type { Namespace } from '../../src/sdfs/state/namespace.ts';
import { Invariants } from '../raft/simulation/invariants.ts';
import { count } from './coverage.ts';
import { hasEntry, lastIndexOf, type Disk } from './disk.ts';
import type { Machine } from './machine.ts';
import { world } from './world.ts';

const COPIES = 4;

interface Committed {
  epoch: number;
  index: number;
  entry: Entry;
}

export class SafetyChecks {
  /** The last entry that any node has applied. */
  newest: Committed | undefined;
  /** Each is called with every Raft message as it leaves a node. */
  readonly watchers = new Set<(from: Machine, message: Message) => void>();
  #newestNamespace: Namespace | undefined;
  readonly #raft = new Invariants();
  readonly #applied = new Map<string, Entry>();
  /** The entries that commit files, by upload id. */
  readonly #fileCommits = new Map<string, Committed>();
  /** The disks that have ever fsynced a block, those that had no room for it, and the furthest that each disk's log has gone. */
  readonly #replicas = new Map<string, Set<Disk>>();
  readonly #refusals = new Map<string, Set<Disk>>();
  readonly #lastIndexes = new Map<Disk, number>();

  /** The namespace is as of the newest entry, even if the node that applied it has died since. */
  get namespace() {
    return this.#newestNamespace;
  }

  checkLog(disk: Disk, before: Stored) {
    const log = disk.log!;
    this.#lastIndexes.set(disk, Math.max(this.#lastIndexes.get(disk) ?? 0, lastIndexOf(log)));
    // What was committed before this write has been checked then.
    const isSameBase =
      log.snapshot === before.snapshot && log.state.lineage?.nonce === before.state.lineage?.nonce;
    const checkedCount = isSameBase ? Math.max(before.state.commitIndex - (log.snapshot?.index ?? 0), 0) : 0;
    const last = log.entries[checkedCount - 1];
    const snapshot = last ? { index: before.state.commitIndex, term: last.term } : log.snapshot;
    const lastBefore = before.entries.at(-1);
    if (isSameBase && lastBefore && log.entries[before.entries.length - 1] !== lastBefore)
      count('uncommitted entry replaced');
    this.#checking('committed entries stay', () =>
      this.#raft.checkDisk({ ...log, snapshot, entries: log.entries.slice(last ? checkedCount : 0) }),
    );
  }

  checkMessage(to: string, message: Message) {
    const { machine } = world.running;
    const check =
      message.body.type === 'stored' ? 'fsync before acknowledging' : 'one master and one vote a term';
    this.#checking(check, () =>
      this.#raft.checkMessage(machine.lastMember!.id, to, message, machine.disk.log!),
    );
    for (const watch of this.watchers) watch(machine, message);
  }

  checkApplied(committed: Committed) {
    const { epoch, index, entry } = committed;
    const key = `${epoch}.${index}`;
    const first = this.#applied.get(key);
    if (first) {
      if (world.isWithinPromise && (first.term !== entry.term || first.json !== entry.json))
        world.fail(
          'committed entries stay',
          `Entry ${key} was ${JSON.stringify(first)}, and is ${JSON.stringify(entry)}.`,
        );
      return;
    }
    this.#applied.set(key, entry);
    world.trace(`applied ${key} of term ${entry.term}: ${entry.json ?? JSON.stringify(entry)}`);
    this.#checkDurablyCommitted(committed);
    if (epoch < (this.newest?.epoch ?? 0)) return;
    this.newest = committed;
    this.#newestNamespace = world.running.machine.lastMember?.state.namespace ?? this.#newestNamespace;
    const [, uploadId] = /^{"type":"sdfs.commit","uploadId":"(.*?)"/.exec(entry.json ?? '') ?? [];
    if (uploadId && this.#fileCommits.get(uploadId)?.entry.requestId !== entry.requestId)
      this.#fileCommits.set(uploadId, committed);
  }

  noteReplica(blockId: string, disk: Disk) {
    this.#replicas.set(blockId, (this.#replicas.get(blockId) ?? new Set()).add(disk));
  }

  noteRefusal(blockId: string, disk: Disk) {
    this.#refusals.set(blockId, (this.#refusals.get(blockId) ?? new Set()).add(disk));
    world.trashChecks.noteRefusal(blockId, disk);
  }

  checkDeletion(blockId: string, { host, lastMember }: Machine) {
    if (world.isWithinPromise && this.namespace?.blocks.holds(lastMember?.id ?? '', blockId))
      world.fail('live replicas stay', `${host} deleted ${blockId}, which the log lists on it.`);
  }

  /** Call it when a put is acknowledged. Before any fault the live nodes are known, so its entry's copies are counted too. */
  checkAcknowledged(uploadId: string, isBeforeFaults: boolean) {
    if (!world.isWithinPromise) return;
    const commit = this.#fileCommits.get(uploadId);
    if (!commit) return world.fail('copies before acknowledging', `No entry commits ${uploadId}.`);
    const { files, quorum } = JSON.parse(commit.entry.json);
    const wantedCount = Math.min(COPIES, quorum.liveIds.length);
    const counts = files[0].blocks.map(({ id }) => [id, this.#copiesOf(id, wantedCount)]);
    const logCount = [...this.#lastIndexes.values()].filter((index) => index >= commit.index).length;
    if (isBeforeFaults) counts.push([`Entry ${commit.index}`, logCount]);
    for (const [what, copies] of counts) {
      if (copies < wantedCount)
        world.fail(
          'copies before acknowledging',
          `${what} was on ${copies} of ${quorum.liveIds.length} live nodes.`,
        );
    }
  }

  /** Once most of the wanted replicas are there, a disk that was seen to refuse the block stands for one. */
  #copiesOf(blockId: string, wantedCount: number) {
    const disks = this.#replicas.get(blockId) ?? new Set();
    if (disks.size >= wantedCount || 2 * disks.size <= wantedCount) return disks.size;
    count('short block acknowledged');
    return disks.union(this.#refusals.get(blockId) ?? new Set()).size;
  }

  /** A crash of every node, now, must leave no voter that lacks the entry and could be elected. */
  #checkDurablyCommitted({ index, entry }: Committed) {
    const { member, disk } = world.running.machine;
    if (!member?.isMaster) return;
    const { voters } = member.status;
    const logs = world.machines
      .filter((machine) => voters.includes(machine.disk.nodeId))
      .map((machine) => machine.disk.log!)
      .filter(({ state }) => state.isFilled && state.lineage!.nonce === disk.log!.state.lineage?.nonce);
    const lastTermOf = ({ entries, snapshot }: Stored) => (entries.at(-1) ?? snapshot)?.term ?? 0;
    for (const rival of logs.filter((log) => !hasEntry(log, index, entry.term))) {
      const supporters = logs.filter(
        (log) => (lastTermOf(rival) - lastTermOf(log) || lastIndexOf(rival) - lastIndexOf(log)) >= 0,
      );
      if (2 * supporters.length > voters.length)
        world.fail(
          'committed entries stay',
          `Entry ${index} was applied while a voter without it could be elected.`,
        );
    }
  }

  #checking(check: string, assertion: () => void) {
    try {
      assertion();
    } catch (error) {
      world.fail(check, error.message);
    }
  }
}

/** It runs when a node becomes a member. No fault empties a cluster's last disk, so an earlier cluster would show. */
function checkOneCluster(clusterId: string) {
  const rival = world.machines.find(({ disk }) => disk.clusterId !== '' && disk.clusterId !== clusterId);
  if (!rival) return;
  const { host } = world.running.machine;
  world.fail('one cluster', `${host} is in ${clusterId}, and ${rival.host} in ${rival.disk.clusterId}.`);
}

export function hookSafetyChecks() {
  const { open } = LocalMember;
  LocalMember.open = async (node, admission) => {
    checkOneCluster(admission.clusterId);
    return (world.running.machine.lastMember = await open(node, admission));
  };
  const { send } = RaftTransport.prototype;
  RaftTransport.prototype.send = function (to, message) {
    world.safety.checkMessage(to, message);
    send.call(this, to, message);
  };
  const { write } = BlockStore.prototype;
  BlockStore.prototype.write = function (blocks, ...rest) {
    const { disk } = world.running.machine;
    return write.call(this, blocks, ...rest).catch((error) => {
      if (isRpcError(error, 'disk-full')) for (const { id } of blocks) world.safety.noteRefusal(id, disk);
      throw error;
    });
  };
  const { applyNext } = Applier.prototype;
  Applier.prototype.applyNext = function (entry, epoch) {
    world.safety.checkApplied({ epoch, index: this.appliedIndex + 1, entry });
    return applyNext.call(this, entry, epoch);
  };
}
