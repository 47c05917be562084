// Makes the objects that `mapleRow` gets out of a batch of cells.
//
// A call into Node for each cell would cost more than all the rest, so the batch is decoded once, as Latin-1, and a cell
// in ASCII is a slice of that string. A row with common fields comes from a compiled object literal, which V8 fills
// several times as fast as it adds fields one by one. In a column whose values repeat, such as a country, short text is
// looked up and not made again. The last row's values are noted, so that `emit` can tell that it has not been changed.

import { isAscii } from 'node:buffer';
import type { Row } from '../../base/index.ts';
import { NULL, NUMBER, TEXT, type Cells } from './source.ts';
import {
  FIELD_ORDER,
  hasIndexName,
  isPrintedAs,
  numberAt,
  parseJson,
  setField,
  type JsonObject,
} from './values.ts';

/** Compiling costs as much as a few hundred rows do, and a file may have other fields in every row. */
const ROWS_BEFORE_COMPILING = 200;
/** V8 keeps an object with more fields as a hash table, which a literal fills no faster. */
const MAX_COMPILED_FIELDS = 127;
/** If the batch has more bytes than this for each cell, decoding each cell alone is quicker. */
const MAX_BYTES_PER_CELL = 512;
/** Whether a stretch of bytes is ASCII is known for blocks of `1 << BLOCK_SHIFT` bytes. */
const BLOCK_SHIFT = 3;
const HIGH_BITS = 0x80808080 | 0;

/** V8 copies a slice of up to this length. A longer one refers to the string that it was cut from. */
const MAX_COPIED_SLICE = 12;
/** The values of a column repeat if the last rows before compiling have few different ones. */
const SAMPLED_ROWS = 128;
const MAX_REPEATING_TEXTS = 80;
/** Noting the values of every row pays only if the module emits an object for this share of them. */
const MIN_EMITTED_SHARE = 1 / 10;
const KEY_BYTES = 16;
const KNOWN_BITS = 12;

/** The short texts that were made last, by their hash. A key is four words: the text's bytes, and its length in the last byte. */
const knownTexts = new Array<string>(1 << KNOWN_BITS).fill('');
const knownKeys = new Int32Array(4 << KNOWN_BITS);
/** For each length, the masks of those four words. */
const KEY_MASKS = Int32Array.from({ length: 4 * KEY_BYTES }, (_, at) => {
  const byteCount = Math.min(Math.max((at >> 2) - 4 * (at & 3), 0), 4);
  return 2 ** (8 * byteCount) - 1;
});

type MakeRow = (values: CellValues, firstCell: number) => JsonObject;

/** One batch is read at a time, so all share this. `countWideBlocks` fills it. */
let wideCounts = new Int32Array(0);
let countedFor: CellValues | undefined;

/** Notes for each block, and for the end, how many earlier blocks have a byte outside ASCII. */
function countWideBlocks(view: DataView): void {
  const wholeBlocks = view.byteLength >> BLOCK_SHIFT;
  if (wideCounts.length < wholeBlocks + 2) wideCounts = new Int32Array(2 * (wholeBlocks + 2));
  const counts = wideCounts;
  // The last bytes are not looked at, and count as such a block.
  let count = 0;
  for (let block = 0; block <= wholeBlocks; block++) {
    const at = block << BLOCK_SHIFT;
    const bits = block < wholeBlocks ? view.getInt32(at, true) | view.getInt32(at + 4, true) : HIGH_BITS;
    count += Number((bits & HIGH_BITS) !== 0);
    counts[block + 1] = count;
  }
}

class CellValues {
  notesRows = false;
  /** If so, compiled code puts here the values of the row that it has just made, and then that row. */
  last: unknown[] | undefined;
  readonly bounds: Uint32Array;
  readonly kinds: Uint8Array;
  /** The bytes, one character each, unless they are too many. */
  readonly latin1: string | undefined;
  readonly view: DataView;
  /** A key that started after this would pass the end of the bytes. */
  readonly lastKeyStart: number;
  readonly #bytes: Buffer;
  readonly #isAscii: boolean;

  constructor({ length, fields, bytes, bounds, kinds }: Cells) {
    const isDense = bytes.length <= MAX_BYTES_PER_CELL * length * fields.length;
    this.bounds = bounds;
    this.kinds = kinds;
    this.latin1 = isDense ? bytes.toString('latin1') : undefined;
    this.#bytes = bytes;
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.lastKeyStart = bytes.length - KEY_BYTES;
    this.#isAscii = isDense && isAscii(bytes);
  }

