// The fast path for rows. Most lines of a result differ from the one before only in their values, so this hands the
// text around the values of one line to ./assembly, which converts the lines that follow for as long as they match.

import binary from '#wasm/csv-rows';
import { KIB } from '../../base/index.ts';
import { LF } from '../formats/lines.ts';
import {
  CELL_SIZE,
  END,
  ESCAPED_STRING,
  KIND,
  PLAIN,
  START,
  STRING,
  type LineParser,
} from './line-parser.ts';

interface Kernel {
  memory: WebAssembly.Memory;
  outputEnd: WebAssembly.Global<'i32'>;
  convert(
    line: number,
    end: number,
    output: number,
    outputLimit: number,
    shape: number,
    valueCount: number,
    separator: number,
    delimiter: number,
    guardsFormulas: boolean,
  ): number;
}

const PAGE_BYTES = 64 * KIB;
/** A longer chunk of lines, or a line with more values, is left to the plain code. */
const MAX_CHUNK_BYTES = 256 * KIB;
const MAX_VALUES = 8192;

/** The regions of the kernel's memory. A shape takes up to 27 bytes a value besides its line. Quotes may double a row. */
const LINES = PAGE_BYTES;
const SHAPE = LINES + MAX_CHUNK_BYTES + PAGE_BYTES;
const OUTPUT = SHAPE + 2 * MAX_CHUNK_BYTES;
const OUTPUT_LIMIT = OUTPUT + MAX_CHUNK_BYTES;
const MEMORY_BYTES = OUTPUT_LIMIT + 3 * MAX_CHUNK_BYTES;
const ENTRY_HEAD_BYTES = 12;

/** While lines keep differing in shape, it is tried on no fewer than one in this many. */
const MAX_PAUSE_LINES = 255;

let kernelModule: WebAssembly.Module | undefined;

export interface RowHandler {
  /** Takes a line that has no known shape. Returns whether lines like it, with the parser's cells, may bypass it. */
  takeLine(lines: Buffer, start: number, end: number): boolean;
  /** Without it, lines are only checked. */
  csv?: {
    delimiter: number;
    guardsFormulas: boolean;
    /** How many delimiters come before a cell of the line just taken, or after the last if that is the cell count. */
    gapBefore(cell: number): number;
    takeRows(rows: Buffer): void;
  };
}

export class ShapeMatcher {
  readonly #parser: LineParser;
  readonly #handler: RowHandler;
  readonly #kernel: Kernel;
  readonly #memory: Buffer;
  /** It is 0 while there is no shape. */
  #valueCount = 0;
  #pauseLines = 0;
  #pausedLines = 0;

  constructor(parser: LineParser, handler: RowHandler) {
    kernelModule ??= new WebAssembly.Module(binary);
    this.#parser = parser;
    this.#handler = handler;
    this.#kernel = new WebAssembly.Instance(kernelModule).exports as unknown as Kernel;
    const { memory } = this.#kernel;
    memory.grow((MEMORY_BYTES - memory.buffer.byteLength) / PAGE_BYTES);
    this.#memory = Buffer.from(memory.buffer);
  }

  addLines(lines: Buffer): void {
    const fits = lines.length <= MAX_CHUNK_BYTES;
    if (fits) this.#memory.set(lines, LINES);
    for (let at = 0; at < lines.length;) {
      if (fits && this.#valueCount > 0) at = this.#convert(at, lines.length);
      if (at === lines.length) return;
      const end = lines.indexOf(LF, at);
      const mayRepeat = this.#handler.takeLine(lines, at, end);
      this.#valueCount = 0;
      if (mayRepeat && fits && ++this.#pausedLines > this.#pauseLines) this.#learn(at, end + 1);
      at = end + 1;
    }
  }

  #convert(start: number, end: number): number {
    const { csv } = this.#handler;
    const kernel = this.#kernel;
    let at = LINES + start;
    let outputEnd: number;
    do {
      const guards = csv?.guardsFormulas ?? false;
      at = kernel.convert(
        at,
        LINES + end,
        OUTPUT,
        OUTPUT_LIMIT,
        SHAPE,
        this.#valueCount,
        this.#parser.separator[0] ?? LF,
        csv?.delimiter ?? 0,
        guards,
      );
      outputEnd = kernel.outputEnd.value;
      if (outputEnd > OUTPUT) csv?.takeRows(this.#memory.subarray(OUTPUT, outputEnd));
    } while (outputEnd >= OUTPUT_LIMIT);
    this.#pauseLines = at > LINES + start ? 0 : Math.min(2 * this.#pauseLines + 1, MAX_PAUSE_LINES);
    this.#pausedLines = 0;
    return at - LINES;
  }

  #learn(start: number, end: number): void {
    const { cells, count, plainCount, separator } = this.#parser;
    const memory = this.#memory;
    if (count > MAX_VALUES) return;
    // The kernel knows only separators of one byte, and no JSON without a name.
    if (plainCount > 0 && (separator.length > 1 || cells[(plainCount - 1) * CELL_SIZE + KIND] !== PLAIN))
      return;
    for (let cell = 0, entry = SHAPE, from = start; cell <= count; cell++) {
      const at = cell * CELL_SIZE;
      const quotes = cells[at + KIND] === STRING || cells[at + KIND] === ESCAPED_STRING ? 1 : 0;
      const upTo = cell === count ? end : (cells[at + START] as number) - quotes;
      memory.writeUInt32LE(upTo - from, entry);
      memory.writeUInt32LE(this.#handler.csv?.gapBefore(cell) ?? 0, entry + 4);
      memory.writeUInt32LE(Number(cell < plainCount), entry + 8);
      memory.copyWithin(entry + ENTRY_HEAD_BYTES, LINES + from, LINES + upTo);
      entry += ENTRY_HEAD_BYTES + ((upTo - from + 15) & ~15);
      if (cell < count) from = (cells[at + END] as number) + quotes;
    }
    this.#valueCount = count;
  }
}
