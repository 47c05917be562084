// The log on a real disk. SQLite takes a damaged frame of its write-ahead file for a torn write, and silently
// drops that transaction and all later ones: the node would forget its vote and entries that it has acknowledged.
// So a second file, the witness, counts the finished writes.
//
// The witness is not fsynced. A power cut can leave it behind the log, which is harmless, but never ahead.

import { closeSync, constants, openSync, readFileSync, writeSync } from 'node:fs';
import { Ballast } from './ballast.ts';
import { LogDatabase } from './database.ts';
import { damage } from './errors.ts';
import type { Write } from './protocol.ts';

/** On a full disk the write-ahead file must be reused early, as it takes many times the room of its entries. */
const WRITES_PER_CHECKPOINT = 16;
const DIGITS = 16;
/** The count stands twice, so that a witness that is itself damaged accuses nobody. */
const TESTIMONY = /^(\d+) \1\n$/;

const SQLITE_FULL = 13;

export class WitnessedLog extends LogDatabase {
  readonly #witness: number;
  readonly #ballast: Ballast;

  constructor(path: string) {
    super(path);
    this.#ballast = new Ballast(`${path}-ballast`);
    this.#witness = openSync(`${path}-witness`, constants.O_RDWR | constants.O_CREAT);
    const [, witnessed = 0] = TESTIMONY.exec(readFileSync(this.#witness, 'latin1')) ?? [];
    const lostCount = Number(witnessed) - this.writeCount;
    if (lostCount <= 0) return;
    this.close();
    throw damage(`it has lost ${lostCount} of its writes`);
  }

  override write(write: Write): void {
    this.#ballast.tend();
    try {
      super.write(write);
    } catch (error) {
      // SQLite gives this code only for a refused write, never for a failed fsync, so nothing is in doubt.
      if ((error as { errcode?: number }).errcode !== SQLITE_FULL || !this.#ballast.release()) throw error;
      this.rollBack();
      super.write(write);
    }
    if (this.#ballast.isSpent && this.writeCount % WRITES_PER_CHECKPOINT === 0) this.checkpoint();
    const count = String(this.writeCount).padStart(DIGITS, '0');
    writeSync(this.#witness, `${count} ${count}\n`, 0);
  }

  override close(): void {
    super.close();
    closeSync(this.#witness);
  }
}
