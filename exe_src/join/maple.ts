// The join's maple: writes each row under its key, as assembly/records.ts describes.

import type { Context, EmitBytes, RowBatch } from '../../src/base/module.ts';
import { SIDES, threadKernel, type Callbacks } from './kernel.ts';
import type { How, KeyPair } from './query.ts';

/** A number that would need more zeros than this keeps an exponent. Every double needs fewer. */
const MAX_ZEROS = 400n;

/** Spells a JSON number by its value, so that `7.0`, `7e0` and `7` are one key. No digit is rounded. */
export function keyOfNumber(json: string): string {
  const [, sign = '', whole, fraction = '', exponent = '0'] =
    /^(-?)(\d+)(?:\.(\d+))?(?:e([+-]?\d+))?$/i.exec(json) ?? [];
  if (whole === undefined) return json;
  const significant = (whole + fraction).replace(/^0+/, '');
  let length = significant.length;
  while (significant[length - 1] === '0') length--;
  if (length === 0) return '0';
  const digits = significant.slice(0, length);
  // The value is the digits times ten to this power.
  const power = BigInt(exponent) + BigInt(significant.length - length - fraction.length);
  const wholeCount = BigInt(length) + power;
  if (power > MAX_ZEROS || wholeCount < -MAX_ZEROS) return `${sign}${digits}e${power}`;
  if (power >= 0n) return sign + digits + '0'.repeat(Number(power));
  const point = Number(wholeCount);
  return point > 0
    ? `${sign}${digits.slice(0, point)}.${digits.slice(point)}`
    : `${sign}0.${'0'.repeat(-point)}${digits}`;
}

/** What the batches of one input with the same fields have in common. */
interface Shape {
  layout: string;
  /** The side, room for the key's spelling, and the layout. */
  head: Buffer;
  keyColumns: Int32Array;
}

export class RowEncoder implements Callbacks {
  readonly #kernel = threadKernel();
  readonly #pairs: KeyPair[];
  readonly #how: How;
  /** For each side, by the batch's `fields`. */
  readonly #shapes = [new WeakMap<object, Shape>(), new WeakMap<object, Shape>()] as const;
  #emit!: EmitBytes;

  constructor(pairs: KeyPair[], how: How) {
    this.#pairs = pairs;
    this.#how = how;
  }

  encode(rows: RowBatch, emit: EmitBytes, context: Context): void {
    const kernel = this.#kernel;
    const { head, keyColumns } = this.#shapeOf(rows, context);
    const cellCount = rows.length * rows.fields.length;
    this.#emit = emit;
    kernel.reset(this);
    const bounds = kernel.load(rows.bounds.subarray(0, 2 * cellCount));
    const endByte = kernel.exports.measureCells(
      bounds,
      bounds + 2 * cellCount * rows.bounds.BYTES_PER_ELEMENT,
    );
    const keys = kernel.load(keyColumns);
    const headStart = kernel.load(head);
    const keylessCount = kernel.exports.encodeRows(
      rows.length,
      rows.fields.length,
      bounds,
      kernel.load(rows.kinds.subarray(0, cellCount)),
      kernel.load(rows.bytes.subarray(kernel.exports.firstByteOfCells(), endByte)),
      keys,
      keys + keyColumns.byteLength,
      headStart,
      headStart + head.length,
      kernel.reserve(0),
    );
    if (keylessCount > 0) context.count(`rows of ${context.tag} with no key`, keylessCount);
  }

  writeLines(start: number, end: number): void {
    this.#emit.lines(this.#kernel.bytes.subarray(start, end));
  }

  spellNumber(start: number, end: number, to: number): number {
    const { bytes } = this.#kernel;
    return to + bytes.write(keyOfNumber(bytes.toString('latin1', start, end)), to, 'latin1');
  }

  #shapeOf(rows: RowBatch, context: Context): Shape {
    const isLeft = context.tag === context.inputs[0]?.tag;
    const shapes = this.#shapes[isLeft ? 0 : 1];
    const layout = context.layoutOf(rows);
    const known = shapes.get(rows.fields);
    if (known?.layout === layout) return known;
    const shape = {
      layout,
      head: Buffer.from(SIDES[isLeft ? this.#how : 'right'] + ' '.repeat(this.#pairs.length) + layout),
      keyColumns: Int32Array.from(this.#pairs, (pair) =>
        rows.fields.indexOf(isLeft ? pair.left : pair.right),
      ),
    };
    shapes.set(rows.fields, shape);
    return shape;
  }
}