  /** It is undefined if every byte is ASCII. */
  get wideCounts(): Int32Array | undefined {
    if (this.#isAscii) return undefined;
    if (countedFor !== this) countWideBlocks(this.view);
    // eslint-disable-next-line @typescript-eslint/no-this-alias -- It names the owner of the shared array.
    countedFor = this;
    return wideCounts;
  }

  at(cell: number): unknown {
    const kind = this.kinds[cell];
    const start = this.bounds[2 * cell] as number;
    const end = this.bounds[2 * cell + 1] as number;
    if (kind === NUMBER) return numberAt(this.#bytes, start, end);
    if (kind === NULL) return null;
    const text = this.#text(start, end);
    return kind === TEXT ? text : parseJson(text);
  }

  /** Text that shares no memory with the batch, so that keeping it does not keep that. */
  copyOf(start: number, end: number): string {
    return end - start <= MAX_COPIED_SLICE
      ? this.#text(start, end)
      : this.#bytes.toString('utf8', start, end);
  }

  /** Whether JSON would spell the cell's value as the cell has it, even after a module has had that value. */
  isSpelledAsValue(cell: number, value: unknown): boolean {
    if (typeof value === 'string') return this.kinds[cell] === TEXT;
    if (typeof value !== 'number') return value === null || typeof value === 'boolean';
    return isPrintedAs(
      value,
      this.#bytes,
      this.bounds[2 * cell] as number,
      this.bounds[2 * cell + 1] as number,
    );
  }

  #text(start: number, end: number): string {
    const bytes = this.#bytes;
    if (this.latin1 === undefined) return bytes.toString('utf8', start, end);
    let at = this.#isAscii ? end : start;
    while (at < end && (bytes[at] as number) < 0x80) at++;
    return at === end ? this.latin1.slice(start, end) : bytes.toString('utf8', start, end);
  }
}

/** Code that sets a variable to the short text from `start` to `end`. */
function lookUpCode(variable: string): string {
  return `
    const length = end - start;
    const a = view.getInt32(start, true) & masks[4 * length];
    const b = view.getInt32(start + 4, true) & masks[4 * length + 1];
    const c = view.getInt32(start + 8, true) & masks[4 * length + 2];
    const d = (view.getInt32(start + 12, true) & masks[4 * length + 3]) | (length << 24);
    const mixed = a ^ Math.imul(b ^ Math.imul(c ^ d, 0xc2b2ae35), 0x85ebca6b);
    const slot = Math.imul(mixed, 0x9e3779b1) >>> ${32 - KNOWN_BITS};
    const key = 4 * slot;
    if (((keys[key] ^ a) | (keys[key + 1] ^ b) | (keys[key + 2] ^ c) | (keys[key + 3] ^ d)) !== 0) {
      texts[slot] = values.copyOf(start, end);
      keys[key] = a;
      keys[key + 1] = b;
      keys[key + 2] = c;
      keys[key + 3] = d;
    }
    ${variable} = texts[slot];`;
}

/** Code that declares a variable with the value of the row's cell in this column. */
function cellCode(variable: string, column: number, repeats: boolean): string {
  const lookUp = `else if (end - start < ${KEY_BYTES} && start <= lastKeyStart) { ${lookUpCode(variable)} }`;
  return `
    let ${variable};
    start = bounds[2 * first + ${2 * column}];
    end = bounds[2 * first + ${2 * column + 1}];
    if (kinds[first + ${column}] !== ${TEXT}) ${variable} = values.at(first + ${column});
    ${repeats ? lookUp : ''}
    else if (wideCounts === undefined || wideCounts[start >> ${BLOCK_SHIFT}] === wideCounts[(end >> ${BLOCK_SHIFT}) + 1])
      ${variable} = latin1.substring(start, end);
    else ${variable} = values.at(first + ${column});`;
}

/** The code makes plain text itself, because V8 would not inline so many calls. The batch must have its `latin1`. */
function compile(fields: readonly string[], repeats: readonly boolean[]): MakeRow {
  const variables = fields.map((_name, column) => `value${column}`);
  const steps = variables.map((variable, column) => cellCode(variable, column, repeats[column] === true));
  // A name enters the code only as a JSON string. In a literal, `__proto__` is a field only if its key is computed.
  const entries = fields.map(
    (name, column) =>
      `${name === '__proto__' ? '["__proto__"]' : JSON.stringify(name)}: ${variables[column]}`,
  );
  const body = `const [texts, keys, masks] = tables; return (values, first) => {
    const { bounds, kinds, latin1, wideCounts, view, lastKeyStart } = values;
    let start, end;
    ${steps.join('')}
    const row = { ${entries.join()} };
    if (values.notesRows) values.last = [${[...variables, 'row'].join()}];
    return row;
  };`;
  const bind = new Function('tables', body) as (tables: unknown[]) => MakeRow;
  return bind([knownTexts, knownKeys, KEY_MASKS]);
}

/** Makes the rows that have one list of fields. */
class RowMaker {
  /** How many objects the module has emitted since the start of the last batch. */
  emitCount = 0;
  readonly #fields: readonly string[];
  readonly #keepsOrder: boolean;
  #compiled: MakeRow | undefined;
  #rowCount = 0;
  /** For each column, the short texts of the last rows before compiling. */
  #samples: Set<string>[] = [];

