// Makes the objects that `mapleRow` gets out of a batch of cells.
//
// A call into Node for each cell would cost more than all the rest, so the batch is decoded once, as Latin-1, and a cell
// in ASCII is a slice of that string. A row with common fields comes from a compiled object literal, which V8 fills
// several times as fast as it adds fields one by one.

import { isAscii } from 'node:buffer';
import type { Row } from '../../base/index.ts';
import { NULL, NUMBER, TEXT, type Cells } from './source.ts';
import { FIELD_ORDER, hasIndexName, numberAt, parseJson, setField, type JsonObject } from './values.ts';

/** Compiling costs as much as a few hundred rows do, and a file may have other fields in every row. */
const ROWS_BEFORE_COMPILING = 200;
/** V8 keeps an object with more fields as a hash table, which a literal fills no faster. */
const MAX_COMPILED_FIELDS = 127;
/** If the batch has more bytes than this for each cell, decoding each cell alone is quicker. */
const MAX_BYTES_PER_CELL = 512;
/** Whether a stretch of bytes is ASCII is known for blocks of `1 << BLOCK_SHIFT` bytes. */
const BLOCK_SHIFT = 3;
const HIGH_BITS = 0x80808080 | 0;

type MakeRow = (values: CellValues, firstCell: number) => JsonObject;

/** One batch is read at a time, so all share this. `countWideBlocks` fills it. */
let wideCounts = new Int32Array(0);
let countedFor: CellValues | undefined;

/** Notes for each block, and for the end, how many earlier blocks have a byte outside ASCII. */
function countWideBlocks(bytes: Buffer): void {
  const wholeBlocks = bytes.length >> BLOCK_SHIFT;
  if (wideCounts.length < wholeBlocks + 2) wideCounts = new Int32Array(2 * (wholeBlocks + 2));
  const counts = wideCounts;
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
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
  readonly bounds: Uint32Array;
  readonly kinds: Uint8Array;
  /** The bytes, one character each, unless they are too many. */
  readonly latin1: string | undefined;
  readonly #bytes: Buffer;
  readonly #isAscii: boolean;

  constructor({ length, fields, bytes, bounds, kinds }: Cells) {
    const isDense = bytes.length <= MAX_BYTES_PER_CELL * length * fields.length;
    this.bounds = bounds;
    this.kinds = kinds;
    this.latin1 = isDense ? bytes.toString('latin1') : undefined;
    this.#bytes = bytes;
    this.#isAscii = isDense && isAscii(bytes);
  }

  /** It is undefined if every byte is ASCII. */
  get wideCounts(): Int32Array | undefined {
    if (this.#isAscii) return undefined;
    if (countedFor !== this) countWideBlocks(this.#bytes);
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

  #text(start: number, end: number): string {
    const bytes = this.#bytes;
    if (this.latin1 === undefined) return bytes.toString('utf8', start, end);
    let at = this.#isAscii ? end : start;
    while (at < end && (bytes[at] as number) < 0x80) at++;
    return at === end ? this.latin1.slice(start, end) : bytes.toString('utf8', start, end);
  }
}

/** The code slices plain text itself, because V8 would not inline so many calls. The batch must have its `latin1`. */
function compile(fields: readonly string[]): MakeRow {
  const entries = fields.map((name, column) => {
    // A name enters the code only as a JSON string. In a literal, `__proto__` is a field only if its key is computed.
    const key = name === '__proto__' ? '["__proto__"]' : JSON.stringify(name);
    return `${key}: (
      start = bounds[2 * first + ${2 * column}], end = bounds[2 * first + ${2 * column + 1}],
      kinds[first + ${column}] === ${TEXT} &&
        (wideCounts === undefined || wideCounts[start >> ${BLOCK_SHIFT}] === wideCounts[(end >> ${BLOCK_SHIFT}) + 1])
        ? latin1.slice(start, end) : values.at(first + ${column}))`;
  });
  const body = `const { bounds, kinds, latin1, wideCounts } = values; let start, end; return { ${entries.join()} };`;
  return new Function('values', 'first', body) as MakeRow;
}

/** Makes the rows that have one list of fields. */
class RowMaker {
  readonly #fields: readonly string[];
  readonly #keepsOrder: boolean;
  #compiled: MakeRow | undefined;
  #rowCount = 0;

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
    if (++this.#rowCount === ROWS_BEFORE_COMPILING && fields.length <= MAX_COMPILED_FIELDS)
      this.#compiled = compile(fields);
    const object: JsonObject = {};
    for (let column = 0; column < fields.length; column++)
      setField(object, fields[column] as string, values.at(firstCell + column));
    return object;
  }
}

const makers = new WeakMap<readonly string[], RowMaker>();

export class RowObjects {
  readonly #values: CellValues;
  readonly #maker: RowMaker;

  constructor(cells: Cells) {
    this.#values = new CellValues(cells);
    let maker = makers.get(cells.fields);
    if (maker === undefined) {
      maker = new RowMaker(cells.fields);
      makers.set(cells.fields, maker);
    }
    this.#maker = maker;
  }

  at(row: number): Row {
    return this.#maker.make(this.#values, row);
  }
}
