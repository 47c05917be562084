// A machine's disk. It holds only what is fsynced: a write takes time, and a crash meanwhile may drop it.

import { dirname } from 'node:path';
import { NOTHING_STORED, type Stored, type Write } from '../../src/raft/protocol.ts';
import { count } from './coverage.ts';
import { random, world } from './world.ts';

type Room = 'plenty' | 'reserve' | 'none';

export function lastIndexOf({ snapshot, entries }: Stored) {
  return (snapshot?.index ?? 0) + entries.length;
}

/** What a snapshot covers was committed, so it is taken to match. */
export function hasEntry({ snapshot, entries }: Stored, index: number, term: number) {
  const offset = index - (snapshot?.index ?? 0) - 1;
  return offset < 0 || entries[offset]?.term === term;
}

export interface File {
  /** A character stands for a byte. A folder has no text. */
  text?: string;
  mtimeMs: number;
}

export function fileError(code: string, message: string) {
  return Object.assign(new Error(message), { code });
}

export class Disk {
  /** Files and folders, by path. Unlike the Raft log and the blocks, they outlast a crash as soon as they are written. */
  readonly files = new Map<string, File>([['/', { mtimeMs: 0 }]]);
  log: Stored | undefined;
  /** The pieces of snapshots, by snapshot id. */
  pieces = new Map<number, string[]>();
  readonly blocks = new Map<string, Buffer>();
  readonly aside = new Map<string, Buffer>();
  /** The ids of the blocks whose bytes are wrong. */
  readonly rottenIds = new Set<string>();
  /** With only the reserve left, blocks are refused. With none, everything is. */
  room: Room = 'plenty';
  /** What blocks may take in all, beside the reserve. */
  capacityBytes = Infinity;
  fsyncMs = 2;

  get usedBytes() {
    return this.blocks.values().reduce((sum, { length }) => sum + length, 0);
  }

  /** It is empty unless the disk is a member's. */
  get nodeId() {
    const record = this.files.get('/data/node.json')?.text ?? '';
    return record.includes('"admission"') ? /"id": "(\w+)"/.exec(record)![1] : '';
  }

  /** It is empty unless the disk is a member's. */
  get clusterId() {
    return /"clusterId": "(\w+)"/.exec(this.files.get('/data/node.json')?.text ?? '')?.[1] ?? '';
  }

  hasSound(blockId: string) {
    return this.blocks.has(blockId) && !this.rottenIds.has(blockId);
  }

  checkRoom() {
    if (this.room === 'none') throw fileError('ENOSPC', 'the disk is full');
  }

  fileAt(path: string) {
    const file = this.files.get(path);
    if (!file) throw fileError('ENOENT', `no such file or directory: ${path}`);
    return file;
  }

  create(path: string, text: string | undefined) {
    this.fileAt(dirname(path));
    if (this.files.has(path)) throw fileError('EEXIST', `file already exists: ${path}`);
    this.checkRoom();
    const file = { text, mtimeMs: Date.now() };
    this.files.set(path, file);
    return file;
  }

  writeLog({ state, changes }: Write) {
    let { snapshot, entries } = this.log ?? NOTHING_STORED;
    for (const change of changes) {
      const baseIndex = snapshot?.index ?? 0;
      if (change.type === 'entries') {
        entries = entries.slice(0, Math.max(change.firstIndex - baseIndex - 1, 0)).concat(change.entries);
      } else if (change.type === 'piece') {
        if (change.number === 0) this.pieces.set(change.snapshotId, []);
        this.pieces.get(change.snapshotId)![change.number] = change.text;
      } else {
        ({ snapshot } = change);
        entries = entries.slice(Math.max(snapshot.index - baseIndex, 0));
        this.pieces = new Map([[snapshot.id, this.pieces.get(snapshot.id)!]]);
      }
    }
    this.log = { state, snapshot, entries };
  }
}

/** One thread's work on the running process's disk, in order. */
export class DiskQueue {
  readonly #process = world.running;
  #freeAtMs = 0;
  #unsynced: (() => unknown)[] = [];

  constructor() {
    this.#process.exitListeners.add(() => {
      const [first] = this.#unsynced;
      if (!first) return;
      if (random.chance(0.3) && this.#process.machine.disk.room === 'plenty') first();
      else count('unsynced write dropped');
    });
  }

  read<Result>(work: () => Result) {
    return this.#enqueue(0.05, work);
  }

  write<Result>(work: () => Result) {
    this.#unsynced.push(work);
    return this.#enqueue(this.#process.machine.disk.fsyncMs * (0.5 + random.fraction()), () => {
      this.#unsynced.shift();
      return work();
    });
  }

  #enqueue<Result>(durationMs: number, work: () => Result) {
    const { nowMs } = world.clock;
    this.#freeAtMs = Math.max(this.#freeAtMs, this.#process.pausedUntilMs, nowMs) + durationMs;
    return new Promise<void>((wake) => this.#process.after(this.#freeAtMs - nowMs, wake)).then(work);
  }
}