  constructor(fields: readonly string[]) {
    this.#fields = fields;
    this.#keepsOrder = hasIndexName(fields);
  }

  make(values: CellValues, row: number): Row {
    const firstCell = row * this.#fields.length;
    const compiled = values.latin1 === undefined ? undefined : this.#compiled;
    const object = compiled?.(values, firstCell) ?? this.#makeSlowly(values, firstCell);
    if (this.#keepsOrder) object[FIELD_ORDER] = this.#fields;
    return object;
  }

  #makeSlowly(values: CellValues, firstCell: number): JsonObject {
    const fields = this.#fields;
    const object: JsonObject = {};
    for (let column = 0; column < fields.length; column++)
      setField(object, fields[column] as string, values.at(firstCell + column));
    const rowsLeft = ROWS_BEFORE_COMPILING - ++this.#rowCount;
    if (rowsLeft < 0 || rowsLeft >= SAMPLED_ROWS || fields.length > MAX_COMPILED_FIELDS) return object;
    for (const [column, name] of fields.entries()) {
      const value = object[name];
      this.#samples[column] ??= new Set();
      if (typeof value === 'string' && value.length < KEY_BYTES) this.#samples[column].add(value);
    }
    if (rowsLeft > 0) return object;
    const repeats = this.#samples.map(({ size }) => size > 0 && size <= MAX_REPEATING_TEXTS);
    this.#compiled = compile(fields, repeats);
    this.#samples = [];
    return object;
  }
}

const makers = new WeakMap<readonly string[], RowMaker>();

export class RowObjects {
  readonly #fields: readonly string[];
  readonly #values: CellValues;
  readonly #maker: RowMaker;
  #lastRow = 0;

  constructor(cells: Cells) {
    this.#fields = cells.fields;
    this.#values = new CellValues(cells);
    let maker = makers.get(cells.fields);
    if (maker === undefined) {
      maker = new RowMaker(cells.fields);
      makers.set(cells.fields, maker);
    }
    this.#maker = maker;
    this.#values.notesRows = maker.emitCount >= MIN_EMITTED_SHARE * cells.length;
    maker.emitCount = 0;
  }

  at(row: number): Row {
    this.#lastRow = row;
    return this.#maker.make(this.#values, row);
  }

  /** The number of the row that was made last, if this is it and its cells still give its JSON. Otherwise it is -1. */
  findUnchanged(candidate: unknown): number {
    const fields = this.#fields;
    const values = this.#values;
    const { last } = values;
    this.#maker.emitCount++;
    if (last === undefined || last[fields.length] !== candidate) return -1;
    const object = candidate as JsonObject;
    if (Object.getPrototypeOf(object) !== Object.prototype || typeof object.toJSON === 'function') return -1;
    const firstCell = this.#lastRow * fields.length;
    let column = 0;
    for (const name in object) {
      if (!Object.prototype.hasOwnProperty.call(object, name) || name !== fields[column]) return -1;
      const value = object[name];
      if (value !== last[column] || !values.isSpelledAsValue(firstCell + column, value)) return -1;
      column++;
    }
    return column === fields.length ? this.#lastRow : -1;
  }
}
