// Compaction has the nodes join the small blocks that appends leave, one run of blocks at a time. A join is an upload
// of one block, so whatever an interrupted join has written is cleared away like any other upload's. The functions at
// the end choose the runs and the nodes, and `state/joining.ts` applies a join.

import { randomBytes } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MIB, OperationError, allOf, causeOfFailure, quote, type BackgroundTasks } from '../../base/index.ts';
import {
  BLOCK_BYTES,
  MAX_BLOCKS_PER_REQUEST,
  MAX_JOINED_BLOCKS,
  joinBlocks,
  type BlockRef,
  type DamagedReplica,
} from '../blocks/methods.ts';
import { describeHolderError } from '../blocks/reading.ts';
import type { Applied, SdfsCommand } from '../state/commands.ts';
import { callMember, holderOf, membersById, quorumOf, type SdfsContext } from '../context.ts';
import { BlockEventLog, usageOf } from '../block-event-log.ts';
import { reportDamage } from '../methods.ts';
import { MIN_RUN_BLOCKS, refOf, type Block, type BlockTable, type StoredFile } from '../state/block-table.ts';
import { refusal } from '../state/file-tree.ts';
import { haveSameOwners, isInUse, replicasToKeep } from '../state/joining.ts';
import { weightOf, type NodeView } from './placement.ts';

/** This limits the joined blocks by their `weightOf`, which allows some 4,000 tiny blocks a second. */
const BYTES_PER_SECOND = 16 * MIB;
/** The replaced blocks stay for the readers' grace, so a pass may take only this share of a node's free space. */
const ROOM_SHARE = 1 / 4;
/** A request names at most this many holders of a block, since more would only make it long. */
const MAX_SOURCES = 8;
const BLOCKS_PER_TURN = 20_000;
/**
 * Files that have to wait are looked at in every pass, so the pause after it is this many times the time spent on
 * them.
 */
const REST_PER_WORK = 100;
/**
 * After a failed join every node compares its disk with the namespace, so the pause grows with each failure, up to
 * this.
 */
const MAX_REST_MS = 300_000;
/** This is well within an upload's lease, and keeps one silent node from holding up the other files for long. */
const JOIN_TIMEOUT_MS = 20_000;

interface MasterView {
  nodes(): NodeView[];
  isRepairing(): boolean;
}

export class Compactor {
  readonly #context: SdfsContext;
  readonly #background: BackgroundTasks;
  readonly #master: MasterView;
  readonly #everyMs: number;
  readonly #events: BlockEventLog;
  /** The bytes that this pass has written to each node. */
  readonly #writtenBytes = new Map<string, number>();
  #targetIds: readonly string[] = [];
  #failureCount = 0;

  constructor(context: SdfsContext, background: BackgroundTasks, master: MasterView, everyMs: number) {
    this.#context = context;
    this.#background = background;
    this.#master = master;
    this.#everyMs = everyMs;
    this.#events = new BlockEventLog(context.log, 'info');
    background.start('compact files', async () => {
      await background.pause(everyMs);
      background.repeat('compact files', () => this.#pass());
    });
  }

  /** Whether a join that is not applied yet could still make the node a holder. */
  mayAddTo(nodeId: string): boolean {
    return this.#targetIds.includes(nodeId);
  }

  close(): void {
    this.#events.close();
  }

  get #mustWait(): boolean {
    return !this.#context.isCurrent() || this.#master.isRepairing();
  }

