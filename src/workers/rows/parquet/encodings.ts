// Finds the values in a page's bytes, one after another. The library's own decoders make an object for each value, and
// trust the counts in a page, so the plain and the run-length encodings are read here, in place and within bounds.

import type { Encoding, SchemaElement } from 'hyparquet/src/types.js';
import { deltaBinaryUnpack } from 'hyparquet/src/delta.js';
import { readVarInt } from 'hyparquet/src/thrift.js';
import { Damage, Refusal, countOf, parsing } from './footer.ts';
import { MAX_PAGE_BYTES, bufferOf, viewOf } from './pages.ts';

const LENGTH_BYTES = 4;
const MAX_BIT_WIDTH = 32;
const NO_BYTES = Buffer.alloc(0);
const FALSE_AND_TRUE = Buffer.from([0, 1]);
const WIDTHS: Record<string, number> = { INT32: 4, INT64: 8, INT96: 12, FLOAT: 4, DOUBLE: 8 };

/** The current value of a column, which is `bytes` from `start` up to `end`, as the plain encoding stores it. */
export class Value {
  bytes: Buffer = NO_BYTES;
  view: DataView = viewOf(NO_BYTES);
  start = 0;
  end = 0;
  /** The kind of its cell, if it comes from a dictionary whose entries are text already. */
  kind = 0;

  lookIn(bytes: Buffer, position: number = 0): void {
    this.bytes = bytes;
    this.view = viewOf(bytes);
    this.start = position;
    this.end = position;
  }
}

export interface Decoder {
  /** Moves the `Value` that the decoder was made for on to the next. */
  next(): void;
  /** Whether the page has no more values, as far as its encoding can show that. */
  isDrained?(): boolean;
}

function tooFew(): Damage {
  return new Damage('a page has fewer values than it should');
}

/** Reads the hybrid of repeated and bit-packed numbers that holds levels, dictionary indexes and booleans. */
export class Runs {
  readonly #bytes: Buffer;
  readonly #width: number;
  #position = 0;
  #repeatsLeft = 0;
  #repeated = 0;
  #packedLeft = 0;
  /** The next packed number starts at this bit of this byte. */
  #packedByte = 0;
  #packedBit = 0;

  constructor(bytes: Buffer, width: number | undefined) {
    this.#bytes = bytes;
    this.#width = countOf(width, 'a bit width', MAX_BIT_WIDTH);
  }

  /** The numbers of a column that has no such levels. */
  static zeros(): Runs {
    return new Runs(NO_BYTES, 0);
  }

  next(): number {
    if (this.#repeatsLeft > 0) {
      this.#repeatsLeft--;
      return this.#repeated;
    }
    return this.#packedLeft > 0 ? this.#unpack() : this.#nextOfNewRun();
  }

  #unpack(): number {
    const bytes = this.#bytes;
    const width = this.#width;
    let at = this.#packedByte;
    const bit = this.#packedBit;
    let number = (bytes[at] as number) >>> bit;
    for (let got = 8 - bit; got < width; got += 8) number |= (bytes[++at] as number) << got;
    this.#packedLeft--;
    this.#packedByte += (bit + width) >>> 3;
    this.#packedBit = (bit + width) & 7;
    return (number & (-1 >>> (MAX_BIT_WIDTH - width))) >>> 0;
  }

  #nextOfNewRun(): number {
    const [bytes, width] = [this.#bytes, this.#width];
    if (width === 0) this.#repeatsLeft = 1 << 29;
    while (this.#repeatsLeft === 0 && this.#packedLeft === 0) {
      const header = this.#header();
      const leftBytes = bytes.length - this.#position;
      if (header & 1) {
        // Some writers leave out the padding of the last run.
        const runBytes = Math.min((header >>> 1) * width, leftBytes);
        this.#packedLeft = Math.floor((8 * runBytes) / width);
        this.#packedByte = this.#position;
        this.#packedBit = 0;
        this.#position += runBytes;
      } else {
        const numberBytes = (width + 7) >>> 3;
        if (numberBytes > leftBytes) throw tooFew();
        this.#repeatsLeft = header >>> 1;
        this.#repeated = bytes.readUIntLE(this.#position, numberBytes);
        this.#position += numberBytes;
      }
    }
    return this.next();
  }

  #header(): number {
    for (let header = 0, shift = 0; shift < MAX_BIT_WIDTH; shift += 7) {
      const byte = this.#bytes[this.#position++];
      if (byte === undefined) break;
      header |= (byte & 0x7f) << shift;
      if (byte < 0x80) return header;
    }
    throw tooFew();
  }
}

