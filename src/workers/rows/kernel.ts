// Lends out instances of the WebAssembly code for rows (./assembly). Each borrower lays out the memory for itself.

import binary from '#wasm/rows';
import { KIB, MIB } from '../../base/index.ts';

interface Exports {
  memory: WebAssembly.Memory;
  setDialect(delimiter: number, hasQuotes: boolean, crEndsRows: boolean): void;
  setColumns(columns: number, fields: number, fieldCount: number, space: number, spaceEnd: number): void;
  findCells(
    start: number,
    end: number,
    spare: number,
    bounds: number,
    rowStarts: number,
    maxRows: number,
    report: number,
  ): number;
  countLineEnds(start: number, end: number): number;
  writeJson(
    bytes: number,
    bounds: number,
    kinds: number,
    rowCount: number,
    names: number,
    columns: number,
    out: number,
    enoughBytes: number,
    maxLineBytes: number,
    report: number,
  ): number;
}

const PAGE_BYTES = 64 * KIB;

/** The code reads and writes up to this far past the end of a region. */
export const PADDING_BYTES = 128;

/** Memory cannot shrink, so an instance that has grown past this is not kept. */
const MAX_KEPT_BYTES = 16 * MIB;

let compiled: WebAssembly.Module | undefined;
/** A task may read thousands of small files, and a new instance costs more than one of them. */
const idle: RowKernel[] = [];

export class RowKernel {
  readonly exports: Exports;
  /** Two views of the whole memory. `reserve` may replace them, which empties every view that was made before. */
  bytes: Buffer = Buffer.alloc(0);
  words: Uint32Array = new Uint32Array(0);

  private constructor() {
    compiled ??= new WebAssembly.Module(binary);
    this.exports = new WebAssembly.Instance(compiled).exports as unknown as Exports;
  }

  static borrow(): RowKernel {
    return idle.pop() ?? new RowKernel();
  }

  /** Makes the memory reach `end`, and its padding. What it holds stays. */
  reserve(end: number): void {
    if (end + PADDING_BYTES <= this.bytes.length) return;
    const { memory } = this.exports;
    memory.grow(Math.max(0, Math.ceil((end + PADDING_BYTES - memory.buffer.byteLength) / PAGE_BYTES)));
    this.bytes = Buffer.from(memory.buffer);
    this.words = new Uint32Array(memory.buffer);
  }

  giveBack(): void {
    if (this.bytes.length <= MAX_KEPT_BYTES) idle.push(this);
  }
}
