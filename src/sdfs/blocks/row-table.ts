// The SQLite database that holds the small blocks' records. Everything here blocks, so it runs on the row thread.

import { existsSync, renameSync, rmSync } from 'node:fs';
import { DatabaseSync, type StatementSync } from 'node:sqlite';
import type { Space, Usage } from './methods.ts';

export interface Row {
  id: string;
  record: Uint8Array;
}

// `auto_vacuum` returns deleted pages to the file system, and `synchronous = FULL` fsyncs every commit. Without
// `secure_delete`, a deleted block's bytes would stay in a page that other blocks still use.
const SET_UP = `
  PRAGMA locking_mode = EXCLUSIVE;
  PRAGMA auto_vacuum = FULL;
  PRAGMA secure_delete = FAST;
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA journal_size_limit = 8388608;
  CREATE TABLE IF NOT EXISTS blocks (id TEXT PRIMARY KEY, record BLOB NOT NULL);
  CREATE TABLE IF NOT EXISTS aside (id TEXT PRIMARY KEY, record BLOB NOT NULL);`;

const IN_LIST = 'WHERE id IN (SELECT value FROM json_each(?))';

export class RowTable {
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();
  /** The usage is counted when first asked for, since counting reads the whole table. */
  #stored: Usage | undefined;

  constructor(path: string) {
    this.#database = new DatabaseSync(path);
    try {
      this.#database.exec(SET_UP);
    } catch (error) {
      this.#database.close();
      throw error;
    }
  }

  /** Moves a damaged database to `damagedPath`, and makes a new one of the rows that can still be read. */
  static rebuild(path: string, damagedPath: string): RowTable {
    rmSync(`${damagedPath}-wal`, { force: true });
    if (existsSync(`${path}-wal`)) renameSync(`${path}-wal`, `${damagedPath}-wal`);
    renameSync(path, damagedPath);
    const table = new RowTable(path);
    table.transaction(() => {
      for (const name of ['blocks', 'aside']) {
        const insert = table.#prepare(`INSERT OR IGNORE INTO ${name} VALUES (?, ?)`);
        for (const { id, record } of readableRows(damagedPath, name)) insert.run(id, record);
      }
    });
    return table;
  }

  transaction<Result>(work: () => Result): Result {
    this.#database.exec('BEGIN');
    try {
      const result = work();
      this.#database.exec('COMMIT');
      return result;
    } catch (error) {
      this.#stored = undefined;
      if (this.#database.isTransaction) this.#database.exec('ROLLBACK');
      throw error;
    }
  }

  put(rows: Row[]): void {
    this.delete(rows.map(({ id }) => id));
    const insert = this.#prepare('INSERT OR IGNORE INTO blocks VALUES (?, ?)');
    for (const { id, record } of rows) {
      if (insert.run(id, record).changes) this.#count(1, { blockCount: 1, sizeBytes: record.length });
    }
  }

  get(ids: string[]): (Uint8Array | undefined)[] {
    const select = this.#prepare('SELECT CAST(record AS BLOB) AS record FROM blocks WHERE id = ?');
    return ids.map((id) => (select.get(id)?.record ?? undefined) as Uint8Array | undefined);
  }

  list(after: string, limit: number): string[] {
    const select = this.#prepare('SELECT id FROM blocks WHERE id > ? ORDER BY id LIMIT ?');
    return select.all(after, limit).map(({ id }) => String(id));
  }

  delete(ids: string[]): Usage {
    const list = JSON.stringify(ids);
    const usage = this.#usageOf(`blocks ${IN_LIST}`, list);
    if (usage.blockCount > 0) this.#prepare(`DELETE FROM blocks ${IN_LIST}`).run(list);
    this.#count(-1, usage);
    return usage;
  }

  setAside(ids: string[]): Usage {
    this.#prepare(`INSERT OR REPLACE INTO aside SELECT * FROM blocks ${IN_LIST}`).run(JSON.stringify(ids));
    return this.delete(ids);
  }

  release(): Usage {
    const usage = this.#usageOf('aside');
    this.#database.exec('DELETE FROM aside');
    return usage;
  }

  usage(): Pick<Space, 'stored' | 'aside'> {
    this.#stored ??= this.#usageOf('blocks');
    return { stored: { ...this.#stored }, aside: this.#usageOf('aside') };
  }

  /** The files shrink only when the write-ahead log is folded into the database. */
  shrink(): void {
    this.#database.exec('PRAGMA wal_checkpoint(TRUNCATE)');
  }

  close(): void {
    this.#database.close();
  }

  #count(sign: 1 | -1, { blockCount, sizeBytes }: Usage): void {
    if (!this.#stored) return;
    this.#stored.blockCount += sign * blockCount;
    this.#stored.sizeBytes += sign * sizeBytes;
  }

  #usageOf(rows: string, ...parameters: string[]): Usage {
    const select = this.#prepare(`SELECT count(*) AS count, total(length(record)) AS size FROM ${rows}`);
    const totals = select.get(...parameters);
    return { blockCount: Number(totals?.count), sizeBytes: Number(totals?.size) };
  }

  #prepare(sql: string): StatementSync {
    const statement = this.#statements.get(sql) ?? this.#database.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }
}

/** Reads from each end of the table up to the damage. Checksums tell later whether a row is sound. */
function* readableRows(path: string, table: string): Generator<Row> {
  const database = new DatabaseSync(path);
  for (const order of ['ASC', 'DESC']) {
    try {
      const select = database.prepare(`SELECT id, record FROM ${table} ORDER BY rowid ${order}`);
      for (const { id, record } of select.iterate()) {
        if (typeof id === 'string' && record instanceof Uint8Array) yield { id, record };
      }
    } catch {
      // The error marks the damage, and the rows beyond it cannot be read in this direction.
    }
  }
  database.close();
}
