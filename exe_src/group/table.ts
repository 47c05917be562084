// The groups that one maple task has seen. The table in ./assembly takes the common rows. This file gives it the batches,
// takes the other rows, and writes all groups as records whenever the memory is full.
//
// The memory holds, in order: the key's columns, the measures, the words that stand for no value, room for the numbers
// of one record, the slots, the arena, and a copy of the batch.

import binary from '#wasm/groups';
import type { EmitBytes, RowBatch } from '../../src/base/module.ts';
import { readCell, shapeOf, type Cell } from './cells.ts';
import type { Measure, Notation, Query } from './query.ts';
import { RecordWriter, TEXT_KIND, TOTAL_KEY, viewOf } from './records.ts';
import { MeasureTotals, writeTotals } from './totals.ts';

interface Kernel {
  memory: WebAssembly.Memory;
  heapBase(): number;
  setKeys(start: number, count: number, seed: number): void;
  setMeasures(start: number, count: number): number;
  setNotation(mark: number, words: number, wordsEnd: number): void;
  resetTable(slots: number, slotCount: number, end: number): void;
  endOfEntries(): number;
  firstOffset(bounds: number, cellCount: number): number;
  lastOffset(bounds: number, cellCount: number): number;
  setBatch(text: number, bounds: number, kinds: number, hashes: number, rows: number, columns: number): void;
  addRows(from: number): number;
  countRow(row: number): number;
  writeNumbers(entry: number, to: number): number;
}

/** These mirror ./assembly/index.ts. The members of a measure are counted in words of four bytes. */
const MEASURE_BYTES = 96;
const [COLUMN, FLAGS, SHAPE_LENGTH, EXTREMES_AT] = [0, 1, 2, 4];
const SHAPE_AT = 48;
const [SUMS, EXTREMES, AS_TEXT] = [1, 2, 4];
const TEXTS_AFTER_EXTREMES = 32;
const SLOT_BYTES = 8;

const PAGE_BYTES = 64 * 1024;
const PADDING_BYTES = 32;
const NUMBERS_BYTES_PER_MEASURE = 192;
const CHUNK_BYTES = 64 * 1024;
const MIN_TABLE_BYTES = 16 * 1024;
/** This keeps every address below 2^31, with room for the largest batch. */
const MAX_TABLE_BYTES = 768 * 1024 * 1024;
/** Uncommon values may take this share of the table's size, and their totals take about this much of the heap. */
const UNCOMMON_SHARE = 1 / 8;
const TOTALS_BYTES = 500;
const SHORT_VALUE_CHARACTERS = 50;

const ZERO = 48;

let compiled: WebAssembly.Module | undefined;
/** A thread's next task uses the same memory, but an idle thread does not keep it from being freed. */
let lastKernel: WeakRef<Kernel> | undefined;

function takeKernel(): Kernel {
  compiled ??= new WebAssembly.Module(binary);
  const kernel = lastKernel?.deref() ?? (new WebAssembly.Instance(compiled).exports as unknown as Kernel);
  lastKernel = new WeakRef(kernel);
  return kernel;
}

function aligned(address: number): number {
  return Math.ceil(address / 16) * 16;
}

function flagsOf({ hasSum, hasExtremes, isText }: Measure): number {
  return (hasSum ? SUMS : 0) | (hasExtremes ? EXTREMES : 0) | (isText ? AS_TEXT : 0);
}

export class GroupTable {
  readonly #query: Query;
  readonly #notation: Notation;
  readonly #kernel = takeKernel();
  readonly #writer = new RecordWriter();
  /** It has a TAB on each side, and then padding. */
  readonly #signature: DataView;
  readonly #signatureBytes: number;
  #bytes = Buffer.alloc(0);
  #words = new Int32Array(0);
  #view = new DataView(new ArrayBuffer(0));

  readonly #keyColumns: number;
  readonly #measures: number;
  readonly #numbers: number;
  readonly #slots: number;
  /** The offsets in an entry of its key, and of the address of each least and greatest text. */
  readonly #keyAt: number;
  readonly #textsAt: number[];
  #tableBytes: number;
  #arena = 0;

  /** For each entry, the totals of its rows that have an uncommon cell. */
  readonly #uncommon = new Map<number, MeasureTotals[]>();
  #uncommonBytes = 0;

