// One page of `fsck`: the master has the holders verify the blocks of the next few files, and counts the damage.

import { MIB, quote } from '../../base/index.ts';
import { isLive } from '../../membership/member.ts';
import { addDamagedFile, emptyFsckReport, inDiskBatches } from '../batches.ts';
import { usageOf } from '../block-event-log.ts';
import {
  callMember,
  holderOf,
  nodeViews,
  replicaGoalAmong,
  type SdfsContext,
  type SdfsMember,
} from '../context.ts';
import type { FsckPage } from '../methods.ts';
import { DISK_WORK_TIMEOUT_MS, checkReplicas, fetchReplicas } from '../peer-methods.ts';
import { fileIdOf, refOf, type Block } from '../state/block-table.ts';
import type { Namespace } from '../state/namespace.ts';
import { numberOf } from '../state/trash.ts';

const PAGE_BYTES = 256 * MIB;
/** A page covers at most this many files and blocks together. */
const PAGE_ITEMS = 2000;

type Cursor = FsckPage['next'];

interface BlockCheck {
  soundCount: number;
  isCorrupt: boolean;
}

/** One file's use of a block. Copies share blocks, so one damaged block can damage several files. */
interface BlockUse {
  name: string;
  block: Block;
}

interface FileToCheck {
  at: Omit<NonNullable<Cursor>, 'position'>;
  shownName: string;
  blocks: Block[];
}

function* filesToCheck({ files, trash, holds }: Namespace, from: Cursor): Generator<FileToCheck> {
  const { section = 'files', name: start = '', version: firstVersion = 1 } = from ?? {};
  if (section === 'files') {
    for (const { name, blocks } of files.withPrefix('', start))
      yield { at: { section, name, version: 1 }, shownName: name, blocks };
  }
  for (const { name, versions } of section === 'objects'
    ? []
    : trash.withPrefix('', section === 'trash' ? start : '')) {
    for (const { file } of versions) {
      const version = numberOf(file);
      if (section === 'trash' && name === start && version < firstVersion) continue;
      yield {
        at: { section: 'trash', name, version },
        shownName: `${name} (old version ${version})`,
        blocks: file.blocks,
      };
    }
  }
  const keptObjects = new Set(holds.keptObjects());
  for (const file of holds.objects(section === 'objects' ? start : '')) {
    const name = fileIdOf(file);
    yield {
      at: { section: 'objects', name, version: 1 },
      shownName: `(${keptObjects.has(file) ? 'kept work' : 'job scratch'} ${name})`,
      blocks: file.blocks,
    };
  }
}

function selectBlocks(namespace: Namespace, from: Cursor): { uses: BlockUse[]; next: Cursor } {
  const uses: BlockUse[] = [];
  let fileCount = 0;
  let sizeBytes = 0;
  const isFull = (): boolean => sizeBytes >= PAGE_BYTES || fileCount + uses.length >= PAGE_ITEMS;
  for (const { at, shownName, blocks } of filesToCheck(namespace, from)) {
    if (isFull()) return { uses, next: { ...at, position: 0 } };
    fileCount++;
    const isResumed = at.section === from?.section && at.name === from.name && at.version === from.version;
    let end = 0;
    for (const block of blocks) {
      const position = end;
      end += block.sizeBytes;
      if (isResumed && end <= from.position) continue;
      if (isFull()) return { uses, next: { ...at, position } };
      uses.push({ name: shownName, block });
      sizeBytes += block.sizeBytes;
    }
  }
  return { uses, next: undefined };
}

/** A replica that was freed meanwhile counts as sound: its block has moved, or is deleted. */
async function checkOn(
  context: SdfsContext,
  { id }: SdfsMember,
  checks: Map<Block, BlockCheck>,
  signal: AbortSignal,
): Promise<void> {
  const { position } = context.namespace;
  const held = [...checks.keys()].filter(({ group }) => group.holderIds.includes(id));
  for (const batch of inDiskBatches(held)) {
    const request = { blocks: batch.map(refOf), position };
    const options = { signal, timeoutMs: DISK_WORK_TIMEOUT_MS };
    const { missing, corrupt } = await callMember(context, id, checkReplicas, request, options);
    for (const block of batch) {
      if (corrupt.includes(block.id)) checks.get(block)!.isCorrupt = true;
      else if (!missing.includes(block.id)) checks.get(block)!.soundCount++;
    }
  }
}

/** The members are asked in turn, each only for the blocks that are still in doubt, so a sound block is read once. */
export async function findUnreadable(
  context: SdfsContext,
  fileIds: readonly string[],
  signal: AbortSignal,
): Promise<Set<string>> {
  const blocksOf = (id: string): Block[] => context.namespace.blocks.fileOf(id)?.blocks ?? [];
  const checks = new Map(
    fileIds.flatMap(blocksOf).map((block) => [block, { soundCount: 0, isCorrupt: false }]),
  );
  for (const member of context.members().filter(isLive)) {
    await checkOn(context, member, checks, signal).catch(() => undefined);
    for (const [block, { soundCount }] of checks) if (soundCount > 0) checks.delete(block);
  }
  return new Set(fileIds.filter((id) => blocksOf(id).some((block) => checks.has(block))));
}

function corruptSourcesOf(context: SdfsContext, { id }: Block): SdfsMember[] {
  const nodeIds = context.namespace.blocks.corruptOn.get(id);
  return nodeIds ? context.members().filter((member) => isLive(member) && nodeIds.includes(member.id)) : [];
}

/** Tries to make one sound replica from the sound chunks of several corrupt ones, and returns whether that worked. */
async function salvage(context: SdfsContext, block: Block, signal: AbortSignal): Promise<boolean> {
  const sources = corruptSourcesOf(context, block).map(holderOf);
  if (sources.length < 2) return false;
  const request = { copies: [{ block: refOf(block), sources }] };
  const options = { signal, timeoutMs: DISK_WORK_TIMEOUT_MS };
  const result = await callMember(context, sources[0]!.id, fetchReplicas, request, options).catch(
    () => undefined,
  );
  if (result?.failed.length !== 0) return false;
  context.log.info(
    `Repair pieced block ${block.id} of ${quote(block.file.name)} together from corrupt replicas.`,
  );
  return true;
}

export async function checkPage(context: SdfsContext, from: Cursor, signal: AbortSignal): Promise<FsckPage> {
  await context.confirmMaster();
  const { uses, next } = selectBlocks(context.namespace, from);
  const members = context.members().filter(isLive);
  const checks = new Map(
    uses.map(({ block }) => [
      block,
      { soundCount: 0, isCorrupt: corruptSourcesOf(context, block).length > 0 },
    ]),
  );
  const goalOf = replicaGoalAmong(nodeViews(context));
  const outcomes = await Promise.allSettled(
    members.map((member) => checkOn(context, member, checks, signal)),
  );
  const page: FsckPage = { ...emptyFsckReport(), checked: usageOf([...checks.keys()]), next };
  page.silentAddresses = members
    .filter((_, at) => outcomes[at]!.status === 'rejected')
    .map(({ address }) => address);
  for (const { name, block } of uses) {
    const check = checks.get(block)!;
    if (check.soundCount === 0 && (await salvage(context, block, signal))) check.soundCount++;
    const { soundCount, isCorrupt } = check;
    const isShort = soundCount < goalOf(block.group.replicas);
    if (soundCount > 0 && !isShort && !isCorrupt) continue;
    const missing = Number(soundCount === 0);
    const damage = { missing, corrupt: Number(isCorrupt), underReplicated: Number(isShort && !missing) };
    addDamagedFile(page, { name, ...damage });
  }
  return page;
}
