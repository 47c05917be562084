// A graph server's data folder. It holds the Raft log, and `graph.json`, which says which replica the log belongs to.

import { randomBytes } from 'node:crypto';
import { closeSync, existsSync, openSync, rmSync, statSync, statfsSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { MIB, UsageError, prepareDataFolder, readRecordFile, writeRecordFile } from '../base/index.ts';
import { describePosition, isSamePosition, positionSchema, type ServerPosition } from './layout.ts';

/** The format of `graph.json`, and of the commands and snapshots in the Raft log. */
const FORMAT = 1;
const MAX_RESERVE_BYTES = 64 * MIB;
const MAX_RESERVE_SHARE = 0.1;
const PROBE_BYTES = MIB;

const recordSchema = positionSchema.extend({ format: z.literal(FORMAT), id: z.string() });

type FolderRecord = z.infer<typeof recordSchema>;

/** A replica's id in its partition's log starts with its number. The rest is new whenever its folder is. */
export function replicaNumberOf(id: string): number {
  return parseInt(id);
}

export class DataFolder {
  readonly path: string;
  readonly logPath: string;
  readonly id: string;
  readonly #position: ServerPosition;
  readonly #recordPath: string;
  #record: FolderRecord | undefined;

  constructor(path: string, position: ServerPosition) {
    this.path = path;
    this.logPath = join(path, 'log.sqlite');
    this.#recordPath = join(path, 'graph.json');
    this.#position = positionSchema.parse(position);
    prepareDataFolder(path, ['log.sqlite']);
    this.#record = existsSync(this.#recordPath) ? this.#read() : undefined;
    if (this.#record && !existsSync(this.logPath)) throw this.damaged('log.sqlite is missing');
    this.id = this.#record?.id ?? `${position.replica}-${randomBytes(6).toString('hex')}`;
  }

  /** Call it once the log is open, which locks the folder, and before the log is used. */
  adopt(isLogEmpty: boolean): void {
    if (!this.#record && !isLogEmpty) throw this.damaged('graph.json is missing');
    if (this.#record && isSamePosition(this.#record, this.#position)) return;
    const record = { format: FORMAT, ...this.#position, id: this.id } as const;
    writeRecordFile(this.#recordPath, record);
    this.#record = record;
  }

  /** A reserve is kept for finishing transactions, for elections and for snapshots. */
  hasRoom(): boolean {
    const { bavail, blocks, frsize } = statfsSync(this.path);
    return bavail * frsize >= Math.min(MAX_RESERVE_BYTES, blocks * frsize * MAX_RESERVE_SHARE);
  }

  /** It tries a write, because a quota or a limit on the size of files shows in no other way. */
  canLogGrow(): boolean {
    const path = join(this.path, 'probe');
    const sizeOf = (file: string): number => statSync(file, { throwIfNoEntry: false })?.size ?? 0;
    let file: number | undefined;
    try {
      file = openSync(path, 'w');
      const position = sizeOf(this.logPath) + sizeOf(`${this.logPath}-wal`);
      return writeSync(file, Buffer.alloc(PROBE_BYTES), 0, PROBE_BYTES, position) === PROBE_BYTES;
    } catch {
      return false;
    } finally {
      if (file !== undefined) closeSync(file);
      rmSync(path, { force: true });
    }
  }

  unusable(cause: string): UsageError {
    return new UsageError(`Cannot use the data folder ${this.path}: ${cause}. Choose another with --data.`);
  }

  damaged(cause: string): UsageError {
    const remedy =
      this.#position.replicaCount > 1 ? ', or empty it so that the other replicas refill it' : '';
    return new UsageError(`The data folder ${this.path} is damaged: ${cause}. Restore it${remedy}.`);
  }

  #read(): FolderRecord {
    const stored = readRecordFile(this.#recordPath, FORMAT, (cause) =>
      this.damaged(`graph.json cannot be read (${cause})`),
    );
    const { data } = recordSchema.safeParse(stored);
    if (!data) throw this.damaged('graph.json is not what a graph server wrote');
    // Replicas may be added. With fewer, the log would wait for votes that never come.
    const replicaCount = Math.max(data.replicaCount, this.#position.replicaCount);
    if (isSamePosition({ ...data, replicaCount }, this.#position)) return data;
    throw new UsageError(
      `${this.path} holds ${describePosition(data)}, but this server was started as ${describePosition(this.#position)}. ` +
        'Correct -p, -l, -r or --data. To change the partitions, export the graph and import it into a new one.',
    );
  }
}