/** Splits off the bytes whose length comes first. */
export function takeSized(bytes: Buffer): [taken: Buffer, rest: Buffer] {
  if (bytes.length < LENGTH_BYTES) throw tooFew();
  const end = LENGTH_BYTES + countOf(bytes.readUInt32LE(0), 'a length', bytes.length - LENGTH_BYTES);
  return [bytes.subarray(LENGTH_BYTES, end), bytes.subarray(end)];
}

/** Some writers pad a page with zeros. */
function hasOnlyPadding({ bytes, end }: Value): boolean {
  return bytes.subarray(end).every((byte) => byte === 0);
}

class FixedWidth implements Decoder {
  readonly #value: Value;
  readonly #width: number;

  constructor(value: Value, bytes: Buffer, width: number) {
    value.lookIn(bytes);
    this.#value = value;
    this.#width = width;
  }

  next(): void {
    const value = this.#value;
    value.start = value.end;
    value.end += this.#width;
    if (value.end > value.bytes.length) throw tooFew();
  }

  isDrained(): boolean {
    return hasOnlyPadding(this.#value);
  }
}

class LengthFirst implements Decoder {
  readonly #value: Value;

  constructor(value: Value, bytes: Buffer) {
    value.lookIn(bytes);
    this.#value = value;
  }

  next(): void {
    const value = this.#value;
    const start = value.end + LENGTH_BYTES;
    if (start > value.bytes.length) throw tooFew();
    const end = start + value.view.getUint32(value.end, true);
    if (end > value.bytes.length) throw tooFew();
    value.start = start;
    value.end = end;
  }

