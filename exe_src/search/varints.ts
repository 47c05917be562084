// Writes and reads the fields of blocks: numbers as LEB128, and bytes after their length.

const MAX_NUMBER_BYTES = 5;

export class FieldWriter {
  #buffer = Buffer.allocUnsafe(4096);
  #length = 0;

  /** What has been written, which the writer then forgets. It is valid until the next write. */
  take(): Buffer {
    const bytes = this.#buffer.subarray(0, this.#length);
    this.#length = 0;
    return bytes;
  }

  /** From 0 to 2^32 - 1. */
  number(value: number): void {
    this.#reserve(MAX_NUMBER_BYTES);
    const buffer = this.#buffer;
    for (; value > 0x7f; value >>>= 7) buffer[this.#length++] = value | 0x80;
    buffer[this.#length++] = value;
  }

  bytes(bytes: Uint8Array): void {
    this.number(bytes.length);
    this.#reserve(bytes.length);
    this.#buffer.set(bytes, this.#length);
    this.#length += bytes.length;
  }

  #reserve(count: number): void {
    if (this.#length + count <= this.#buffer.length) return;
    const old = this.#buffer;
    this.#buffer = Buffer.allocUnsafe(2 * (this.#length + count));
    old.copy(this.#buffer, 0, 0, this.#length);
  }
}

export class FieldReader {
  readonly #bytes: Buffer;
  #at = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  get hasMore(): boolean {
    return this.#at < this.#bytes.length;
  }

  number(): number {
    let value = 0;
    for (let shift = 0; ; shift += 7) {
      const byte = this.#bytes[this.#at++] ?? 0;
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value >>> 0;
    }
  }

  bytes(): Buffer {
    const start = this.skipBytes();
    return this.#bytes.subarray(start, this.#at);
  }

  text(encoding: 'utf8' | 'latin1'): string {
    const start = this.skipBytes();
    return this.#bytes.toString(encoding, start, this.#at);
  }

  /** Passes a field of bytes, and tells whether it held these. */
  matches(wanted: Uint8Array): boolean {
    const start = this.skipBytes();
    return this.#at - start === wanted.length && wanted.every((byte, at) => byte === this.#bytes[start + at]);
  }

  /** Returns where they start. */
  skipBytes(): number {
    const length = this.number();
    return (this.#at += length) - length;
  }
}
