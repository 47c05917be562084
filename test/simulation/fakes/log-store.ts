// Stands in for the thread that keeps the replicated log in SQLite.

import { NOTHING_STORED, type Write } from '../../../src/raft/protocol.ts';
import { DiskQueue } from '../disk.ts';
import { world } from '../world.ts';

export class LogStore {
  readonly #disk = world.running.machine.disk;
  readonly #queue = new DiskQueue();

  load() {
    return this.#queue.read(() => (this.#disk.log ??= NOTHING_STORED));
  }

  write(write: Write) {
    return this.#queue.write(() => {
      const before = this.#disk.log!;
      this.#disk.checkRoom();
      this.#disk.writeLog(write);
      world.safety.checkLog(this.#disk, before);
    });
  }

  readPiece(snapshotId: number, number: number) {
    return this.#queue.read(() => this.#disk.pieces.get(snapshotId)?.[number]);
  }

  close() {
    return this.#queue.read(() => undefined);
  }
}
