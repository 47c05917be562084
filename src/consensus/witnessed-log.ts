// The log on a real disk. SQLite takes a damaged frame of its write-ahead file for a torn write, and silently
// drops that transaction and all later ones: the node would forget its vote and entries that it has acknowledged.
// So a second file, the witness, counts the finished writes.
//
// The witness is not fsynced. A power cut can leave it behind the log, which is harmless, but never ahead.

import { closeSync, constants, openSync, readFileSync, writeSync } from 'node:fs';
import { LogDatabase } from './database.ts';
import { damage } from './errors.ts';
import type { Write } from './protocol.ts';

const DIGITS = 16;
/** The count stands twice, so that a witness that is itself damaged accuses nobody. */
const TESTIMONY = /^(\d+) \1\n$/;

export class WitnessedLog extends LogDatabase {
  readonly #witness: number;

  constructor(path: string) {
    super(path);
    this.#witness = openSync(`${path}-witness`, constants.O_RDWR | constants.O_CREAT);
    const [, witnessed = 0] = TESTIMONY.exec(readFileSync(this.#witness, 'latin1')) ?? [];
    const lostCount = Number(witnessed) - this.writeCount;
    if (lostCount <= 0) return;
    this.close();
    throw damage(`it has lost ${lostCount} of its writes`);
  }

  override write(write: Write): void {
    super.write(write);
    const count = String(this.writeCount).padStart(DIGITS, '0');
    writeSync(this.#witness, `${count} ${count}\n`, 0);
  }

  override close(): void {
    super.close();
    closeSync(this.#witness);
  }
}
