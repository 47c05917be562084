// A task's log: its programs' stderr, less the `reporter:` lines, capped so that it keeps its end.

import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { KIB } from '../base/index.ts';
import { WORKING_FOLDER } from './attempt.ts';
import { FileWriter, readFileAt } from './files.ts';
import { LF } from './input/line-cutter.ts';
import { LOG_TAIL_BYTES } from './limits.ts';

export const LOG_FILE = 'log';

const REPORTER = 'reporter:';
const MAX_REPORTER_LINE_BYTES = 4 * KIB;
const COUNTER_LINE = /^reporter:counter:([^,]*),(.*),\s*([-+]?\d+(?:\.\d+)?)\s*$/;
const STATUS_LINE = /^reporter:status:(.*)\r?\n$/;

export interface Reporter {
  count(name: string, amount: number): void;
  status(text: string): void;
}

export function readTaskLog(attemptFolder: string): string {
  const path = join(attemptFolder, LOG_FILE);
  // Users know their programs by name, not by where a copy ran.
  const workingFolder = `${join(attemptFolder, WORKING_FOLDER)}/`;
  return existsSync(path)
    ? readFileSync(path, 'utf8').replaceAll(`file://${workingFolder}`, '').replaceAll(workingFolder, '')
    : '';
}

export class TaskLog {
  readonly #path: string;
  readonly #reporter: Reporter;
  #file: FileWriter | undefined;
  /** The start of a line that is, or may turn out to be, for the reporter. */
  #held: Buffer = Buffer.alloc(0);
  #isAtLineStart = true;

  constructor(attemptFolder: string, reporter: Reporter) {
    this.#path = join(attemptFolder, LOG_FILE);
    this.#reporter = reporter;
  }

  write(chunk: Buffer): void {
    const bytes = Buffer.concat([this.#held, chunk]);
    const lastLineStart = bytes.lastIndexOf(LF) + 1;
    const lastLine = bytes.subarray(lastLineStart);
    const holdsLastLine =
      (lastLineStart > 0 || this.#isAtLineStart) &&
      lastLine.length < MAX_REPORTER_LINE_BYTES &&
      REPORTER.startsWith(lastLine.toString('latin1', 0, REPORTER.length));
    const ready = holdsLastLine ? bytes.subarray(0, lastLineStart) : bytes;
    this.#append(this.#withoutReports(ready));
    this.#held = bytes.subarray(ready.length);
    this.#isAtLineStart = holdsLastLine;
  }

  close(): void {
    try {
      if (this.#held.length > 0) this.write(Buffer.of(LF));
    } finally {
      this.#file?.close();
    }
  }

  #withoutReports(bytes: Buffer): Buffer {
    const kept: Buffer[] = [];
    let keptFrom = 0;
    for (let at = bytes.indexOf(REPORTER); at >= 0; at = bytes.indexOf(REPORTER, at + 1)) {
      if (at === 0 ? !this.#isAtLineStart : bytes[at - 1] !== LF) continue;
      const end = bytes.indexOf(LF, at) + 1;
      if (end === 0 || end - at > MAX_REPORTER_LINE_BYTES || !this.#report(bytes.toString('utf8', at, end)))
        continue;
      kept.push(bytes.subarray(keptFrom, at));
      keptFrom = end;
    }
    return Buffer.concat([...kept, bytes.subarray(keptFrom)]);
  }

  /** Returns false for a malformed line, which stays in the log for its author to see. */
  #report(line: string): boolean {
    const [, group, name, amount] = COUNTER_LINE.exec(line) ?? [];
    if (amount !== undefined) this.#reporter.count(`${group}.${name}`, Number(amount));
    const [, status] = STATUS_LINE.exec(line) ?? [];
    if (status !== undefined) this.#reporter.status(status);
    return amount !== undefined || status !== undefined;
  }

  #append(bytes: Buffer): void {
    if (bytes.length === 0) return;
    this.#file ??= new FileWriter(this.#path);
    if (this.#file.sizeBytes + bytes.length > 2 * LOG_TAIL_BYTES) this.#file = this.#keepTail(this.#file);
    this.#file.write(bytes);
  }

  #keepTail(full: FileWriter): FileWriter {
    const tail = Buffer.allocUnsafe(LOG_TAIL_BYTES);
    const length = readFileAt(this.#path, tail, Math.max(0, full.sizeBytes - tail.length));
    full.close();
    // ext4 flushes a file that is truncated and written again, but not a new one.
    rmSync(this.#path);
    const file = new FileWriter(this.#path);
    file.write(Buffer.from('[the start of this log was dropped]\n'));
    file.write(tail.subarray(0, length));
    return file;
  }
}
