// Checks Thrift's compact encoding before the library decodes it. The library allocates whatever a list's header asks
// for, and reads a number of any length, so a few damaged bytes could cost gigabytes or minutes.

const [STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT] = [
  0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12,
];

/** Parquet's own structures are about 8 deep. */
const MAX_DEPTH = 32;
const MAX_VARINT_BYTES = 10;
/** Each string, list and struct becomes an object. Real footers have one for every 3 bytes or more. */
const MIN_BYTES_PER_OBJECT = 2;
const SPARE_OBJECTS = 1024;

class ThriftChecker {
  readonly #bytes: Buffer;
  #at = 0;
  #objectCount = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  value(type: number, depth: number): void {
    if (type === BYTE || type === DOUBLE) this.#skip(type === BYTE ? 1 : 8);
    else if (type === I16 || type === I32 || type === I64) this.#varint();
    else if (type !== TRUE && type !== FALSE) this.#object(type, depth + 1);
  }

  #object(type: number, depth: number): void {
    if (depth > MAX_DEPTH || ++this.#objectCount > SPARE_OBJECTS + this.#at / MIN_BYTES_PER_OBJECT)
      throw new RangeError('too many parts');
    if (type === BINARY) this.#skip(this.#varint());
    else if (type === LIST) this.#list(depth);
    else if (type === STRUCT) this.#struct(depth);
    else throw new RangeError('an unknown type');
  }

  #list(depth: number): void {
    const header = this.#byte();
    const [type, shortLength] = [header & 0x0f, header >> 4];
    const length = shortLength === 15 ? this.#varint() : shortLength;
    if (type === TRUE || type === FALSE) this.#skip(length);
    else for (let index = 0; index < length; index++) this.value(type, depth);
  }

  #struct(depth: number): void {
    for (let header = this.#byte(); (header & 0x0f) !== STOP; header = this.#byte()) {
      // The field's number follows, unless the header says how far it is from the last one.
      if (header >> 4 === 0) this.#varint();
      this.value(header & 0x0f, depth);
    }
  }

  #varint(): number {
    for (let count = 0, value = 0, scale = 1; count < MAX_VARINT_BYTES; count++, scale *= 128) {
      const byte = this.#byte();
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
    throw new RangeError('a number that is too long');
  }

  #byte(): number {
    this.#skip(1);
    return this.#bytes[this.#at - 1] as number;
  }

  #skip(count: number): void {
    this.#at += count;
    if (this.#at > this.#bytes.length) throw new RangeError('too few bytes');
  }
}

/** Throws a `RangeError` unless the bytes start with a whole struct that takes memory in proportion to its size. */
export function checkThrift(bytes: Buffer): void {
  new ThriftChecker(bytes).value(STRUCT, 0);
}
