// One try at a task: its folder, its counters, and its line to whoever is watching it.

import { cpSync, linkSync, lstatSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { MIB } from '../base/index.ts';
import { addToCounter } from './counters.ts';
import { FileWriter } from './files.ts';
import { HEARTBEAT_INTERVAL_MS } from './limits.ts';
import type { Heartbeat, TaskFailure } from './task.ts';

export interface Supervisor {
  /** May throw, to cancel the attempt. */
  heartbeat(heartbeat: Heartbeat): void;
  /** Takes programs' stderr. */
  log(bytes: Buffer): void;
  /** Aborted to cancel an attempt that is waiting. */
  signal: AbortSignal;
}

export const WORKING_FOLDER = 'work';

/** A larger shipped file is linked into each working folder, not copied. */
const MAX_COPIED_BYTES = 8 * MIB;

/** Reading the clock costs as much as a record does, so `pulse` skips up to this many calls. */
const MAX_PULSE_STRIDE = 64;

export class Attempt {
  readonly folder: string;
  readonly supervisor: Supervisor;
  readonly counters = new Map<string, number>();
  readonly progress: Heartbeat = { bytesDone: 0 };
  /** Set while a module is being given lines, to tell which one it failed on. */
  currentLine: (() => TaskFailure['line']) | undefined;

  readonly #files: FileWriter[] = [];
  #workingFolder: string | undefined;
  #lastHeartbeatMs = -Infinity;
  #lastPulseMs = 0;
  #pulseStride = 1;
  #pulsesLeft = 1;

  constructor(folder: string, supervisor: Supervisor) {
    this.folder = folder;
    this.supervisor = supervisor;
    mkdirSync(folder, { recursive: true });
  }

  /** Notes that the attempt read, wrote or logged. */
  beat(nowMs: number = performance.now()): void {
    if (nowMs - this.#lastHeartbeatMs < HEARTBEAT_INTERVAL_MS) return;
    this.#lastHeartbeatMs = nowMs;
    this.supervisor.heartbeat(this.progress);
  }

  /** `beat`, cheap enough for every record. */
  pulse(): void {
    if (--this.#pulsesLeft > 0) return;
    const nowMs = performance.now();
    const isQuick = nowMs - this.#lastPulseMs < 1;
    this.#pulseStride = this.#pulsesLeft = isQuick ? Math.min(2 * this.#pulseStride, MAX_PULSE_STRIDE) : 1;
    this.#lastPulseMs = nowMs;
    this.beat(nowMs);
  }

  advance(bytes: number): void {
    this.progress.bytesDone += bytes;
    this.beat();
  }

  /** Tells the supervisor at once, so that even a time-out is blamed on the right file. */
  enterPiece(piece: number | undefined): void {
    this.progress.piece = piece;
    this.supervisor.heartbeat(this.progress);
  }

  count(name: string, amount: number): void {
    addToCounter(this.counters, name, amount);
  }

  /** A file in the attempt's folder, closed at the latest when the attempt ends. */
  createFile(name: string): FileWriter {
    const file = new FileWriter(join(this.folder, name));
    this.#files.push(file);
    return file;
  }

  /** Where programs run: this attempt's own copy of the shipped files. */
  workingFolder(shippedFolder: string): string {
    if (this.#workingFolder !== undefined) return this.#workingFolder;
    const folder = join(this.folder, WORKING_FOLDER);
    const linkIfLarge = (source: string, target: string): boolean => {
      const stats = lstatSync(source);
      // Linux refuses to run a file that any process holds open for writing, and a process that another
      // thread forks during the copy would. So programs are linked too.
      const isLinked = stats.isFile() && (stats.size > MAX_COPIED_BYTES || (stats.mode & 0o111) !== 0);
      if (isLinked) linkSync(source, target);
      return !isLinked;
    };
    cpSync(shippedFolder, folder, { recursive: true, filter: linkIfLarge });
    return (this.#workingFolder = folder);
  }

  /** Uses a working folder that the supervisor made. */
  adoptWorkingFolder(): void {
    this.#workingFolder = join(this.folder, WORKING_FOLDER);
  }

  closeFiles(): void {
    for (const file of this.#files) file.close();
  }
}
