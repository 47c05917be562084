// Writes what a module emits as JSON, straight into bytes. It follows `JSON.stringify`, but writes bigints and exact
// numbers, and refuses what that would turn into `null` or `{}` without a word.

import { formatSize, printable } from '../../base/index.ts';
import { MAX_LINE_BYTES, MAX_NESTING } from '../limits.ts';
import { ExactNumber, FIELD_ORDER, type JsonObject } from '../rows/values.ts';
import { TaskError } from '../task.ts';

/** Up to this length, a loop here is quicker than two calls into Node to escape and encode a string. */
const MAX_SHORT_CHARACTERS = 96;
const MAX_PATH_CHARACTERS = 200;
/** After each value, this much is free for the punctuation that follows it. */
const SPARE_BYTES = 4;

/** The bytes of this many of a record's names are kept, each in a slot of this size, for the next record. */
const KEPT_NAMES = 256;
const SLOT_BYTES = 32;

const SPACE = 0x20;
const QUOTE = 0x22;
const COMMA = 0x2c;
const COLON = 0x3a;
const OPEN_BRACKET = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_BRACKET = 0x5d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

const WAYS_OUT: Record<string, string> = {
  Map: 'Convert it with Object.fromEntries.',
  Set: 'Convert it with Array.from.',
  Promise: 'Await it first.',
};

/** As it passes out through the objects and arrays that hold the value, each adds itself to the front of `path`. */
class UnwritableError extends Error {
  readonly path: { holder: object; step: string | number }[] = [];
  readonly #wayOut: string;

  constructor(what: string, wayOut: string) {
    super(what);
    this.#wayOut = wayOut;
  }

  toTaskError(): TaskError {
    const seen = new Set<object>();
    const repeat = this.path.findIndex(({ holder }) => seen.size === seen.add(holder).size);
    const path = this.path
      .slice(0, repeat < 0 ? undefined : repeat)
      .map(({ step }) => (typeof step === 'number' ? `[${step}]` : `.${step}`))
      .join('');
    const place = path === '' ? '' : ` at ${printable(path.slice(0, MAX_PATH_CHARACTERS))}`;
    const [what, wayOut] =
      repeat < 0 ? [this.message, this.#wayOut] : ['an object that holds itself', 'Leave that field out.'];
    return new TaskError(
      'stop',
      `The module emitted ${what}${place}, which cannot be written as JSON. ${wayOut}`,
    );
  }
}

function within(error: unknown, holder: object, step: string | number): unknown {
  if (error instanceof UnwritableError) error.path.unshift({ holder, step });
  return error;
}

export class JsonWriter {
  /** The buffer that `write` was given, or a larger copy if that was too small. */
  buffer: Buffer = Buffer.alloc(0);
  #view = new DataView(this.buffer.buffer);
  #length = 0;
  /** For each place among a record's fields: the name that last stood there, and its bytes from comma to colon. */
  readonly #names = new Array<string | undefined>(KEPT_NAMES).fill(undefined);
  readonly #nameLengths = new Uint8Array(KEPT_NAMES);
  readonly #nameWords = new Int32Array((KEPT_NAMES * SLOT_BYTES) / 4);
  #fieldCount = 0;
  #isWriting = false;

  get isWriting(): boolean {
    return this.#isWriting;
  }

  /** Writes from `at`, and returns the end. At least one byte after that is free. */
  write(value: unknown, buffer: Buffer, at: number): number {
    if (this.#isWriting)
      throw new TaskError('stop', 'The module called emit from a getter or a toJSON method.');
    if (buffer !== this.buffer) this.#use(buffer);
    this.#length = at;
    this.#fieldCount = 0;
    this.#isWriting = true;
    try {
      this.#value(value, 0);
    } catch (error) {
      throw error instanceof UnwritableError ? error.toTaskError() : error;
    } finally {
      this.#isWriting = false;
    }
    return this.#length;
  }

  #use(buffer: Buffer): void {
    this.buffer = buffer;
    this.#view = new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
  }

  #reserve(bytes: number): Buffer {
    const needed = this.#length + bytes + SPARE_BYTES;
    if (needed <= this.buffer.length) return this.buffer;
    // The emitter checks the exact length of the line. This only keeps an endless one from filling the memory.
    if (needed > 2 * MAX_LINE_BYTES)
      throw new UnwritableError(`more than ${formatSize(MAX_LINE_BYTES)}`, 'Emit it as several records.');
    const larger = Buffer.allocUnsafe(2 * needed);
    this.buffer.copy(larger, 0, 0, this.#length);
    this.#use(larger);
    return larger;
  }

  #byte(byte: number): void {
    this.#reserve(1)[this.#length++] = byte;
  }

