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
/** If the cells have this many other bytes between them, on average, decoding each alone is quicker. */
const MAX_GAP_BYTES = 512;

type MakeRow = (values: CellValues, firstCell: number) => JsonObject;

class CellValues {
  readonly #bytes: Buffer;
  readonly #bounds: Uint32Array;
  readonly #kinds: Uint8Array;
  /** The bytes from `#origin`, one character each. */
  readonly #latin1: string | undefined;
  readonly #origin: number;
  readonly #isAscii: boolean;

  constructor({ length, fields, bytes, bounds, kinds }: Cells) {
    const cellCount = length * fields.length;
    let [low, high, usedBytes] = [bytes.length, 0, 0];
    for (let cell = 0; cell < cellCount; cell++) {
      const start = bounds[2 * cell] as number;
      const end = bounds[2 * cell + 1] as number;
      if (start < low) low = start;
      if (end > high) high = end;
      usedBytes += end - start;
    }
    const isDense = high - low <= usedBytes + MAX_GAP_BYTES * cellCount;
    this.#bytes = bytes;
    this.#bounds = bounds;
    this.#kinds = kinds;
    this.#origin = low;
    this.#latin1 = isDense ? bytes.toString('latin1', low, high) : undefined;
    this.#isAscii = isDense && isAscii(bytes.subarray(low, high));
  }

  at(cell: number): unknown {
    const kind = this.#kinds[cell];
    const start = this.#bounds[2 * cell] as number;
    const end = this.#bounds[2 * cell + 1] as number;
    if (kind === TEXT) return this.#text(start, end);
    if (kind === NUMBER) return numberAt(this.#bytes, start, end);
    return kind === NULL ? null : parseJson(this.#text(start, end));
  }

  #text(start: number, end: number): string {
    const bytes = this.#bytes;
    let allBits = 0;
    if (!this.#isAscii) for (let at = start; at < end && allBits < 0x80; at++) allBits |= bytes[at] as number;
    if (allBits >= 0x80 || this.#latin1 === undefined) return bytes.toString('utf8', start, end);
    return this.#latin1.slice(start - this.#origin, end - this.#origin);
  }
}

function compile(fields: readonly string[]): MakeRow {
  // A name enters the code only as a JSON string. In a literal, `__proto__` is a field only if its key is computed.
  const entries = fields.map((name, column) => {
    const key = name === '__proto__' ? '["__proto__"]' : JSON.stringify(name);
    return `${key}: values.at(firstCell + ${column})`;
  });
  // eslint-disable-next-line @typescript-eslint/no-implied-eval -- The comment above says why the code is safe.
  return new Function('values', 'firstCell', `return { ${entries.join(', ')} };`) as MakeRow;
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
    const object = this.#compiled?.(values, firstCell) ?? this.#makeSlowly(values, firstCell);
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
