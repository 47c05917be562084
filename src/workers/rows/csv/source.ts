// Reads the rows that start in one piece of a CSV or TSV file, so that pieces cut at any byte give each row once.

import { QuoteScanner, type Dialect } from '../../formats/csv.ts';
import { decode } from '../../formats/decode.ts';
import { CR, LF, indexOfCrOrLf, type Chunks } from '../../formats/lines.ts';
import { FileReader } from '../../io/file-reader.ts';
import { quotingChangeIn } from '../../io/quote-scan.ts';
import { TaskError, type InputFile, type Quoting, type QuotingChange } from '../../task.ts';
import { rowFormatOf, skipCountOf } from '../formats.ts';
import type { BadRow, Cells, RowSource, SourceInput } from '../source.ts';
import { TAIL_BYTES, Tail, findFooter, withoutFooter } from './footer.ts';
import { readHeader, type Header } from './header.ts';
import { CsvParser } from './parser.ts';
import { countLineEnds } from './row.ts';

/** In these encodings the second byte of a character may have the code of a digit, a letter or a bar. */
const DOUBLE_BYTE_ENCODINGS = ['shift_jis', 'gbk', 'gb18030', 'big5', 'euc-kr'];

/** Whether the start of a row can be found in the file's bytes as they are stored. */
function canBeCut({ isSplittable, encoding = '' }: InputFile, { delimiter }: Dialect): boolean {
  return (
    isSplittable &&
    !(DOUBLE_BYTE_ENCODINGS.includes(encoding) && /[^\0-/:-?]/.test(String.fromCharCode(delimiter)))
  );
}

function findLineEnd(bytes: Buffer, { crEndsRows }: Dialect): number {
  return crEndsRows ? indexOfCrOrLf(bytes) : bytes.indexOf(LF);
}

async function* joined(...streams: Chunks[]): AsyncGenerator<Buffer> {
  for (const chunks of streams) yield* chunks;
}

export class CsvSource implements RowSource {
  fields: readonly string[] | undefined;
  readonly #input: SourceInput;
  readonly #file: InputFile;
  readonly #reader: FileReader;
  readonly #skipFooter: number | undefined;
  readonly #noteActivity = (): void => this.#input.onRead(0);
  #parser: CsvParser | undefined;
  /** The file's text from its start, as far as it has not been read. */
  #text: AsyncGenerator<Buffer> | undefined;

  constructor(input: SourceInput) {
    this.#input = input;
    this.#file = input.piece.file;
    this.#skipFooter = skipCountOf(input.settings.skipFooter, this.#file.tag);
    this.#reader = new FileReader(this.#file, input.attempt);
  }

  async *batches(): AsyncGenerator<Cells | BadRow> {
    const { piece, onRead } = this.#input;
    const file = this.#file;
    const isWhole = piece.start === 0 && (piece.end >= file.sizeBytes || !file.isSplittable);
    if (piece.start > 0 && !file.isSplittable) return;
    const found = await this.#readHeader(isWhole ? onRead : this.#noteActivity);
    if (found === undefined) return;
    const { header, rest } = found;
    this.fields = header.fields;
    if (rest.length === 0) return;
    // A footer may lie in several pieces, so the first one reads such a file alone.
    if (!isWhole && !this.#skipFooter && canBeCut(file, header.dialect)) yield* this.#rowsOfPiece(header);
    else if (piece.start === 0) yield* this.#rowsOfFile(header, joined([rest], this.#unreadText()));
  }

  /** What the piece does to the state of the quotes, for a scan. */
  async quotingChange(): Promise<QuotingChange> {
    let header: Header | undefined;
    try {
      header = (await this.#readHeader(this.#noteActivity))?.header;
    } catch (error) {
      // A fault of the header is left for the maple tasks to report.
      if (!(error instanceof TaskError) || error.failure.remedy !== 'stop') throw error;
    }
    if (header === undefined) return 'unsure';
    const { piece, onRead } = this.#input;
    return quotingChangeIn(piece, this.#reader, header.dialect, this.#firstRowStart(header), onRead);
  }

  /** Only its end shows that a compressed file is whole, so this reads whatever a program has left. */
  async verify(): Promise<void> {
    if (this.#file.compression !== undefined) while ((await this.#text?.next())?.done === false);
    this.#reader.checkUnchanged();
  }

  close(): void {
    this.#reader.close();
    this.#parser?.close();
    this.#parser = undefined;
  }

  async *#rowsOfFile(header: Header, text: Chunks): AsyncGenerator<Cells | BadRow> {
    const skipFooter = this.#skipFooter;
    const refuse = (problem: string): Error => new TaskError('stop', `${this.#file.name}: ${problem}`);
    const tail = new Tail();
    const table = skipFooter ? withoutFooter(text, skipFooter, header.dialect, refuse) : tail.watch(text);
    yield* this.#parse(header, table, () => header.lineCount);
    // The parser gives the last line an end if it has none.
    const addedLineEnds = Number(
      tail.bytes.at(-1) !== LF && !(tail.bytes.at(-1) === CR && header.dialect.crEndsRows),
    );
    const { lineCount } = this.#parser as CsvParser;
    this.#refuseFooter(header, tail.bytes, () => header.lineCount + lineCount - addedLineEnds);
  }

  async *#rowsOfPiece(header: Header): AsyncGenerator<Cells | BadRow> {
    const { piece } = this.#input;
    const { sizeBytes } = this.#file;
    const first = this.#firstRowStart(header);
    const countLinesBefore = (end: number): number =>
      countLineEnds(this.#reader.chunks(0, end, this.#noteActivity), header.dialect);
    if (piece.end >= sizeBytes) {
      const stored = this.#reader.chunks(
        Math.max(first, sizeBytes - TAIL_BYTES),
        sizeBytes,
        this.#noteActivity,
      );
      const tail = Buffer.concat([...stored.map((bytes) => Buffer.from(bytes))]);
      this.#refuseFooter(header, tail, () => countLinesBefore(sizeBytes));
    }
    const start = this.#pieceStart(first, header.dialect);
    if (start >= piece.end) return;
    let earlierLines: number | undefined;
    const text = decode(this.#file, this.#pieceBytes(start, first, header.dialect));
    yield* this.#parse(header, text, () => {
      earlierLines ??= countLinesBefore(start);
      return earlierLines;
    });
  }

  #parse(header: Header, text: Chunks, countEarlierLines: () => number): AsyncGenerator<Cells | BadRow> {
    const keepsGuards = this.#input.settings.rawCells ?? false;
    this.#parser = new CsvParser({ header, keepsGuards, countEarlierLines });
    return this.#parser.parse(text, this.#noteActivity);
  }

