// `--sample` for a file that is read as rows: finds where its first rows end, and gives the text of a copy that has
// only those. Each row keeps its line in the copy, so errors and rejects name the lines of the user's file.

import { setImmediate } from 'node:timers/promises';
import { decode } from '../workers/formats/decode.ts';
import { CR, LF, type Chunks } from '../workers/formats/lines.ts';
import { FileReader } from '../workers/io/file-reader.ts';
import { PieceReader } from '../workers/io/piece-reader.ts';
import { JSON_LINES_MARK, rowFormatOf, skipCountOf } from '../workers/rows/formats.ts';
import { RowReader } from '../workers/rows/reader.ts';
import { TaskError, type InputFile, type Newline, type RowSettings } from '../workers/task.ts';
import { wholeFile } from './splits.ts';

export interface RowCount {
  records: number;
  /** Set if the file has more rows than are wanted. It is the line on which the first of those starts. */
  cutLine?: number | undefined;
  /** Set if the file has a fault that is no single row's. */
  hasFailed?: boolean;
  /** Whether the count would hold if these were only the first bytes of a longer file, and they ended a line. */
  isSure: boolean;
}

/** Ends a count from within a reader's call for a bad row. */
class EnoughRows extends Error {}

/** Gives the text before the line `cutLine`. */
async function* textBefore(cutLine: number, text: Chunks, crEndsLines: boolean): AsyncGenerator<Buffer> {
  let line = 1;
  let previous = 0;
  for await (const bytes of text) {
    for (let at = 0; at < bytes.length; previous = bytes[at++] as number) {
      const byte = bytes[at];
      if (crEndsLines && previous === CR && byte === LF) continue;
      if (line === cutLine) return yield bytes.subarray(0, at);
      if (byte === LF || (crEndsLines && byte === CR)) line++;
    }
    yield bytes;
  }
}

export class RowSample {
  readonly #file: InputFile;
  /** It is not set for a Parquet file in a job that reads its other files as lines. */
  readonly #settings: RowSettings | undefined;
  readonly #newline: Newline;

  constructor(file: InputFile, settings: RowSettings | undefined, newline: Newline) {
    this.#file = file;
    this.#settings = settings;
    this.#newline = newline;
  }

  /** A file with a fault has no rows that count. It stays in the job, which reports the fault. */
  async count(wanted: number, signal: AbortSignal): Promise<RowCount> {
    const { sizeBytes, textStart } = this.#file;
    const count: RowCount = { records: 0, isSure: true };
    let readBytes = 0;
    let reader: RowReader | undefined;
    let hasBadRow = false;
    try {
      reader = await this.#open((bytes) => {
        readBytes += bytes;
      });
      reader.onBadRow = ({ line }) => {
        if (count.records === wanted) {
          count.cutLine = line;
          throw new EnoughRows();
        }
        count.records++;
        hasBadRow = true;
      };
      for await (const batch of reader.batches()) {
        const taken = Math.min(batch.length, wanted - count.records);
        count.records += taken;
        if (taken < batch.length) {
          count.cutLine = batch.lineOf(taken);
          break;
        }
        await setImmediate(undefined, { signal });
      }
    } catch (error) {
      if (!(error instanceof EnoughRows || error instanceof TaskError)) throw error;
      if (error instanceof TaskError) Object.assign(count, { records: 0, hasFailed: true });
    } finally {
      reader?.close();
    }
    // The saved start of a sound stream may have a fault too, but that shows only once all of it has been read.
    const hasStoppedEarly = readBytes > 0 && readBytes < sizeBytes - textStart;
    return { ...count, isSure: !this.#isParquet && (!(hasBadRow || count.hasFailed) || hasStoppedEarly) };
  }

  /** The rows before `cutLine`, as UTF-8. Those of a Parquet file become JSON lines. */
  async *text(cutLine: number): AsyncGenerator<Buffer> {
    const file = this.#file;
    if (this.#isParquet) {
      yield Buffer.of(JSON_LINES_MARK);
      return yield* textBefore(cutLine, this.#jsonLines(), false);
    }
    // The CSV source reads a file's own bytes, and keeps a CR within a cell. The JSON Lines source reads its lines.
    const stored = new FileReader(file);
    const lines = new PieceReader(wholeFile(file), this.#newline, () => undefined);
    lines.shortensLongLines = true;
    try {
      if (rowFormatOf(file.name, this.#settings ?? {}) !== 'jsonl') {
        const text = decode(
          file,
          stored.chunks(file.textStart, file.sizeBytes, () => undefined),
        );
        yield* textBefore(cutLine, text, this.#newline !== 'lf');
        // The copy has lost the file's footer, so these lines are passed over in its place.
        yield Buffer.from('-\n'.repeat(skipCountOf(this.#settings?.skipFooter, file.tag) ?? 0));
      } else if (await lines.open(false)) {
        yield* textBefore(cutLine, lines.lines(), false);
      }
    } finally {
      stored.close();
      lines.close();
    }
  }

  get #isParquet(): boolean {
    const { name, isParquet } = this.#file;
    return isParquet ?? rowFormatOf(name, this.#settings ?? {}) === 'parquet';
  }

  #open(onRead: (bytes: number) => void): Promise<RowReader> {
    const piece = wholeFile(this.#file);
    return RowReader.open({ piece, settings: this.#settings ?? {}, newline: this.#newline, onRead });
  }

  /** A bad row stays one: its line is the sentence that says what is wrong with it. */
  async *#jsonLines(): AsyncGenerator<Buffer> {
    const reader = await this.#open(() => undefined);
    const problems: string[] = [];
    const takeProblems = (): Buffer => Buffer.from(problems.splice(0).join(''));
    reader.onBadRow = ({ problem }) => problems.push(`${problem}\n`);
    try {
      for await (const { lines } of reader.jsonLines()) yield* [takeProblems(), lines];
      yield takeProblems();
    } finally {
      reader.close();
    }
  }
}
