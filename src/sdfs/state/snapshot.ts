// The namespace's state, and its stored form: chunks of JSON, each a list of rows. The first row is the
// header. A row for a file, a retired file or an upload is followed by rows for its blocks.
// Objects are stored like files. A keyed set's row is followed by a `keyed` row, and one for each part.

import { NewerReleaseError, quote } from '../../base/index.ts';
import type { LogPosition } from './commands.ts';
import type { FileAttributes, KeyedPart, KeyedSource } from '../methods.ts';
import {
  BlockTable,
  attributesOf,
  blankFile,
  fileIdOf,
  withTrimmedBlockList,
  type Block,
  type BlockGroup,
  type StoredFile,
} from './block-table.ts';
import { FileTree } from './file-tree.ts';
import { HoldTable } from './job-data.ts';
import { Trash, type Removal, type TrashHeader } from './trash.ts';
import { UploadTable, type UploadHistory } from './uploads.ts';

/** Format 1 has no attributes, trash or copies. */
const VERSION = 2;
const ROWS_PER_CHUNK = 1000;

export interface NamespaceState {
  /** The position of the last SDFS command that was applied. */
  position: LogPosition;
  files: FileTree;
  trash: Trash;
  blocks: BlockTable;
  uploads: UploadTable;
  holds: HoldTable;
  /** The replaced or deleted files that are kept for the readers' grace, by their ids. */
  retired: Map<string, StoredFile>;
}

const FILE_KINDS = ['file', 'old', 'object', 'retired', 'upload', 'clean-upload'] as const;

type FileKind = (typeof FILE_KINDS)[number];
type HeaderRow = [
  'sdfs',
  version: number,
  position: LogPosition,
  history: UploadHistory,
  trash?: TrashHeader,
];
/** This row describes the removal of the `old` rows that follow it. */
type RemovalRow = ['removal', Removal];
/** In the row of an upload, the name is the upload's id. */
type FileRow = [
  FileKind,
  name: string,
  modifiedMs: number,
  digest: string,
  replicas: number,
  optional?: FileAttributes & { id?: string | undefined; version?: number | undefined },
];
type BlockRow = ['block', id: string, sizeBytes: number, checksum: number, holderIds: readonly string[]];
type CorruptRow = ['corrupt', blockId: string, nodeIds: readonly string[]];
type KeyedRow =
  ['keyed', metadata: unknown] | ['part', start: number, metadata: unknown] | ['source', KeyedSource];
type HoldRow = ['hold', owner: string, fileId: string];
type Row = HeaderRow | CorruptRow | RemovalRow | FileRow | BlockRow | KeyedRow | HoldRow;

/**
 * The state at one moment. Whatever later commands could change is copied, and the rest is shared with the live state.
 */
interface CapturedState {
  header: HeaderRow;
  corrupt: CorruptRow[];
  sections: {
    kind: FileKind;
    files: StoredFile[];
    names: string[];
    versions: (number | undefined)[];
    ids: (string | undefined)[];
    blockLists: Block[][];
  }[];
  /** The removal of each file in the `old` section. */
  removals: Removal[];
  /** The group of every block, in the order of the files. */
  groups: BlockGroup[];
  holds: [owner: string, fileIds: string[]][];
}

export function emptyState(onNewGroup: (group: BlockGroup) => void): NamespaceState {
  return {
    position: { epoch: 0, index: 0 },
    files: new FileTree(),
    trash: new Trash(),
    blocks: new BlockTable(onNewGroup),
    uploads: new UploadTable(),
    holds: new HoldTable(),
    retired: new Map(),
  };
}

function capture({ position, files, trash, blocks, uploads, holds, retired }: NamespaceState): CapturedState {
  const groups: BlockGroup[] = [];
  const section = (kind: FileKind, members: StoredFile[]): CapturedState['sections'][number] => {
    const names = new Array<string>(members.length);
    const blockLists = new Array<Block[]>(members.length);
    const versions = new Array<number | undefined>(members.length);
    const ids = new Array<string | undefined>(members.length);
    // One pass does it all, because the time goes into fetching each file from memory.
    members.forEach((live, index) => {
      const file = live.isGrowing ? { ...live, blocks: [...live.blocks] } : live;
      for (const block of file.blocks) groups.push(block.group);
      members[index] = file;
      names[index] = file.name;
      blockLists[index] = file.blocks;
      versions[index] = file.version;
      ids[index] = file.id;
    });
    return { kind, files: members, names, versions, ids, blockLists };
  };
  const old = [...trash.oldestFirst()];
  const staged = (isClean: boolean): StoredFile[] =>
    [...uploads.open.values()]
      .filter((upload) => upload.isClean === isClean)
      .map(({ id, staged: file }) => ({ ...file, name: id, blocks: [...file.blocks] }));
  return {
    header: ['sdfs', VERSION, position, structuredClone(uploads.history), { ...trash.header }],
    corrupt: [...blocks.corruptOn].map((entry) => ['corrupt', ...entry]),
    sections: [
      section('file', files.all()),
      section(
        'old',
        old.map(({ file }) => file),
      ),
      section('object', [...holds.objects()]),
      section('retired', [...retired.values()]),
      section('upload', staged(false)),
      section('clean-upload', staged(true)),
    ],
    removals: old.map(({ removal }) => removal),
    groups,
    holds: holds.owners().map((owner) => [owner, holds.idsOf(owner)]),
  };
}