  constructor(query: Query, notation: Notation, memoryBytes: number) {
    const { by, measures } = query;
    const kernel = this.#kernel;
    this.#query = query;
    this.#notation = notation;
    const signature = Buffer.from(`\t${query.signature}\t`);
    this.#signature = viewOf(Buffer.concat([signature], signature.length + PADDING_BYTES));
    this.#signatureBytes = signature.length;
    this.#tableBytes = aligned(Math.min(Math.max(memoryBytes, MIN_TABLE_BYTES), MAX_TABLE_BYTES));

    this.#keyColumns = aligned(kernel.heapBase());
    this.#measures = aligned(this.#keyColumns + 4 * by.length);
    const wordsStart = this.#measures + MEASURE_BYTES * measures.length;
    this.#numbers = notation.emptyWords.reduce((at, word) => at + 4 + Buffer.byteLength(word), wordsStart);
    this.#slots = aligned(this.#numbers + NUMBERS_BYTES_PER_MEASURE * (measures.length + 1));
    this.#reset();

    let at = wordsStart;
    for (const word of notation.emptyWords) {
      at = this.#bytes.writeUInt32LE(Buffer.byteLength(word), at);
      at += this.#bytes.write(word, at);
    }
    for (const [index, measure] of measures.entries()) {
      this.#words[this.#memberOf(index, FLAGS)] = flagsOf(measure);
      this.#words[this.#memberOf(index, SHAPE_LENGTH)] = 0;
    }
    kernel.setNotation(notation.mark.charCodeAt(0), wordsStart, at);
    // With a fixed seed, keys could be chosen to collide. The result does not depend on it.
    kernel.setKeys(this.#keyColumns, by.length, Math.random() * 2 ** 32);
    this.#keyAt = kernel.setMeasures(this.#measures, measures.length);
    this.#textsAt = measures.flatMap(({ hasExtremes }, index) => {
      const first = (this.#words[this.#memberOf(index, EXTREMES_AT)] as number) + TEXTS_AFTER_EXTREMES;
      return hasExtremes ? [first, first + 4] : [];
    });
  }

  /** `columns` has the batch's column for each BY field and then for each measure, or -1 if it lacks the field. */
  add(rows: RowBatch, columns: readonly number[], emit: EmitBytes): void {
    const keyCount = this.#query.by.length;
    for (let index = 0; index < columns.length; index++) {
      const word = index < keyCount ? this.#keyColumns / 4 + index : this.#memberOf(index - keyCount, COLUMN);
      this.#words[word] = columns[index] as number;
    }
    this.#load(rows);
    for (let row = this.#kernel.addRows(0); row !== rows.length; row = this.#kernel.addRows(row)) {
      if (row < 0) {
        row = ~row;
        this.#makeRoom(rows, emit);
      } else {
        this.#addUncommon(rows, row++, emit);
      }
    }
  }

