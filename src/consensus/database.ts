// The stored format: hard state, entries and snapshot pieces in one SQLite file. Every call blocks,
// so only the log's own thread uses it.

import { DatabaseSync, type StatementSync } from 'node:sqlite';
import type { Entry, Snapshot } from './messages.ts';
import { type Change, type HardState, NOTHING_STORED, type Stored, type Write } from './protocol.ts';

const FORMAT_VERSION = 1;

const TABLES = `
  CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;
  CREATE TABLE entries (position INTEGER PRIMARY KEY, head TEXT NOT NULL, command TEXT) STRICT;
  CREATE TABLE pieces (
    snapshot INTEGER NOT NULL, number INTEGER NOT NULL, text BLOB NOT NULL, PRIMARY KEY (snapshot, number)
  ) STRICT;
`;

export class LogDatabase {
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  constructor(path: string) {
    this.#database = new DatabaseSync(path);
    // The lock keeps a second process out, and lets a closed log be one file.
    this.#database.exec('PRAGMA locking_mode = EXCLUSIVE');
    const version = Number(this.#sql('PRAGMA user_version').get()?.user_version);
    if (version > FORMAT_VERSION) {
      this.close();
      throw new Error(
        `it has format ${version}, and this version of MapleJuice reads up to ${FORMAT_VERSION}. Use a newer one`,
      );
    }
    this.#database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON');
    if (version === 0)
      this.#database.exec(`BEGIN; ${TABLES} PRAGMA user_version = ${FORMAT_VERSION}; COMMIT`);
  }

  load(): Stored {
    const state = this.#readFact<HardState>('state') ?? NOTHING_STORED.state;
    const snapshot = this.#readFact<Snapshot>('snapshot');
    const entries: Entry[] = [];
    let lastIndex = snapshot?.index ?? 0;
    for (const { position, head, command } of this.#sql(
      'SELECT * FROM entries ORDER BY position',
    ).iterate()) {
      if (position !== ++lastIndex) throw new Error(`entry ${lastIndex} is missing`);
      const entry = JSON.parse(String(head)) as Entry;
      entries.push(entry.kind === 'command' ? { ...entry, json: String(command) } : entry);
    }
    if (state.commitIndex > lastIndex) throw new Error(`entry ${lastIndex + 1} is missing`);
    return { state, snapshot, entries };
  }

  readPiece(snapshotId: number, number: number): string | undefined {
    const row = this.#sql('SELECT text FROM pieces WHERE snapshot = ? AND number = ?').get(
      snapshotId,
      number,
    );
    return row && Buffer.from(row.text as Uint8Array).toString();
  }

  /** After a failure the log must not be written again: what reached the disk is unknown. */
  write({ state, changes }: Write): void {
    this.#database.exec('BEGIN');
    for (const change of changes) this.#change(change);
    this.#writeFact('state', state);
    this.#database.exec('COMMIT');
  }

  close(): void {
    this.#database.close();
  }

  #change(change: Change): void {
    if (change.type === 'entries') {
      this.#sql('DELETE FROM entries WHERE position >= ?').run(change.firstIndex);
      change.entries.forEach((entry, offset) => this.#insertEntry(change.firstIndex + offset, entry));
    } else if (change.type === 'piece') {
      const { snapshotId, number, text } = change;
      if (number === 0) this.#sql('DELETE FROM pieces WHERE snapshot = ?').run(snapshotId);
      this.#sql('INSERT INTO pieces VALUES (?, ?, ?)').run(snapshotId, number, Buffer.from(text));
    } else {
      this.#writeFact('snapshot', change.snapshot);
      this.#sql('DELETE FROM pieces WHERE snapshot != ?').run(change.snapshot.id);
      this.#sql('DELETE FROM entries WHERE position <= ?').run(change.snapshot.index);
    }
  }

  #insertEntry(index: number, entry: Entry): void {
    const head = JSON.stringify({ ...entry, json: undefined });
    const command = entry.kind === 'command' ? entry.json : null;
    this.#sql('INSERT INTO entries VALUES (?, ?, ?)').run(index, head, command);
  }

  #readFact<Fact>(name: string): Fact | undefined {
    const row = this.#sql('SELECT json FROM facts WHERE name = ?').get(name);
    return row && (JSON.parse(String(row.json)) as Fact);
  }

  #writeFact(name: string, fact: unknown): void {
    this.#sql('REPLACE INTO facts VALUES (?, ?)').run(name, JSON.stringify(fact));
  }

  #sql(text: string): StatementSync {
    const statement = this.#statements.get(text) ?? this.#database.prepare(text);
    this.#statements.set(text, statement);
    return statement;
  }
}