function* rowsOf({ header, corrupt, sections, removals, groups, holds }: CapturedState): Generator<Row> {
  yield header;
  yield* corrupt;
  let blockIndex = 0;
  for (const { kind, files, names, versions, ids, blockLists } of sections) {
    for (const [index, file] of files.entries()) {
      if (kind === 'old' && removals[index] !== removals[index - 1]) yield ['removal', removals[index]!];
      const { modifiedMs, digest, replicas, keying } = file;
      const row: FileRow = [kind, names[index]!, modifiedMs, digest, replicas];
      const attributes = attributesOf(file);
      const version = versions[index];
      const fileId = ids[index];
      if ((attributes ?? fileId ?? version) !== undefined) row.push({ ...attributes, id: fileId, version });
      yield row;
      if (keying) yield ['keyed', keying.metadata];
      for (const { start, metadata } of keying?.parts ?? []) yield ['part', start, metadata];
      for (const source of keying?.sources ?? []) yield ['source', source];
      for (const { id, sizeBytes, checksum } of blockLists[index]!) {
        yield ['block', id, sizeBytes, checksum, groups[blockIndex++]!.holderIds];
      }
    }
  }
  for (const [owner, ids] of holds) for (const id of ids) yield ['hold', owner, id];
}

function* chunksOf(view: CapturedState): Generator<string> {
  let rows: Row[] = [];
  for (const row of rowsOf(view)) {
    if (rows.push(row) < ROWS_PER_CHUNK) continue;
    yield JSON.stringify(rows);
    rows = [];
  }
  if (rows.length > 0) yield JSON.stringify(rows);
}

/** The chunks describe the state at the time of this call, however late they are read. */
export function writeSnapshot(state: NamespaceState): Iterable<string> {
  return chunksOf(capture(state));
}

function readHeader(state: NamespaceState, [, version, position, history, trash]: HeaderRow): void {
  if (version > VERSION) throw new NewerReleaseError(`The SDFS snapshot has format ${version}`);
  state.position = position;
  state.uploads = new UploadTable(history);
  if (trash) state.trash.header = trash;
}

/** Fills an empty state, a chunk at a time. */
export class SnapshotReader {
  readonly #state: NamespaceState;
  #current: { kind: FileKind; file: StoredFile } | undefined;
  #removal: Removal | undefined;
  #parts: KeyedPart[] = [];
  #sources: KeyedSource[] = [];

  constructor(state: NamespaceState) {
    this.#state = state;
  }

  add(chunk: string): void {
    for (const row of JSON.parse(chunk) as Row[]) {
      if (row[0] === 'sdfs') {
        readHeader(this.#state, row);
      } else if (row[0] === 'corrupt') {
        this.#state.blocks.corruptOn.set(row[1], row[2]);
      } else if (row[0] === 'block') {
        const [, id, sizeBytes, checksum, holderIds] = row;
        this.#state.blocks.append(this.#current!.file, { id, sizeBytes, checksum }, holderIds);
      } else if (row[0] === 'keyed') {
        this.#parts = [];
        this.#current!.file.keying = { metadata: row[1], parts: this.#parts };
        this.#sources = [];
      } else if (row[0] === 'source') {
        this.#sources.push(row[1]);
        this.#current!.file.keying!.sources = this.#sources;
      } else if (row[0] === 'part') {
        this.#parts.push({ start: row[1], metadata: row[2] });
      } else if (row[0] === 'removal') {
        this.#finishFile();
        this.#removal = row[1];
      } else if (row[0] === 'hold') {
        this.#state.holds.add(row[1], row[2]);
      } else if (!FILE_KINDS.includes(row[0])) {
        throw new NewerReleaseError(`The SDFS snapshot has a row of kind ${quote(String(row[0]))}`);
      } else {
        this.#finishFile();
        const [kind, name, modifiedMs, digest, replicas, optional] = row;
        this.#current = {
          kind,
          file: Object.assign(blankFile(replicas), { name, modifiedMs, digest }, optional),
        };
      }
    }
  }

  finish(): NamespaceState {
    this.#finishFile();
    return this.#state;
  }

  #finishFile(): void {
    if (!this.#current) return;
    const { kind, file } = this.#current;
    this.#current = undefined;
    const { trash, files, holds, retired, uploads } = this.#state;
    if (kind === 'old') trash.add([withTrimmedBlockList(file)], this.#removal!);
    else if (kind === 'file') files.put(withTrimmedBlockList(file));
    else if (kind === 'object') holds.addObject(withTrimmedBlockList(file));
    else if (kind === 'retired') retired.set(fileIdOf(file), file);
    else {
      uploads.open.set(file.name, { id: file.name, staged: file, isClean: kind === 'clean-upload' });
      file.name = '';
    }
  }
}
