// The Raft log on disk. Every call blocks, so only the log's own thread uses it.
//
// `LogDatabase` is the stored format: a summary, entries and snapshot pieces in one SQLite file. SQLite does not
// notice a changed byte within a row, so each row has a checksum. `OnDiskLog` adds two files beside it, which guard
// against lost transactions and a full disk.

import { randomBytes } from 'node:crypto';
import {
  closeSync,
  constants,
  existsSync,
  openSync,
  readFileSync,
  rmSync,
  statfsSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { dirname } from 'node:path';
import { DatabaseSync, type SQLOutputValue, type StatementSync } from 'node:sqlite';
import { crc32 } from 'node:zlib';
import { GIB, KIB, MIB, NewerReleaseError } from '../base/index.ts';
import { damageError } from './errors.ts';
import type { Entry, Snapshot } from './messages.ts';
import { NOTHING_STORED, type Change, type HardState, type Stored, type Write } from './protocol.ts';

const FORMAT_VERSION = 1;

const TABLES = `
  CREATE TABLE summary (id INTEGER PRIMARY KEY, json TEXT NOT NULL, checksum INTEGER NOT NULL) STRICT;
  CREATE TABLE entries (
    position INTEGER PRIMARY KEY, head TEXT NOT NULL, command TEXT, checksum INTEGER NOT NULL
  ) STRICT;
  CREATE TABLE pieces (
    snapshot INTEGER NOT NULL, number INTEGER NOT NULL, text BLOB NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (snapshot, number)
  ) STRICT;
`;

/** The summary says what the other tables must hold, so that a lost row is noticed too. */
interface Summary {
  state: HardState;
  snapshot?: Snapshot;
  /** The position of the last row of `entries`, or 0 if it has none. */
  lastPosition: number;
  writeCount: number;
}

function checksumOf(...columns: (SQLOutputValue | undefined)[]): number {
  const add = (checksum: number, column: SQLOutputValue | undefined): number =>
    crc32(column instanceof Uint8Array ? column : `${column}\n`, checksum);
  return columns.reduce(add, 0);
}

export class LogDatabase {
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();
  #summary: Summary;

  constructor(path: string) {
    this.#database = new DatabaseSync(path);
    try {
      this.#setUp();
      this.#summary = this.#readSummary();
    } catch (error) {
      this.#database.close();
      throw error;
    }
  }

  /** The number of transactions since the log was made. */
  get writeCount(): number {
    return this.#summary.writeCount;
  }

  load(): Stored {
    // Damage to the free pages would otherwise show only at some later write, and again after each restart.
    if (this.#sql('PRAGMA integrity_check(1)').get()?.integrity_check !== 'ok')
      throw damageError('its pages do not fit together');
    const { state, snapshot, lastPosition } = this.#readSummary();
    const entries: Entry[] = [];
    let lastIndex = snapshot?.index ?? 0;
    const select = this.#sql('SELECT position, head, command, checksum FROM entries ORDER BY position');
    for (const { position, head, command, checksum } of select.iterate()) {
      if (position !== ++lastIndex) throw damageError(`entry ${lastIndex} is missing`);
      if (checksum !== checksumOf(position, head, command))
        throw damageError(`entry ${lastIndex} fails its checksum`);
      const entry = JSON.parse(String(head)) as Entry;
      entries.push(entry.kind === 'command' ? { ...entry, json: String(command) } : entry);
    }
    if (Math.max(state.commitIndex, lastPosition) > lastIndex)
      throw damageError(`entry ${lastIndex + 1} is missing`);
    return { state, snapshot, entries };
  }

  /** Returns undefined if that snapshot has been replaced. */
  readPiece(snapshotId: number, number: number): string | undefined {
    const select = this.#sql('SELECT text, checksum FROM pieces WHERE snapshot = ? AND number = ?');
    const row = select.get(snapshotId, number);
    const { snapshot } = this.#summary;
    if (!row && snapshotId === snapshot?.id && number < snapshot.pieceCount)
      throw damageError(`piece ${number} of its snapshot is missing`);
    if (row && row.checksum !== checksumOf(snapshotId, number, row.text))
      throw damageError(`piece ${number} of its snapshot fails its checksum`);
    return row && Buffer.from(row.text as Uint8Array).toString();
  }

  /** After any failure but a full disk the log must not be written again: what reached the disk is unknown. */
  write({ state, changes }: Write): void {
    this.#database.exec('BEGIN');
    for (const change of changes) this.#change(change);
    this.#summary.state = state;
    this.#summary.writeCount++;
    this.#writeSummary(this.#summary);
    this.#database.exec('COMMIT');
  }

  /** Forgets a write that found the disk full. */
  protected rollBack(): void {
    if (this.#database.isTransaction) this.#database.exec('ROLLBACK');
    this.#summary = this.#readSummary();
  }

  /** Lets the next write begin the write-ahead file afresh. */
  protected checkpoint(): void {
    this.#database.exec('PRAGMA wal_checkpoint(PASSIVE)');
  }

  /** Gives free pages back to the disk. SQLite would otherwise keep them for later entries. */
  shrink(): void {
    this.#database.exec('PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)');
  }

  close(): void {
    this.#database.close();
  }

  #setUp(): void {
    // The lock keeps a second process out, and lets a closed log do without SQLite's side files.
    this.#database.exec('PRAGMA locking_mode = EXCLUSIVE');
    const version = Number(this.#sql('PRAGMA user_version').get()?.user_version);
    if (version > FORMAT_VERSION) throw new NewerReleaseError(`The log has format ${version}`);
    // Only a file that was made this way can shrink without being copied.
    if (version === 0) this.#database.exec('PRAGMA auto_vacuum = INCREMENTAL');
    this.#database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON');
    // Otherwise `shrink` would leave the bytes of deleted entries in the pages that stay.
    this.#database.exec('PRAGMA secure_delete = FAST');
    if (version !== 0) return;
    this.#database.exec(`BEGIN; ${TABLES} PRAGMA user_version = ${FORMAT_VERSION}`);
    this.#writeSummary({ state: NOTHING_STORED.state, lastPosition: 0, writeCount: 0 });
    this.#database.exec('COMMIT');
  }

  #change(change: Change): void {
    const summary = this.#summary;
    if (change.type === 'entries') {
      this.#sql('DELETE FROM entries WHERE position >= ?').run(change.firstIndex);
      summary.lastPosition = Math.min(summary.lastPosition, change.firstIndex - 1);
      change.entries.forEach((entry, offset) => this.#insertEntry(change.firstIndex + offset, entry));
    } else if (change.type === 'piece') {
      const { snapshotId, number } = change;
      const columns = [snapshotId, number, Buffer.from(change.text)];
      if (number === 0) this.#sql('DELETE FROM pieces WHERE snapshot = ?').run(snapshotId);
      this.#sql('INSERT INTO pieces VALUES (?, ?, ?, ?)').run(...columns, checksumOf(...columns));
    } else {
      summary.snapshot = change.snapshot;
      this.#sql('DELETE FROM pieces WHERE snapshot != ?').run(change.snapshot.id);
      this.#sql('DELETE FROM entries WHERE position <= ?').run(change.snapshot.index);
    }
    if (summary.lastPosition <= (summary.snapshot?.index ?? 0)) summary.lastPosition = 0;
  }

  #insertEntry(index: number, entry: Entry): void {
    const head = JSON.stringify({ ...entry, json: undefined });
    const columns = [index, head, entry.kind === 'command' ? entry.json : null];
    this.#sql('INSERT INTO entries VALUES (?, ?, ?, ?)').run(...columns, checksumOf(...columns));
    this.#summary.lastPosition = index;
  }

  #readSummary(): Summary {
    const row = this.#sql('SELECT json, checksum FROM summary WHERE id = 1').get();
    if (!row || row.checksum !== checksumOf(row.json)) throw damageError('its summary fails its checksum');
    return JSON.parse(String(row.json)) as Summary;
  }

  #writeSummary(summary: Summary): void {
    const json = JSON.stringify(summary);
    this.#sql('REPLACE INTO summary VALUES (1, ?, ?)').run(json, checksumOf(json));
  }

  #sql(text: string): StatementSync {
    const statement = this.#statements.get(text) ?? this.#database.prepare(text);
    this.#statements.set(text, statement);
    return statement;
  }
}