  #refuseFooter(header: Header, tail: Buffer, countAllLineEnds: () => number): void {
    if (this.#skipFooter !== undefined) return;
    const footer = findFooter(tail, header, this.#file.tag);
    if (footer === undefined) return;
    const line = countAllLineEnds() - footer.lineEnds + 1;
    throw new TaskError('stop', `${this.#file.name}, line ${line}: ${footer.problem}`);
  }

  #readHeader(onRead: (bytes: number) => void): ReturnType<typeof readHeader> {
    const { settings, newline } = this.#input;
    const { name, textStart, sizeBytes } = this.#file;
    this.#text = joined(decode(this.#file, this.#reader.chunks(textStart, sizeBytes, onRead)));
    const format = rowFormatOf(name, settings) === 'tsv' ? 'tsv' : 'csv';
    return readHeader(this.#text, {
      fileName: name,
      tag: this.#file.tag,
      format,
      settings,
      crEndsRows: newline !== 'lf',
    });
  }

  /** A reader that stops early does not end `#text` through this, so `verify` can go on with it. */
  #unreadText(): AsyncIterable<Buffer> {
    const text = this.#text as AsyncGenerator<Buffer>;
    return { [Symbol.asyncIterator]: () => ({ next: () => text.next() }) };
  }

  /** The offset in the file of the row after the header. */
  #firstRowStart({ length, lineCount, dialect }: Header): number {
    const { encoding, textStart, sizeBytes } = this.#file;
    if (encoding === undefined) return textStart + length;
    // Converting the text has changed the header's length, but not its lines.
    const find = (bytes: Buffer): number => findLineEnd(bytes, dialect);
    let at = textStart;
    for (let line = 0; line < lineCount; line++)
      at = this.#afterLineEnd(this.#reader.search(at, sizeBytes, find, this.#noteActivity));
    return at;
  }

  #afterLineEnd(at: number): number {
    if (at >= this.#file.sizeBytes) return at;
    const [ending, next] = this.#reader.read(at, 2);
    return at + (ending === CR && next === LF ? 2 : 1);
  }

  /** Where the piece's first row starts. If it has none, that is its end or later. */
  #pieceStart(firstRow: number, dialect: Dialect): number {
    const { start, end, quoting } = this.#input.piece;
    if (start <= firstRow) return firstRow;
    const find = this.#rowEndFinder(start, quoting?.start, firstRow, dialect);
    return this.#afterLineEnd(this.#reader.search(start - 1, end, find, this.#noteActivity));
  }

  /** The end of the last row is found as it is read, so a quote that never closes costs no pass over the whole file. */
  *#pieceBytes(start: number, firstRow: number, dialect: Dialect): Generator<Buffer> {
    const { piece, onRead } = this.#input;
    const { sizeBytes } = this.#file;
    if (piece.end >= sizeBytes) return yield* this.#reader.chunks(start, sizeBytes, onRead);
    yield* this.#reader.chunks(start, piece.end - 1, onRead);
    const find = this.#rowEndFinder(piece.end, piece.quoting?.end, firstRow, dialect);
    for (const bytes of this.#reader.chunks(piece.end - 1, sizeBytes, this.#noteActivity)) {
      const rowEnd = find(bytes);
      yield rowEnd < 0 ? bytes : bytes.subarray(0, rowEnd + 1);
      if (rowEnd >= 0) return;
    }
  }

  /**
   * Returns a function that takes the file's chunks from the byte before a cut, and finds the first end of a row. If no
   * scan has told the state of the quotes at the cut, it is worked out here.
   */
  #rowEndFinder(
    cut: number,
    told: Quoting | undefined,
    firstRow: number,
    dialect: Dialect,
  ): (bytes: Buffer) => number {
    if (!dialect.hasQuotes) return (bytes) => findLineEnd(bytes, dialect);
    const before = { file: this.#file, start: 0, end: cut };
    const state =
      told === undefined || told === 'unsure'
        ? (quotingChangeIn(before, this.#reader, dialect, firstRow, this.#noteActivity) as Quoting)
        : told;
    let scanner: QuoteScanner | undefined;
    return (bytes) => {
      // The state is that at the first line end.
      const from = scanner ? 0 : indexOfCrOrLf(bytes);
      if (from < 0) return -1;
      scanner ??= new QuoteScanner(dialect, state);
      const found = scanner.findLineEnd(bytes.subarray(from), dialect.crEndsRows);
      return found < 0 ? -1 : from + found;
    };
  }
}
