// Answers lookups and listings. The work for one page is bounded, whatever the number and size of the files.

import { isLive } from '../../membership/index.ts';
import type { SdfsHost, SdfsMember } from '../host.ts';
import { holderOf, membersById } from '../members.ts';
import {
  listFiles,
  listStored,
  locatePosition,
  lookupFile,
  lookupFolder,
  type FileInfo,
  type ListedFile,
  type LocatedBlock,
  type LocatedFile,
  type LocatedStretch,
  type Page,
} from '../methods.ts';
import { fileName, folderName, folderPrefix, namePrefix } from '../names.ts';
import { lookupIds } from '../object-methods.ts';
import { attributesOf } from '../state/attributes.ts';
import {
  fileIdOf,
  refOf,
  type Block,
  type BlockTable,
  type Group,
  type StoredFile,
} from '../state/block-table.ts';
import { refusal, type FileTree } from '../state/file-tree.ts';
import { requireVersion } from '../state/versioning.ts';
import { serveRead } from './forwarding.ts';

/** Files and blocks together. A page ends with the file that brings it to this many. */
const PAGE_ITEMS = 2000;
const BLOCKS_PER_LOOKUP = 256;

type Members = ReadonlyMap<string, SdfsMember>;

export function infoOf(file: StoredFile): FileInfo {
  const { name, sizeBytes, modifiedMs, digest, replicas, keying } = file;
  const attributes = attributesOf(file);
  return { name, sizeBytes, modifiedMs, digest, replicas, attributes, ...(keying && { isKeyed: true }) };
}

function holdersOf({ holderIds }: Group, members: Members): SdfsMember[] {
  return holderIds.flatMap((id) => members.get(id) ?? []);
}

class Locator {
  readonly #blocks: BlockTable;
  readonly #members: Members;
  readonly #askedId: string;
  readonly #onRead: (fileId: string) => void;

  constructor(host: SdfsHost, askedId: string, onRead: (fileId: string) => void) {
    this.#blocks = host.namespace.blocks;
    this.#members = membersById(host);
    this.#askedId = askedId;
    this.#onRead = onRead;
  }

  file(file: StoredFile): LocatedFile {
    return {
      ...infoOf(file),
      id: fileIdOf(file),
      blockCount: file.blocks.length,
      blocks: this.blocks(file, 0),
    };
  }

  blocks(file: StoredFile, firstIndex: number): LocatedBlock[] {
    this.#onRead(fileIdOf(file));
    const blocks = file.blocks.slice(firstIndex, firstIndex + BLOCKS_PER_LOOKUP);
    return blocks.map((block) => ({ ...refOf(block), holders: this.#sourcesOf(block).map(holderOf) }));
  }

  stretch(file: StoredFile, position: number): LocatedStretch {
    let start = 0;
    const firstIndex = file.blocks.findIndex(({ sizeBytes }) => {
      if (position < start + sizeBytes) return true;
      start += sizeBytes;
      return false;
    });
    return { start, blocks: this.blocks(file, firstIndex) };
  }

  #sourcesOf({ id, group, checksum }: Block): SdfsMember[] {
    const tierOf = (member: SdfsMember): number =>
      member.id === this.#askedId ? -1 : ['alive', 'suspect', 'failed', 'left'].indexOf(member.state);
    const holders = holdersOf(group, this.#members);
    // The checksum is as good as a die for spreading readers over the holders.
    holders.push(...holders.splice(0, checksum % holders.length));
    const lastResorts = this.#blocks.corruptOn.get(id)?.flatMap((nodeId) => this.#members.get(nodeId) ?? []);
    return [...holders.sort((a, b) => tierOf(a) - tierOf(b)), ...(lastResorts ?? [])];
  }
}

export function listed(file: StoredFile, members: Members): ListedFile {
  const groups = [...new Set(file.blocks.map(({ group }) => group))];
  const holders = groups.map((group) => holdersOf(group, members).filter(isLive));
  const addresses = [...new Set(holders.flat().map(({ address }) => address))].sort();
  const fewest = holders.reduce((least, { length }) => Math.min(least, length), Infinity);
  return { ...infoOf(file), addresses, fewestReplicas: groups.length === 0 ? file.replicas : fewest };
}

function pageOf<File>(
  tree: FileTree,
  prefix: string,
  after: string | undefined,
  describe: (file: StoredFile) => File | undefined,
): Page<File> {
  const files: File[] = [];
  let itemCount = 0;
  // No name lies between a name and itself with a NUL at its end.
  for (const file of tree.withPrefix(prefix, after === undefined ? prefix : `${after}\0`)) {
    const described = describe(file);
    if (described) files.push(described);
    itemCount += 1 + file.blocks.length;
    if (itemCount >= PAGE_ITEMS) return { files, next: file.name };
  }
  return { files };
}

/** `onRead` hears of each file whose blocks somebody is told the way to. */
export function serveReads(host: SdfsHost, onRead: (fileId: string) => void): void {
  const { namespace } = host;

  /** A node that lags may know the file, and not yet what was appended to it. */
  function requireId(id: string, isLongEnough: (file: StoredFile) => boolean = () => true): StoredFile {
    const file = namespace.blocks.fileOf(id);
    if (file && isLongEnough(file)) return file;
    throw refusal('not-found', 'The file was deleted or replaced while it was read. Read it again.');
  }

  serveRead(host, lookupFile, ({ name, version }, askedId) =>
    new Locator(host, askedId, onRead).file(requireVersion(namespace, fileName(name), version)),
  );

  serveRead(host, lookupFolder, ({ folder, after }, askedId) => {
    const locator = new Locator(host, askedId, onRead);
    const prefix = folderPrefix(folderName(folder));
    return pageOf(namespace.files, prefix, after, (file) => locator.file(file));
  });

  serveRead(host, lookupIds, ({ ids }, askedId) => {
    const locator = new Locator(host, askedId, onRead);
    return ids.map((id) => locator.file(requireId(id)));
  });

  serveRead(host, locatePosition, ({ fileId, position }, askedId) =>
    new Locator(host, askedId, onRead).stretch(
      requireId(fileId, ({ sizeBytes }) => position < sizeBytes),
      position,
    ),
  );

  serveRead(host, listFiles, ({ name, isPrefix, after }) => {
    const members = membersById(host);
    const file = isPrefix || after !== undefined ? undefined : namespace.files.get(folderName(name));
    if (file) return { files: [listed(file, members)] };
    const prefix = isPrefix ? namePrefix(name) : folderPrefix(folderName(name));
    return pageOf(namespace.files, prefix, after, (each) => listed(each, members));
  });

  host.handle(listStored, ({ after }) =>
    pageOf(namespace.files, '', after, (file) =>
      file.blocks.some(({ group }) => group.holderIds.includes(host.self.id)) ? infoOf(file) : undefined,
    ),
  );
}
