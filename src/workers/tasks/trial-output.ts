// Where a maple's lines go while it is not known whether they count. They are checked as the key table would check them,
// and then held or thrown away.

import { rmSync } from 'node:fs';
import { MIB, type Fold } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { readFileAt, type FileWriter } from '../files.ts';
import { LF } from '../formats/lines.ts';
import { addFindings } from '../formats/warnings.ts';
import type { Sink } from '../io/sinks.ts';
import { checkNumber } from '../programs/fold.ts';
import type { Findings, Probe, TaskResult } from '../task.ts';
import type { PieceOutput } from './maple-output.ts';

const MAX_MEMORY_BYTES = 16 * MIB;
const MAX_PLAIN_DIGITS = 100;
const [MINUS, POINT, ZERO, NINE] = [0x2d, 0x2e, 0x30, 0x39];

/** Chunks of lines, of which the first are kept in memory and the rest in a file. */
export class HeldLines {
  readonly #attempt: Attempt;
  #roomBytes: number;
  #chunks: Buffer[] = [];
  #file: FileWriter | undefined;
  #lengthsInFile: number[] = [];

  constructor(attempt: Attempt, memoryBytes: number) {
    this.#attempt = attempt;
    this.#roomBytes = Math.min(MAX_MEMORY_BYTES, memoryBytes / 4);
  }

  add(lines: Uint8Array): void {
    this.#roomBytes -= lines.length;
    if (this.#roomBytes >= 0) {
      this.#chunks.push(Buffer.from(lines));
      return;
    }
    this.#file ??= this.#attempt.createFile('held');
    this.#file.write(lines);
    this.#lengthsInFile.push(lines.length);
  }

  copyTo(sink: Sink): void {
    for (const lines of this.#chunks) sink.addLines(lines);
    let buffer = Buffer.alloc(0);
    let position = 0;
    for (const length of this.#lengthsInFile) {
      if (buffer.length < length) buffer = Buffer.allocUnsafe(length);
      const lines = buffer.subarray(0, length);
      position += readFileAt((this.#file as FileWriter).path, lines, position);
      sink.addLines(lines);
      this.#attempt.noteActivity();
    }
  }

  clear(): void {
    this.#file?.close();
    if (this.#file) rmSync(this.#file.path, { force: true });
    this.#file = undefined;
    this.#chunks = [];
    this.#lengthsInFile = [];
  }
}

/** Returns the end of the line at `start` if its value is a short decimal, and otherwise -1. */
function endOfPlainRecord(lines: Uint8Array, start: number, separator: number): number {
  let at = start;
  for (; lines[at] !== separator; at++) if (lines[at] === LF) return -1;
  at += lines[at + 1] === MINUS ? 2 : 1;
  const firstDigit = at;
  let hasPoint = false;
  for (; lines[at] !== LF; at++) {
    const byte = lines[at] as number;
    if (byte === POINT && !hasPoint && at > firstDigit) hasPoint = true;
    else if (byte < ZERO || byte > NINE) return -1;
  }
  return at > firstDigit && at - firstDigit <= MAX_PLAIN_DIGITS ? at : -1;
}

function checkNumbers(fold: Fold, separator: string, lines: Uint8Array): void {
  const separatorByte = Buffer.byteLength(separator) === 1 ? separator.charCodeAt(0) : -1;
  const bytes = Buffer.from(lines.buffer, lines.byteOffset, lines.length);
  for (let start = 0; start < lines.length;) {
    let end = endOfPlainRecord(lines, start, separatorByte);
    if (end < 0) {
      end = bytes.indexOf(LF, start);
      const line = bytes.toString('utf8', start, end);
      const found = separator === '' ? -1 : line.indexOf(separator);
      const keyEnd = found < 0 ? line.length : found;
      checkNumber(fold, separator, line.slice(0, keyEnd), line.slice(keyEnd));
    }
    start = end + 1;
  }
}

export class TrialOutput implements PieceOutput {
  pieceCount: number;
  readonly endCount: number;
  readonly fold: Fold | undefined;
  readonly lineCount = 0;
  readonly findings: Findings = {};
  /** The limit that the module has set, for the output that takes the lines if they count. */
  memoryLimitBytes = Infinity;
  readonly #separator: string;
  readonly #held: HeldLines | undefined;
  #hasPrinted = false;

  constructor({ from, to, fold }: Probe, separator: string, held?: HeldLines) {
    this.pieceCount = from;
    this.endCount = to;
    this.fold = fold;
    this.#separator = separator;
    this.#held = held;
  }

  addLines(lines: Uint8Array): void {
    if (this.fold !== undefined) checkNumbers(this.fold, this.#separator, lines);
    this.#hasPrinted ||= lines.length > 0;
    this.#held?.add(lines);
  }

  limitMemory(bytes: number): void {
    this.memoryLimitBytes = bytes;
  }

  endPiece(findings: Findings): Promise<void> {
    this.pieceCount++;
    addFindings(this.findings, findings);
    return Promise.resolve();
  }

  close(): TaskResult {
    return { hasPrinted: this.#hasPrinted };
  }
}
