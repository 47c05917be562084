// The stored format: a summary, entries and snapshot pieces in one SQLite file. SQLite notices no changed
// byte within a row, so each row has a checksum. Every call blocks, so only the log's own thread uses it.

import { DatabaseSync, type SQLOutputValue, type StatementSync } from 'node:sqlite';
import { crc32 } from 'node:zlib';
import { NewerReleaseError } from '../base/index.ts';
import { damage } from './errors.ts';
import type { Entry, Snapshot } from './messages.ts';
import { type Change, type HardState, NOTHING_STORED, type Stored, type Write } from './protocol.ts';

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

/** It says what the other tables must hold, so that a lost row is noticed too. */
interface Summary {
  state: HardState;
  snapshot?: Snapshot;
  /** Of the last row of `entries`, or 0 if it has none. */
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

  /** The transactions since the log was made. */
  get writeCount(): number {
    return this.#summary.writeCount;
  }

  load(): Stored {
    // Damage to the free pages would otherwise show only at some later write, and again after each restart.
    if (this.#sql('PRAGMA integrity_check(1)').get()?.integrity_check !== 'ok')
      throw damage('its pages do not fit together');
    const { state, snapshot, lastPosition } = this.#readSummary();
    const entries: Entry[] = [];
    let lastIndex = snapshot?.index ?? 0;
    const select = this.#sql('SELECT position, head, command, checksum FROM entries ORDER BY position');
    for (const { position, head, command, checksum } of select.iterate()) {
      if (position !== ++lastIndex) throw damage(`entry ${lastIndex} is missing`);
      if (checksum !== checksumOf(position, head, command))
        throw damage(`entry ${lastIndex} fails its checksum`);
      const entry = JSON.parse(String(head)) as Entry;
      entries.push(entry.kind === 'command' ? { ...entry, json: String(command) } : entry);
    }
    if (Math.max(state.commitIndex, lastPosition) > lastIndex)
      throw damage(`entry ${lastIndex + 1} is missing`);
    return { state, snapshot, entries };
  }

  /** Undefined if that snapshot has been replaced. */
  readPiece(snapshotId: number, number: number): string | undefined {
    const select = this.#sql('SELECT text, checksum FROM pieces WHERE snapshot = ? AND number = ?');
    const row = select.get(snapshotId, number);
    const { snapshot } = this.#summary;
    if (!row && snapshotId === snapshot?.id && number < snapshot.pieceCount)
      throw damage(`piece ${number} of its snapshot is missing`);
    if (row && row.checksum !== checksumOf(snapshotId, number, row.text))
      throw damage(`piece ${number} of its snapshot fails its checksum`);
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

  /** Otherwise the pages that a snapshot has freed are kept for later entries. */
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
    if (!row || row.checksum !== checksumOf(row.json)) throw damage('its summary fails its checksum');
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