  /** Writes every group, and empties the table. */
  flush(emit: EmitBytes): void {
    const [bytes, words, writer] = [this.#bytes, this.#words, this.#writer];
    this.#flushUncommon(emit);
    const end = this.#kernel.endOfEntries();
    for (let entry = this.#arena; entry < end; entry += words[entry / 4 + 1] as number) {
      this.#startRecord(entry);
      writer.bytes(this.#view, this.#numbers, this.#kernel.writeNumbers(entry, this.#numbers));
      for (const offset of this.#textsAt) {
        const text = words[(entry + offset) / 4] as number;
        writer.textCell(bytes, text + 8, text + 8 + (text === 0 ? 0 : this.#view.getUint32(text + 4, true)));
      }
      this.#endRecord(emit);
    }
    if (writer.length > 0) emit.lines(writer.take());
    this.#reset();
  }

  #memberOf(measure: number, member: number): number {
    return (this.#measures + MEASURE_BYTES * measure) / 4 + member;
  }

  #reserve(end: number): void {
    if (end <= this.#bytes.length) return;
    const { memory } = this.#kernel;
    memory.grow(Math.max(0, Math.ceil((end - memory.buffer.byteLength) / PAGE_BYTES)));
    this.#bytes = Buffer.from(memory.buffer);
    this.#words = new Int32Array(memory.buffer);
    this.#view = new DataView(memory.buffer);
  }

  #reset(): void {
    const slotCount = 2 ** Math.floor(Math.log2(this.#tableBytes / 4 / SLOT_BYTES));
    this.#arena = this.#slots + slotCount * SLOT_BYTES;
    this.#reserve(this.#slots + this.#tableBytes + PADDING_BYTES);
    this.#kernel.resetTable(this.#slots, slotCount, this.#slots + this.#tableBytes);
  }

  /** Copies the batch. Of its bytes it takes only the stretch that has cells, as the rest may be much longer. */
  #load(rows: RowBatch): void {
    const kernel = this.#kernel;
    const cellCount = rows.length * rows.fields.length;
    const bounds = this.#slots + this.#tableBytes + PADDING_BYTES;
    const hashes = bounds + 8 * (cellCount + 1);
    const kinds = hashes + 4 * rows.length;
    const text = kinds + cellCount + PADDING_BYTES;
    this.#reserve(text);
    this.#bytes.set(new Uint8Array(rows.bounds.buffer, rows.bounds.byteOffset, 8 * cellCount), bounds);
    this.#words.fill(0, hashes / 4 - 2, hashes / 4);
    this.#bytes.set(rows.kinds.subarray(0, cellCount), kinds);
    const end = kernel.lastOffset(bounds, cellCount) >>> 0;
    const start = Math.min(kernel.firstOffset(bounds, cellCount) >>> 0, end);
    this.#reserve(text + end - start + PADDING_BYTES);
    this.#bytes.set(rows.bytes.subarray(start, end), text);
    kernel.setBatch(text - start, bounds, kinds, hashes, rows.length, rows.fields.length);
  }

  #makeRoom(rows: RowBatch, emit: EmitBytes): void {
    if (this.#kernel.endOfEntries() > this.#arena) return this.flush(emit);
    // One row is larger than the whole table.
    this.#tableBytes *= 2;
    this.#reset();
    this.#load(rows);
  }

  #cellOf(rows: RowBatch, row: number, measure: Measure, index: number): Cell {
    const column = this.#words[this.#memberOf(index, COLUMN)] as number;
    if (column < 0) return undefined;
    const isText = rows.kinds[row * rows.fields.length + column] === TEXT_KIND;
    return readCell(rows.text(row, column), isText, measure, this.#notation);
  }

  #addUncommon(rows: RowBatch, row: number, emit: EmitBytes): void {
    const { measures } = this.#query;
    const values = [];
    for (const [index, measure] of measures.entries()) {
      const cell = this.#cellOf(rows, row, measure, index);
      if (cell !== undefined && 'problem' in cell) return rows.reject(row, cell.problem);
      values.push(cell);
    }
    let entry = this.#kernel.countRow(row);
    for (; entry === 0; entry = this.#kernel.countRow(row)) this.#makeRoom(rows, emit);
    let totals = this.#uncommon.get(entry);
    if (totals === undefined) {
      totals = measures.map((measure) => new MeasureTotals(measure));
      this.#uncommon.set(entry, totals);
      this.#uncommonBytes += TOTALS_BYTES * measures.length;
    }
    for (const [index, value] of values.entries()) {
      if (value === undefined) continue;
      totals[index]?.add(value);
      const { length } = 'number' in value ? value.number : value.text;
      if (length > SHORT_VALUE_CHARACTERS) this.#uncommonBytes += length;
      if ('text' in value) this.#learnShape(index, value.text);
    }
    if (this.#uncommonBytes > UNCOMMON_SHARE * this.#tableBytes) this.#flushUncommon(emit);
  }

  /** Lets the table itself take the times that are written as the measure's first is. */
  #learnShape(index: number, time: string): void {
    const [flags, length] = [this.#memberOf(index, FLAGS), this.#memberOf(index, SHAPE_LENGTH)];
    if (this.#words[flags] !== EXTREMES || this.#words[length] !== 0) return;
    this.#words[length] = this.#bytes.write(shapeOf(time), 4 * this.#memberOf(index, COLUMN) + SHAPE_AT);
  }

  #flushUncommon(emit: EmitBytes): void {
    for (const [entry, totals] of this.#uncommon) {
      this.#startRecord(entry);
      // The entry has counted these rows.
      this.#writer.text(writeTotals(0, totals));
      this.#endRecord(emit);
    }
    this.#uncommon.clear();
    this.#uncommonBytes = 0;
  }

  /** Writes the key, the signature and the kinds. */
  #startRecord(entry: number): void {
    const bytes = this.#bytes;
    const view = this.#view;
    const writer = this.#writer;
    const keyCount = this.#query.by.length;
    if (keyCount === 0) writer.text(TOTAL_KEY);
    for (let at = entry + this.#keyAt, left = keyCount; left > 0; left--) {
      const tag = view.getUint32(at, true);
      writer.keyCell(tag & 3, bytes, at + 4, at + 4 + (tag >>> 2));
      at += 4 + (tag >>> 2);
    }
    writer.bytes(this.#signature, 0, this.#signatureBytes);
    for (let at = entry + this.#keyAt, left = keyCount; left > 0; left--) {
      const tag = view.getUint32(at, true);
      writer.byte(ZERO + (tag & 3));
      at += 4 + (tag >>> 2);
    }
  }

  #endRecord(emit: EmitBytes): void {
    this.#writer.endRecord();
    if (this.#writer.length >= CHUNK_BYTES) emit.lines(this.#writer.take());
  }
}
