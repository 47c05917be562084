// The join's juice. assembly/juice.ts does the work on rows. This lays out its memory, tells it which cell belongs to
// which field of the result, and keeps on disk the left rows of a key that has too many.

import { appendFileSync, closeSync, openSync, readSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Context, EmitBytes } from '../../src/base/module.ts';
import { SIDES, threadKernel, type Callbacks } from './kernel.ts';
import { outputFieldsOf, type How, type KeyPair, type OutputField } from './query.ts';

const MIB = 1024 * 1024;
/** The engine's longest line, with the other lines of its chunk. */
const LONGEST_CHUNK_BYTES = 65 * MIB;
/** More would hardly be quicker, as rows that are read back from disk cost little beside the lines that they make. */
const MAX_HELD_BYTES = 4 * MIB;
const HELD_SHARE = 1 / 4;
/** A row has at most 100,000 cells. */
const MARKS_BYTES = MIB;
const SPELLINGS_BYTES = MIB;
const MAX_KNOWN_LAYOUTS = 1000;
/** The numbers of a `Column` in assembly/juice.ts. The last is its cell. */
const COLUMN_WORDS = 3;

/** One input's fields in the result. */
interface Side {
  fields: OutputField[];
  /** Where its columns are in the kernel's memory. */
  columns: Int32Array;
  /** For each layout: how many cells it has, and which of them each field is. */
  layouts: Map<string, { cellCount: number; cells: number[] }>;
}

export class RowJoiner implements Callbacks {
  readonly #kernel = threadKernel();
  readonly #context: Context;
  readonly #sides: Side[];
  readonly #input: number;
  readonly #replayed: number;
  /** The sizes of the stretches of rows that the current key has on disk. */
  #spilledSizes: number[] = [];
  #emit!: EmitBytes;

  /** Without `how`, the join is as its maples were told. */
  constructor(pairs: KeyPair[], how: How | undefined, context: Context) {
    const kernel = this.#kernel;
    this.#context = context;
    kernel.reset(this);
    const outputs = outputFieldsOf(context.inputs, pairs);
    context.outputFields = outputs.flat().map(({ name }) => name);
    const opened = outputs.map((fields, side) => this.#openSide(fields, side));
    const rowBytes = opened.reduce((total, { emptyBytes }) => total + emptyBytes + LONGEST_CHUNK_BYTES, 0);
    const heldBytes = Math.ceil(Math.min(MAX_HELD_BYTES, HELD_SHARE * context.memory));
    this.#input = kernel.reserve(LONGEST_CHUNK_BYTES);
    this.#replayed = kernel.reserve(heldBytes + LONGEST_CHUNK_BYTES);
    const marks = kernel.reserve(MARKS_BYTES);
    const spellings = kernel.reserve(SPELLINGS_BYTES);
    kernel.exports.openJuice(
      marks,
      marks + MARKS_BYTES,
      kernel.reserve(LONGEST_CHUNK_BYTES),
      kernel.reserve(heldBytes + LONGEST_CHUNK_BYTES),
      heldBytes,
      kernel.reserve(rowBytes),
      kernel.reserve(rowBytes),
      how === undefined ? 0 : SIDES[how].charCodeAt(0),
      pairs.length,
      spellings,
      spellings + SPELLINGS_BYTES,
    );
    // The memory grows no more in this task, so these views stay valid.
    this.#sides = outputs.map((fields, side) => ({
      fields,
      columns: new Int32Array(kernel.bytes.buffer, opened[side]?.columns, COLUMN_WORDS * fields.length),
      layouts: new Map(),
    }));
  }

  add(lines: Uint8Array, emit: EmitBytes): void {
    this.#emit = emit;
    this.#kernel.bytes.set(lines, this.#input);
    this.#kernel.exports.joinLines(this.#input, this.#input + lines.length);
  }

  finish(): void {
    const unmatchedCount = this.#kernel.exports.closeJuice();
    const context = this.#context;
    if (unmatchedCount > 0) context.count(`rows of ${context.inputs[0]?.tag} with no match`, unmatchedCount);
  }

  writeLines(start: number, end: number): void {
    this.#emit.lines(this.#kernel.bytes.subarray(start, end));
  }

  chooseColumns(side: number, start: number, end: number): number {
    const { fields, columns, layouts } = this.#sides[side] as Side;
    const layout = this.#kernel.bytes.toString('utf8', start, end);
    let known = layouts.get(layout);
    if (known === undefined) {
      const names = this.#context.fieldsOf(layout);
      const places = new Map(names.map((name, cell) => [name, cell]));
      known = { cellCount: names.length, cells: fields.map(({ field }) => places.get(field) ?? -1) };
      if (layouts.size === MAX_KNOWN_LAYOUTS) layouts.clear();
      layouts.set(layout, known);
    }
    for (const [column, cell] of known.cells.entries()) columns[COLUMN_WORDS * (column + 1) - 1] = cell;
    return known.cellCount;
  }

  /** The file is open only during a call, and the engine removes its folder, so a task that fails leaves nothing. */
  spill(start: number, end: number): void {
    appendFileSync(this.#spillPath, this.#kernel.bytes.subarray(start, end));
    this.#spilledSizes.push(end - start);
  }

  replay(): void {
    const { bytes, exports } = this.#kernel;
    const file = openSync(this.#spillPath, 'r');
    try {
      for (const sizeBytes of this.#spilledSizes) {
        if (readSync(file, bytes, this.#replayed, sizeBytes, null) < sizeBytes)
          throw new Error(`the temporary file ${this.#spillPath} has been cut short`);
        exports.writeHeld(this.#replayed, this.#replayed + sizeBytes);
      }
    } finally {
      closeSync(file);
    }
  }

  dropSpill(): void {
    rmSync(this.#spillPath);
    this.#spilledSizes = [];
  }

  refuse(side: number): never {
    if (side === 0) throw new Error('its juice takes only what its own maple writes, in the same order');
    const how = side === SIDES.left.charCodeAt(0) ? 'left' : 'inner';
    throw new Error(`its maple ran with HOW=${how}. Give both the same HOW`);
  }

  get #spillPath(): string {
    return join(this.#context.dir, '.join-left-rows');
  }

  /** Returns where the side's columns are, and how long it is at most when it has no values. */
  #openSide(fields: OutputField[], side: number): { columns: number; emptyBytes: number } {
    const kernel = this.#kernel;
    const prefixes = fields.map(({ name }, column) =>
      Buffer.from(`${side === 0 && column === 0 ? '{' : ','}${JSON.stringify(name)}:"`),
    );
    const text = Buffer.concat(prefixes);
    const words = new Int32Array(COLUMN_WORDS * fields.length);
    let at = kernel.load(text);
    for (const [column, { length }] of prefixes.entries()) {
      words.set([at, length], COLUMN_WORDS * column);
      at += length;
    }
    const columns = kernel.load(words);
    kernel.exports.openSide(side, columns, fields.length, kernel.reserve(LONGEST_CHUNK_BYTES));
    return { columns, emptyBytes: text.length + 'null'.length * fields.length };
  }
}