/** On a full disk the write-ahead file must be reused early, as it takes many times the room of its entries. */
const WRITES_PER_CHECKPOINT = 16;
const DIGITS = 16;
/** The count is written twice, so that damage to its own file is not taken for lost writes. */
const WRITE_COUNT_LINE = /^(\d+) \1\n$/;

const SQLITE_FULL = 13;

/**
 * SQLite takes a damaged frame of its write-ahead file for a torn write, and silently drops that transaction and all
 * later ones. The node would then forget its vote, and entries that it has acknowledged. So a second file, named
 * `-witness`, counts the finished writes.
 *
 * That file is not fsynced. A power cut can leave it behind the log, which is harmless, but never ahead of it.
 */
export class OnDiskLog extends LogDatabase {
  readonly #writeCountFile: number;
  readonly #spareSpace: SpareSpace;

  constructor(path: string) {
    super(path);
    this.#spareSpace = new SpareSpace(`${path}-ballast`);
    this.#writeCountFile = openSync(`${path}-witness`, constants.O_RDWR | constants.O_CREAT);
    const [, counted = 0] = WRITE_COUNT_LINE.exec(readFileSync(this.#writeCountFile, 'latin1')) ?? [];
    const lostCount = Number(counted) - this.writeCount;
    if (lostCount <= 0) return;
    this.close();
    throw damageError(`it has lost ${lostCount} of its writes`);
  }

  override write(write: Write): void {
    this.#spareSpace.adjust();
    try {
      super.write(write);
    } catch (error) {
      // SQLite gives this code only for a refused write, never for a failed fsync, so nothing is in doubt.
      if ((error as { errcode?: number }).errcode !== SQLITE_FULL || !this.#spareSpace.release()) throw error;
      this.rollBack();
      super.write(write);
    }
    if (this.#spareSpace.isInUse && this.writeCount % WRITES_PER_CHECKPOINT === 0) this.checkpoint();
    const count = String(this.writeCount).padStart(DIGITS, '0');
    writeSync(this.#writeCountFile, `${count} ${count}\n`, 0);
  }

  override close(): void {
    super.close();
    closeSync(this.#writeCountFile);
  }
}

/** This is twice what the log holds before a snapshot takes its place. */
const MAX_BYTES = 8 * MIB;
const MAX_SHARE_OF_DISK = 1 / 32;
/**
 * No space is set aside on a disk with more free than this, because the log is written many times before that much is
 * used up.
 */
const AMPLE_BYTES = 16 * GIB;
const EXHAUSTED_BYTES = 128 * KIB;
/** The file is written again only once several times its size is free, so that it does not come and go all the time. */
const MIN_FREE_PER_SPARE_BYTE = 3;
const RETRY_MS = 60_000;

/**
 * A file, named `-ballast`, that sets some space aside for the log. Another program can take every free byte of the
 * disk, and a replica that cannot write its log must stop. Deleting this file lets it go on until the disk has room
 * again.
 */
class SpareSpace {
  /** Whether the file was deleted, and the log is using its space. */
  isInUse = false;
  readonly #path: string;
  #exists: boolean;
  #retryAtMs = 0;

  constructor(path: string) {
    this.#path = path;
    this.#exists = existsSync(path);
  }

  /** Writes the file if the disk may soon be full, and deletes it if the disk is. */
  adjust(): void {
    const { bavail, blocks, frsize } = statfsSync(dirname(this.#path));
    const freeBytes = bavail * frsize;
    const sizeBytes = Math.floor(Math.min(blocks * frsize * MAX_SHARE_OF_DISK, MAX_BYTES));
    if (freeBytes < EXHAUSTED_BYTES) this.release();
    if (freeBytes <= MIN_FREE_PER_SPARE_BYTE * sizeBytes) return;
    this.isInUse = false;
    if (!this.#exists && freeBytes < AMPLE_BYTES && performance.now() >= this.#retryAtMs)
      this.#write(sizeBytes);
  }

  /** Deletes the file, and says whether there was one. */
  release(): boolean {
    if (!this.#exists) return false;
    rmSync(this.#path, { force: true });
    this.#exists = false;
    this.isInUse = true;
    return true;
  }

  #write(sizeBytes: number): void {
    try {
      // Zeros would take no space on a file system that compresses.
      writeFileSync(this.#path, randomBytes(sizeBytes));
      this.#exists = true;
    } catch {
      rmSync(this.#path, { force: true });
      this.#retryAtMs = performance.now() + RETRY_MS;
    }
  }
}
