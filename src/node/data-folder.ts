// A node's data folder: its lock, its layout, and `node.json`, which says who the node is.

import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { crc32 } from 'node:zlib';
import * as z from 'zod';
import {
  UnavailableError,
  UsageError,
  causeOf,
  dataFolderFull,
  prepareDataFolder,
  readRecordFile,
  writeRecordFile,
} from '../base/index.ts';

/**
 * Format 2 has the layout of format 1, but its Raft log may hold entries that a release of format 1 would skip
 * silently. So a folder is marked before its Raft log is opened, and such a release then refuses it.
 */
const FORMAT = 2;
const SQLITE_BUSY = 5;
const SQLITE_FULL = 13;

/** The paths that a node changes in place. Another user, such as root, may have made some of them in an earlier run. */
const WRITTEN_PARTS = [
  'lock',
  'consensus',
  'consensus/log.sqlite',
  'blocks',
  'blocks/rows.sqlite',
  'blocks/files',
];

const identitySchema = z.object({ id: z.string(), number: z.int(), address: z.string() });

const admissionSchema = z.object({
  clusterId: z.string(),
  number: z.int(),
  joinedMs: z.number(),
  /** The members at the time of admission. The roster has the later ones. */
  peers: z.array(identitySchema),
});

const recordSchema = z.object({
  format: z.int().min(1).max(FORMAT),
  id: z.string(),
  admission: admissionSchema.optional(),
});

export type Admission = z.infer<typeof admissionSchema>;
type NodeRecord = z.infer<typeof recordSchema>;

/**
 * The checksum covers the fields in the schema's order. Without it, one changed digit could make this another member.
 */
function checksumOf(record: NodeRecord): number {
  return crc32(JSON.stringify(recordSchema.parse(record)));
}

export function randomId(): string {
  return randomBytes(8).toString('hex');
}

/** Call it before the node log is opened, so that a folder that cannot be written is reported only once. */
export function prepareNodeFolder(folder: string): void {
  prepareDataFolder(folder, WRITTEN_PARTS);
}

/** SQLite takes a lock of the kernel's, which is released however the process ends. */
function lock(folder: string): DatabaseSync {
  try {
    const database = new DatabaseSync(join(folder, 'lock'));
    database.exec('PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE');
    return database;
  } catch (error) {
    const { errcode } = error as { errcode?: number };
    if (errcode === SQLITE_FULL) throw dataFolderFull(folder);
    const explain = (cause: string): string =>
      `Cannot use the data folder ${folder}: ${cause}. Choose another with --data.`;
    if (errcode === SQLITE_BUSY) throw new UnavailableError(explain('another node is using it'));
    throw new UsageError(explain(causeOf(error)));
  }
}

export class DataFolder {
  readonly path: string;
  readonly blocksFolder: string;
  readonly #logFolder: string;
  readonly #recordPath: string;
  readonly #lock: DatabaseSync;
  #record: NodeRecord;

  constructor(path: string) {
    this.path = path;
    this.blocksFolder = join(path, 'blocks');
    this.#logFolder = join(path, 'consensus');
    this.#recordPath = join(path, 'node.json');
    prepareNodeFolder(path);
    this.#lock = lock(path);
    this.#record = existsSync(this.#recordPath) ? this.#read() : { format: FORMAT, id: randomId() };
    // A node that had lost only one of these files could vote twice, or take its last replicas for garbage.
    if (this.admission && !existsSync(this.logPath)) throw this.damaged(`${this.logPath} is missing`);
    if (!existsSync(this.#recordPath)) {
      if (existsSync(this.logPath)) throw this.damaged(`${this.#recordPath} is missing`);
      this.#write(this.#record);
    }
    if (this.#record.format < FORMAT) this.#write({ ...this.#record, format: FORMAT });
  }

  get id(): string {
    return this.#record.id;
  }

  get admission(): Admission | undefined {
    return this.#record.admission;
  }

  get logPath(): string {
    return join(this.#logFolder, 'log.sqlite');
  }

  /** Only a node that is no member may call it, since no other node counts on its Raft log. */
  emptyLog(): void {
    rmSync(this.#logFolder, { recursive: true, force: true });
    mkdirSync(this.#logFolder);
  }

  saveAdmission(admission: Admission | undefined): void {
    this.#write({ ...this.#record, admission });
  }

  /** A node that has left takes a new id, so it joins again as a new member. */
  becomeNewNode(): void {
    this.#write({ format: FORMAT, id: randomId() });
    this.emptyLog();
  }

  close(): void {
    this.#lock.close();
  }

  /**
   * The message warns against backups, because an older copy has forgotten votes and entries that the others count
   * on.
   */
  damaged(cause: string): UsageError {
    return new UsageError(
      `The data folder is damaged: ${cause}. Move ${this.path} away and start again, to join as a new node ` +
        'that the others refill. Restore a backup only if there are no others.',
    );
  }

  #read(): NodeRecord {
    const stored = readRecordFile(this.#recordPath, FORMAT, (cause) =>
      this.damaged(`${this.#recordPath} cannot be read (${cause})`),
    );
    const { data } = recordSchema.safeParse(stored);
    if (!data || checksumOf(data) !== (stored as { checksum?: unknown }).checksum)
      throw this.damaged(`${this.#recordPath} is not what a node wrote`);
    return data;
  }

  #write(record: NodeRecord): void {
    writeRecordFile(this.#recordPath, { ...record, checksum: checksumOf(record) });
    this.#record = record;
  }
}