  isDrained(): boolean {
    return hasOnlyPadding(this.#value);
  }
}

function booleans(value: Value, nextBit: () => number): Decoder {
  value.lookIn(FALSE_AND_TRUE);
  return {
    next: () => {
      value.start = nextBit();
      value.end = value.start + 1;
      if (value.start > 1) throw new Damage('a boolean is neither false nor true');
    },
  };
}

function plainBooleans(value: Value, bytes: Buffer): Decoder {
  let index = 0;
  return booleans(value, () => {
    const byte = bytes[index >>> 3];
    if (byte === undefined) throw tooFew();
    return (byte >>> (index++ & 7)) & 1;
  });
}

/** Decodes the numbers at the start of `bytes`, of which there are at most `maxCount`. */
function takeDeltas(bytes: Buffer, width: number, maxCount: number): [numbers: Buffer, rest: Buffer] {
  if (bytes.length === 0) return [bytes, bytes];
  const reader = { view: viewOf(bytes), offset: 0 };
  const header = parsing('a page', () => [readVarInt(reader), readVarInt(reader), readVarInt(reader)]);
  const count = countOf(header[2], "a page's number of values", Math.min(maxCount, MAX_PAGE_BYTES / width));
  const numbers = width === LENGTH_BYTES ? new Int32Array(count) : new BigInt64Array(count);
  reader.offset = 0;
  parsing('a page', () => deltaBinaryUnpack(reader, count, numbers));
  return [bufferOf(numbers), bytes.subarray(reader.offset)];
}

function deltaLengths(value: Value, page: Buffer, maxCount: number): Decoder {
  const [lengths, bytes] = takeDeltas(page, LENGTH_BYTES, maxCount);
  let at = 0;
  value.lookIn(bytes);
  return {
    next: () => {
      if (at === lengths.length) throw tooFew();
      value.start = value.end;
      value.end += lengths.readUInt32LE(at);
      at += LENGTH_BYTES;
      if (value.end > bytes.length) throw tooFew();
    },
    isDrained: () => at === lengths.length,
  };
}

/** Each value starts with some of the one before it, so one buffer holds them all in turn. */
function sharedPrefixes(value: Value, page: Buffer, maxCount: number, width: number | undefined): Decoder {
  const [prefixes, rest] = takeDeltas(page, LENGTH_BYTES, maxCount);
  const suffix = new Value();
  const suffixes = deltaLengths(suffix, rest, maxCount);
  let at = 0;
  // No value is longer than all of the suffixes together. Only the bytes that are written take memory.
  value.lookIn(Buffer.allocUnsafe(suffix.bytes.length));
  return {
    next: () => {
      if (at === prefixes.length) throw tooFew();
      const prefixBytes = countOf(prefixes.readUInt32LE(at), 'a shared prefix', value.end);
      at += LENGTH_BYTES;
      suffixes.next();
      value.end = prefixBytes + suffix.bytes.copy(value.bytes, prefixBytes, suffix.start, suffix.end);
      if (width !== undefined && value.end !== width) throw new Damage('a value has the wrong length');
    },
    isDrained: () => at === prefixes.length,
  };
}

/** The page has the first byte of every value, then the second, and so on. */
function joinStreams(page: Buffer, width: number): Buffer {
  const count = countOf(page.length / width, "a page's number of values");
  const joined = Buffer.allocUnsafe(page.length);
  for (let stream = 0, from = 0; stream < width && count > 0; stream++)
    for (let to = stream; to < joined.length; to += width) joined[to] = page[from++] as number;
  return joined;
}

/** It is undefined for booleans, and for values that have lengths of their own. */
export function widthOf({ type = 'BYTE_ARRAY', type_length: length }: SchemaElement): number | undefined {
  return type === 'FIXED_LEN_BYTE_ARRAY' ? countOf(length, "a column's width") : WIDTHS[type];
}

/** A decoder for any encoding but a dictionary's. The page has at most `maxCount` values. */
export function decoderOf(
  value: Value,
  page: Buffer,
  encoding: Encoding | undefined,
  column: SchemaElement,
  maxCount: number,
): Decoder {
  const { type } = column;
  const width = widthOf(column);
  if (type === 'BOOLEAN' && encoding === 'PLAIN') return plainBooleans(value, page);
  if (type === 'BOOLEAN' && encoding === 'RLE') {
    const runs = new Runs(page.length === 0 ? page : takeSized(page)[0], 1);
    return booleans(value, () => runs.next());
  }
  if (encoding === 'PLAIN')
    return width === undefined ? new LengthFirst(value, page) : new FixedWidth(value, page, width);
  if (encoding === 'DELTA_BINARY_PACKED' && width && (type === 'INT32' || type === 'INT64'))
    return new FixedWidth(value, takeDeltas(page, width, maxCount)[0], width);
  if (encoding === 'DELTA_LENGTH_BYTE_ARRAY' && type === 'BYTE_ARRAY')
    return deltaLengths(value, page, maxCount);
  if (encoding === 'DELTA_BYTE_ARRAY' && type?.endsWith('BYTE_ARRAY'))
    return sharedPrefixes(value, page, maxCount, width);
  if (encoding === 'BYTE_STREAM_SPLIT' && width)
    return new FixedWidth(value, joinStreams(page, width), width);
  if (encoding === 'ALP')
    throw new Refusal(
      'uses the encoding ALP, which cannot be read here. Write it again with the default encodings.',
    );
  throw new Damage(
    `a page of ${type} values has ${encoding ? `the encoding ${encoding}` : 'an unknown encoding'}`,
  );
}

export interface Dictionary {
  bytes: Buffer;
  /** Entry `n` is `bytes` from `bounds[2 * n]` up to `bounds[2 * n + 1]`. */
  bounds: Uint32Array;
  /** Set if the entries are text already. */
  kinds?: Uint8Array;
}

export class DictionaryIndexes implements Decoder {
  readonly #value: Value;
  readonly #indexes: Runs;
  readonly #bounds: Uint32Array;
  readonly #kinds: Uint8Array | undefined;

  constructor(value: Value, page: Buffer, { bytes, bounds, kinds }: Dictionary) {
    value.lookIn(bytes);
    this.#value = value;
    // A page of nulls may be empty. With a width of 1, it then fails as soon as it is asked for a value.
    this.#indexes = new Runs(page.subarray(1), page[0] ?? 1);
    this.#bounds = bounds;
    this.#kinds = kinds;
  }

  next(): void {
    const index = this.#indexes.next();
    const value = this.#value;
    if (2 * index >= this.#bounds.length) throw new Damage('a value is not in its dictionary');
    value.start = this.#bounds[2 * index] as number;
    value.end = this.#bounds[2 * index + 1] as number;
    if (this.#kinds !== undefined) value.kind = this.#kinds[index] as number;
  }
}