  #ascii(text: string): void {
    const buffer = this.#reserve(text.length);
    let at = this.#length;
    for (let index = 0; index < text.length; index++) buffer[at++] = text.charCodeAt(index);
    this.#length = at;
  }

  #string(text: string): void {
    const { length } = text;
    if (length > MAX_SHORT_CHARACTERS) return this.#escapedString(text);
    const buffer = this.#reserve(3 * length + 2);
    let at = this.#length;
    buffer[at++] = QUOTE;
    for (let index = 0; index < length; index++) {
      const code = text.charCodeAt(index);
      if (code < 0x80) {
        if (code < SPACE || code === QUOTE || code === BACKSLASH) return this.#escapedString(text);
        buffer[at++] = code;
        continue;
      }
      if (code < 0x800) {
        buffer[at++] = 0xc0 | (code >> 6);
      } else {
        const isSurrogate = (code & 0xf800) === 0xd800;
        if (isSurrogate) return this.#escapedString(text);
        buffer[at++] = 0xe0 | (code >> 12);
        buffer[at++] = 0x80 | ((code >> 6) & 0x3f);
      }
      buffer[at++] = 0x80 | (code & 0x3f);
    }
    buffer[at++] = QUOTE;
    this.#length = at;
  }

  #escapedString(text: string): void {
    const json = JSON.stringify(text);
    const buffer = this.#reserve(Buffer.byteLength(json));
    this.#length += buffer.write(json, this.#length);
  }

  #value(value: unknown, depth: number): void {
    if (typeof value === 'string') return this.#string(value);
    if (typeof value === 'number') {
      if (Number.isFinite(value)) return this.#ascii(String(value));
      throw new UnwritableError(String(value), 'Check the numbers that it comes from, or write null.');
    }
    if (value === null || value === undefined) return this.#ascii('null');
    if (typeof value === 'boolean' || typeof value === 'bigint') return this.#ascii(String(value));
    if (typeof value !== 'object') throw new UnwritableError(`a ${typeof value}`, 'Leave it out.');
    if (depth >= MAX_NESTING)
      throw new UnwritableError(`more than ${MAX_NESTING} levels of nesting`, 'Flatten it.');
    if (Array.isArray(value)) return this.#array(value, depth + 1);
    const isPlain = Object.getPrototypeOf(value) === Object.prototype;
    if (isPlain && typeof (value as JsonObject).toJSON !== 'function')
      return this.#object(value as JsonObject, depth + 1);
    return this.#instance(value, depth + 1);
  }

  #instance(value: object, depth: number): void {
    if (value instanceof ExactNumber) return this.#ascii(value.toString());
    if (value instanceof Uint8Array)
      return this.#string(Buffer.from(value.buffer, value.byteOffset, value.length).toString('base64'));
    if (ArrayBuffer.isView(value) && 'length' in value)
      return this.#array(value as unknown as ArrayLike<unknown>, depth);
    if (value instanceof Date && Number.isNaN(value.getTime()))
      throw new UnwritableError('an invalid Date', 'Check the text that it comes from, or write null.');
    const { toJSON } = value as JsonObject;
    const replacement: unknown = typeof toJSON === 'function' ? toJSON.call(value) : value;
    if (replacement !== value) return this.#value(replacement, depth);
    if (value instanceof Number || value instanceof String || value instanceof Boolean)
      return this.#value(value.valueOf(), depth);
    if ((JSON as unknown as { isRawJSON(value: object): boolean }).isRawJSON(value))
      return this.#value(parseRaw(value as { rawJSON: string }), depth);
    const type = Object.prototype.toString.call(value).slice('[object '.length, -1);
    if (type === 'Object' || Object.keys(value).length > 0) return this.#object(value as JsonObject, depth);
    throw new UnwritableError(
      `${/^[AEIO]/.test(type) ? 'an' : 'a'} ${type}`,
      WAYS_OUT[type] ?? 'Convert it to a string, an array or a plain object.',
    );
  }

  #array(items: ArrayLike<unknown>, depth: number): void {
    this.#byte(OPEN_BRACKET);
    let index = 0;
    try {
      for (; index < items.length; index++) {
        if (index > 0) this.buffer[this.#length++] = COMMA;
        this.#value(items[index], depth);
      }
    } catch (error) {
      throw within(error, items, index);
    }
    this.#byte(CLOSE_BRACKET);
  }

  #object(object: JsonObject, depth: number): void {
    const start = this.#length;
    const order = object[FIELD_ORDER];
    if (order === undefined) {
      // V8 runs this form of the loop with no lookup by name.
      for (const name in object)
        if (Object.prototype.hasOwnProperty.call(object, name))
          this.#field(object, name, object[name], depth);
    } else {
      for (const name of new Set([...order, ...Object.keys(object)]))
        if (Object.hasOwn(object, name)) this.#field(object, name, object[name], depth);
    }
    // Each field has a comma before it, and the brace takes the place of the first.
    if (this.#length === start) this.#byte(OPEN_BRACE);
    else this.buffer[start] = OPEN_BRACE;
    this.#byte(CLOSE_BRACE);
  }

  /** Most records have the names of the one before, which are then copied four bytes at a time. */
  #name(name: string): void {
    const slot = this.#fieldCount++ % KEPT_NAMES;
    if (this.#names[slot] !== name) return this.#newName(name, slot);
    this.#reserve(SLOT_BYTES);
    const view = this.#view;
    const words = this.#nameWords;
    const end = this.#length + (this.#nameLengths[slot] as number);
    for (let at = this.#length, word = slot * (SLOT_BYTES / 4); at < end; at += 4)
      view.setInt32(at, words[word++] as number, true);
    this.#length = end;
  }

  #newName(name: string, slot: number): void {
    const start = this.#length;
    this.#byte(COMMA);
    this.#string(name);
    this.#byte(COLON);
    const length = this.#length - start;
    if (length > SLOT_BYTES) return;
    this.#names[slot] = name;
    this.#nameLengths[slot] = length;
    for (let at = 0; at < length; at += 4)
      this.#nameWords[(slot * SLOT_BYTES + at) / 4] = this.#view.getInt32(start + at, true);
  }

  #field(object: object, name: string, value: unknown, depth: number): void {
    if (value === undefined) return;
    this.#name(name);
    if (typeof value === 'string' && value.length <= MAX_SHORT_CHARACTERS) return this.#string(value);
    try {
      this.#value(value, depth);
    } catch (error) {
      throw within(error, object, name);
    }
  }
}

/** The value of what `JSON.rawJSON` has made. */
function parseRaw({ rawJSON }: { rawJSON: string }): unknown {
  return /^[-\d]/.test(rawJSON) ? new ExactNumber(rawJSON) : JSON.parse(rawJSON);
}