  async #pass(): Promise<number> {
    if (this.#mustWait) return this.#everyMs;
    const { compactionCandidates } = this.#context.namespace.blocks;
    this.#writtenBytes.clear();
    let wastedMs = 0;
    let blockCount = 0;
    for (const file of [...compactionCandidates]) {
      const startMs = performance.now();
      const runs = this.#findRuns(file, compactionCandidates);
      if (runs.length === 0 && compactionCandidates.has(file)) wastedMs += performance.now() - startMs;
      try {
        for (const run of runs) {
          if (this.#mustWait) return this.#everyMs;
          await this.#join(run);
        }
      } catch (error) {
        this.#background.signal.throwIfAborted();
        const cause = causeOfFailure(error);
        this.#background.warnOfFailure(
          'compact a file',
          cause && `${quote(file.name)} stays as it is for now. ${cause}`,
        );
        // The file goes to the end of the list, so that it cannot keep the others waiting.
        if (compactionCandidates.delete(file)) compactionCandidates.add(file);
        return Math.min(MAX_REST_MS, this.#everyMs * 2 ** this.#failureCount++);
      }
      blockCount += file.blocks.length;
      if (blockCount < BLOCKS_PER_TURN) continue;
      blockCount = 0;
      await nextTurn();
    }
    return Math.min(MAX_REST_MS, Math.max(this.#everyMs, REST_PER_WORK * wastedMs));
  }

  /** Returns the runs that can be joined now. A file with none worth joining is left alone until it changes. */
  #findRuns(file: StoredFile, compactionCandidates: Set<StoredFile>): Block[][] {
    const { files, trash, blocks } = this.#context.namespace;
    const isKept =
      files.get(file.name) === file || trash.versionsOf(file.name).some((old) => old.file === file);
    // Keyed sets are skipped: their memory goes to their list of parts, which a join would not shorten.
    if (!isKept || file.keying || runsOf(file.blocks).length === 0) {
      compactionCandidates.delete(file);
      return [];
    }
    const aliveIds = new Set(this.#master.nodes().flatMap(({ id, state }) => (state === 'alive' ? id : [])));
    const writableCount = this.#nodesWithRoomFor(1).length;
    return runsOf(
      file.blocks,
      (block) =>
        block.group.holderIds.some((id) => aliveIds.has(id)) &&
        !blocks.corruptOn.has(block.id) &&
        replicasToKeep([block]) <= writableCount,
    );
  }

  #nodesWithRoomFor(sizeBytes: number): string[] {
    const hasRoom = ({ id, freeBytes }: NodeView): boolean =>
      freeBytes < Infinity && (this.#writtenBytes.get(id) ?? 0) + sizeBytes <= ROOM_SHARE * freeBytes;
    return this.#master
      .nodes()
      .filter((node) => node.state === 'alive' && !node.isLeaving && hasRoom(node))
      .map(({ id }) => id);
  }

  async #join(run: Block[]): Promise<void> {
    const { namespace } = this.#context;
    const [first, last] = [run[0]!, run.at(-1)!];
    const { sizeBytes } = usageOf(run);
    const holderIds = targetsFor(namespace.blocks, run, this.#nodesWithRoomFor(sizeBytes));
    if (holderIds.length === 0 || !isInUse(namespace, first)) return;
    for (const id of holderIds) this.#writtenBytes.set(id, (this.#writtenBytes.get(id) ?? 0) + sizeBytes);
    const { name } = first.file;
    const uploadId = await this.#begin(first.group.replicas);
    this.#targetIds = holderIds;
    try {
      const block = { ...(await this.#write(`${uploadId}-0`, run, holderIds)), holderIds };
      const ends = { firstId: first.id, lastId: last.id };
      await this.#commit({ type: 'sdfs.join', uploadId, ...ends, block, quorum: quorumOf(this.#context) });
      this.#events.add('Compaction joined', usageOf(run), [name]);
      this.#failureCount = 0;
    } catch (error) {
      this.#background.signal.throwIfAborted();
      await this.#context.commit({ type: 'sdfs.end', uploadIds: [uploadId] });
      // The error is ignored if the file was deleted meanwhile.
      if (isInUse(namespace, first)) throw error;
    } finally {
      this.#targetIds = [];
    }
    const weightBytes = run.reduce((sum, each) => sum + weightOf(each.sizeBytes), 0);
    await this.#background.pause((1000 * weightBytes) / BYTES_PER_SECOND);
  }

  async #begin(replicas: number): Promise<string> {
    const tag = randomBytes(5).toString('hex');
    const begun = await this.#commit({
      type: 'sdfs.begin',
      tag,
      replicas,
      names: [],
      force: false,
      nowMs: Date.now(),
    });
    return begun.uploadId!;
  }

  async #commit(command: SdfsCommand): Promise<Applied> {
    const result = await this.#context.commit(command);
    if ('refusal' in result) throw refusal(result.refusal, result.message);
    return result;
  }

  /** Each node makes the block by itself, and all must come to the same checksum. */
  async #write(id: string, run: Block[], targetIds: string[]): Promise<BlockRef> {
    const members = membersById(this.#context);
    const options = { signal: this.#background.signal, timeoutMs: JOIN_TIMEOUT_MS };
    const writeOn = async (targetId: string): Promise<BlockRef> => {
      const rankOf = (nodeId: string): number =>
        nodeId === targetId ? 0 : members.get(nodeId)?.state === 'alive' ? 1 : 2;
      const parts = run.map((block) => ({
        block: refOf(block),
        sources: block.group.holderIds
          .toSorted((a, b) => rankOf(a) - rankOf(b))
          .slice(0, MAX_SOURCES)
          .flatMap((nodeId) => members.get(nodeId) ?? [])
          .map(holderOf),
      }));
      const { outcome, damaged } = await callMember(
        this.#context,
        targetId,
        joinBlocks,
        { id, parts },
        options,
      );
      this.#report(damaged);
      if ('block' in outcome) return outcome.block;
      throw new OperationError(describeHolderError(members.get(targetId)!, new Error(outcome.failure)));
    };
    // Every write is awaited before the upload can end, or a late one would leave a replica that nothing clears away
    // soon.
    const [block, ...others] = await allOf(targetIds.map(writeOn));
    if (others.every(({ checksum }) => checksum === block!.checksum)) return block!;
    throw new OperationError('The nodes made different blocks of the same parts. Check their memory.');
  }

  #report(damaged: DamagedReplica[]): void {
    for (const [holderId, replicas] of Map.groupBy(damaged, (replica) => replica.holderId)) {
      const request = { blockIds: replicas.slice(0, MAX_BLOCKS_PER_REQUEST).map(({ blockId }) => blockId) };
      this.#background.start('check damaged replicas', () =>
        callMember(this.#context, holderId, reportDamage, request, { signal: this.#background.signal }),
      );
    }
  }
}

/** A block of this size costs little memory for its bytes, and is never rewritten. */
const SETTLED_BYTES = 2 * MIB;
/**
 * A joined block is at least this many times as large as each of its parts. So a byte is rewritten at most 11 times,
 * however long its file grows, and a file has a few small blocks for each power of four.
 */
const GROWTH = 4;

/** Yields the longest runs that could each become one block, without regard to `GROWTH`. */
function* longestRunsOf(blocks: readonly Block[], mayJoin: (block: Block) => boolean): Generator<Block[]> {
  let run: Block[] = [];
  let sizeBytes = 0;
  for (const block of blocks) {
    const isPart = block.sizeBytes < SETTLED_BYTES && mayJoin(block);
    const fits = run.length < MAX_JOINED_BLOCKS && sizeBytes + block.sizeBytes <= BLOCK_BYTES;
    if (run.length > 0 && !(isPart && fits && haveSameOwners(run[0]!, block))) {
      yield run;
      run = [];
      sizeBytes = 0;
    }
    if (!isPart) continue;
    run.push(block);
    sizeBytes += block.sizeBytes;
  }
  yield run;
}

/**
 * A block that is too large for the whole run is too large for any part of it, so the search goes on at both its
 * sides.
 */
function worthwhileRunsIn(run: Block[]): Block[][] {
  if (run.length < MIN_RUN_BLOCKS) return [];
  const sizes = run.map(({ sizeBytes }) => sizeBytes);
  const largestBytes = Math.max(...sizes);
  if (sizes.reduce((sum, size) => sum + size) >= GROWTH * largestBytes) return [run];
  const index = sizes.indexOf(largestBytes);
  return [...worthwhileRunsIn(run.slice(0, index)), ...worthwhileRunsIn(run.slice(index + 1))];
}

/** Returns the runs of a file's blocks that are worth joining now, in order. */
export function runsOf(blocks: readonly Block[], mayJoin: (block: Block) => boolean = () => true): Block[][] {
  return [...longestRunsOf(blocks, mayJoin)].flatMap(worthwhileRunsIn);
}

/**
 * Chooses the nodes that hold the most of the run already, so that they read from their own disks and end up no
 * fuller. Returns none if the candidates are too few to keep the run's replicas.
 */
export function targetsFor(
  table: BlockTable,
  run: readonly Block[],
  candidateIds: readonly string[],
): string[] {
  if (candidateIds.length < replicasToKeep(run)) return [];
  const heldBytes = new Map(candidateIds.map((id) => [id, 0]));
  for (const { group, sizeBytes } of run) {
    for (const id of group.holderIds) heldBytes.set(id, (heldBytes.get(id) ?? 0) + sizeBytes);
  }
  return candidateIds
    .toSorted(
      (a, b) =>
        heldBytes.get(b)! - heldBytes.get(a)! || table.usageOf(a).sizeBytes - table.usageOf(b).sizeBytes,
    )
    .slice(0, run[0]!.group.replicas);
}
