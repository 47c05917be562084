// The `emit` that a module calls: it checks each record, and writes it as a line.

import { quote, type Emit, type EmitBytes, type EmitRows, type Field } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { CR, LF, LineCutter } from '../formats/lines.ts';
import { LineWriter, invalidBounds, invalidKey, type Sink } from '../io/sinks.ts';
import { CHUNK_BYTES } from '../limits.ts';
import { BadNumberError, checkNumber, spellNumber } from '../programs/fold.ts';
import type { Batch } from '../rows/batch.ts';
import { TaskError, type RecordFormat } from '../task.ts';
import { JsonWriter } from './json-writer.ts';

/** Up to this length, a loop here is quicker than a call into Node to encode a string. */
const MAX_SHORT_CHARACTERS = 40;
const MAX_UNCUT_BYTES = 4 * CHUNK_BYTES;
const DIGIT_ZERO = 48;
const PLAIN_NUMBER = /^-?\d+(\.\d+)?$/;

/** Encodes a short string at `at`, and returns its end, or -1 if it needs the slow path. */
function encodeShort(text: string, buffer: Buffer, at: number, separatorByte: number): number {
  const { length } = text;
  if (length > MAX_SHORT_CHARACTERS) return -1;
  for (let index = 0; index < length; index++) {
    const code = text.charCodeAt(index);
    if (code < 0x80) {
      if (code === separatorByte || code === LF || code === CR) return -1;
      buffer[at++] = code;
      continue;
    }
    if (code < 0x800) {
      buffer[at++] = 0xc0 | (code >> 6);
    } else {
      const isSurrogate = (code & 0xf800) === 0xd800;
      if (isSurrogate) return -1;
      buffer[at++] = 0xe0 | (code >> 12);
      buffer[at++] = 0x80 | ((code >> 6) & 0x3f);
    }
    buffer[at++] = 0x80 | (code & 0x3f);
  }
  return at;
}

function describeType(field: unknown): string {
  if (field === null || field === undefined) return String(field);
  return typeof field === 'object' ? 'an object' : `a ${typeof field}`;
}

function textOf(field: unknown, role: 'key' | 'value', encoding: 'utf8' | 'latin1'): string {
  if (typeof field === 'string') return encoding === 'utf8' ? field : Buffer.from(field).toString('latin1');
  if (typeof field === 'number') return spellNumber(field);
  if (typeof field === 'bigint' || typeof field === 'boolean') return String(field);
  if (field instanceof Uint8Array)
    return Buffer.from(field.buffer, field.byteOffset, field.length).toString('latin1');
  throw new TaskError(
    'stop',
    `The module emitted ${describeType(field)} as a ${role}. Emit a string or a number; JSON.stringify makes a string of an object.`,
  );
}

function isStructured(field: unknown): field is object {
  return typeof field === 'object' && field !== null && !(field instanceof Uint8Array);
}

export class Emitter {
  readonly emit: EmitBytes & EmitRows;
  /** Set while a module has this batch. A row that it emits unchanged is written from its cells, which is quicker. */
  batch: Batch | undefined;
  readonly #format: RecordFormat;
  readonly #sink: Sink;
  readonly #attempt: Attempt;
  readonly #writer: LineWriter;
  readonly #cutter: LineCutter;
  readonly #separators: Record<'utf8' | 'latin1', string>;
  #error: { thrown: unknown } | undefined;

  /** With `writesJson`, `emit` also takes objects and arrays. */
  constructor(format: RecordFormat, sink: Sink, attempt: Attempt, writesJson: boolean = false) {
    this.#format = format;
    this.#sink = sink;
    this.#attempt = attempt;
    this.#writer = new LineWriter(sink);
    this.#cutter = new LineCutter(format.newline, 'What the module emitted');
    this.#separators = { utf8: format.separator, latin1: textOf(format.separator, 'key', 'latin1') };
    const slowPath = this.#guarded((key: Field, value?: Field) => this.#writeRecord(key, value));
    const emitText = this.#withFastPath(slowPath, attempt);
    this.emit = Object.assign(writesJson ? this.#withJson(emitText) : (emitText as EmitRows), {
      lines: this.#guarded((bytes: Uint8Array) => this.#writeLines(bytes)),
      keys: this.#guarded((bytes: Uint8Array, bounds: Uint32Array, value?: Field) =>
        this.#writeKeys(bytes, bounds, value),
      ),
    });
  }

  /** Throws the first error of any emit, so that a module that caught it cannot go on to succeed. */
  check(): void {
    if (this.#error !== undefined) throw this.#error.thrown;
  }

  flush(): void {
    this.check();
    this.#writer.flush();
  }

  /** Flushes the records, and makes any later `emit` throw, because its record would be lost silently. */
  close(): void {
    this.flush();
    this.#error = { thrown: new Error('emit was called after its task ended. Await the work that calls it') };
  }

  #guarded<Args extends unknown[]>(action: (...args: Args) => void): (...args: Args) => void {
    return (...args) => {
      this.check();
      try {
        action(...args);
      } catch (thrown) {
        // The module may catch this and go on to other lines, so the line is noted now.
        if (thrown instanceof BadNumberError) thrown.failure.line = this.#attempt.currentLine?.();
        this.#error = { thrown };
        throw thrown;
      }
    };
  }

  /** The fast path encodes the usual record, a short key and a short value, straight into the writer's buffer. */
  #withFastPath(slowPath: Emit, attempt: Attempt): Emit {
    const writer = this.#writer;
    const { buffer } = writer;
    const { separator } = this.#format;
    const separatorByte = Buffer.byteLength(separator) === 1 ? separator.charCodeAt(0) : -1;
    const needsNumbers = this.#sink.fold !== undefined;
    return (key, value) => {
      attempt.noteRecord();
      if (
        typeof key !== 'string' ||
        separatorByte < 0 ||
        writer.length >= CHUNK_BYTES ||
        this.#error !== undefined
      )
        return slowPath(key, value);
      let end = encodeShort(key, buffer, writer.length, separatorByte);
      if (end >= 0 && value !== undefined) {
        buffer[end++] = separatorByte;
        if (typeof value === 'string')
          end = needsNumbers && !PLAIN_NUMBER.test(value) ? -1 : encodeShort(value, buffer, end, -1);
        else if (typeof value !== 'number') end = -1;
        else if ((value | 0) === value && value >= 0 && value <= 9) buffer[end++] = DIGIT_ZERO + value;
        else end = Number.isFinite(value) ? encodeShort(spellNumber(value), buffer, end, -1) : -1;
      }
      if (end < 0 || (needsNumbers && value === undefined)) return slowPath(key, value);
      buffer[end] = LF;
      writer.length = end + 1;
    };
  }

  #withJson(emitText: Emit): EmitRows {
    const json = new JsonWriter();
    const emitJson = this.#guarded((key: unknown, value: unknown) => this.#writeJson(json, key, value));
    return (key, value) => {
      if (typeof key !== 'object' && typeof value !== 'object') return emitText(key, value);
      this.#attempt.noteRecord();
      emitJson(key, value);
    };
  }

  /** An object that is the line, or the value of a short key, is written straight into the writer's buffer. */
  #writeJson(json: JsonWriter, key: unknown, value: unknown): void {
    const writer = this.#writer;
    const { separator } = this.#format;
    const last = value === undefined ? key : value;
    const row = this.batch?.findUnchanged(last) ?? -1;
    if (writer.length >= CHUNK_BYTES) writer.flush();
    let start = value === undefined ? writer.length : -1;
    if (typeof key === 'string' && separator.length === 1 && separator < '\x80') {
      start = encodeShort(key, writer.buffer, writer.length, separator.charCodeAt(0));
      if (start >= 0) writer.buffer[start++] = separator.charCodeAt(0);
    }
    if (start < 0 || this.#sink.fold !== undefined || !isStructured(last) || last instanceof Date)
      return this.#writeAsText(json, key, value);
    const lineEnd =
      row < 0 || json.isWriting ? -1 : (this.batch as Batch).copyJson(row, writer.buffer, start);
    if (lineEnd >= 0) {
      writer.length = lineEnd;
      return;
    }
    const end = json.write(last, writer.buffer, start);
    if (json.buffer !== writer.buffer)
      return writer.write(json.buffer.toString('utf8', writer.length, end), 'utf8');
    writer.buffer[end] = LF;
    writer.length = end + 1;
  }

  #writeAsText(json: JsonWriter, key: unknown, value: unknown): void {
    const { buffer, length } = this.#writer;
    if (key === null || key === undefined) {
      const wayOut = isStructured(value) ? ' To write an object as the line, emit it alone.' : '';
      throw new TaskError(
        'stop',
        `The module emitted ${String(key)} as a key. Emit a string or a number.${wayOut}`,
      );
    }
    const fieldOf = (field: unknown): Field | undefined => {
      if (!isStructured(field)) return field as Field | undefined;
      const end = json.write(field, buffer, length);
      const text = json.buffer.toString('utf8', length, end);
      // A date on its own is text like any other key or value, so it has no quotes.
      return field instanceof Date ? text.slice(1, -1) : text;
    };
    this.#writeRecord(fieldOf(key) as Field, value === null ? 'null' : fieldOf(value));
  }

  #hasLineEnd(text: string): boolean {
    return text.includes('\n') || (this.#format.newline === 'any' && text.includes('\r'));
  }

  /** Returns the record's tail, which is the separator and the value. */
  #tailOf(value: Field | undefined, encoding: 'utf8' | 'latin1'): string {
    if (value === undefined) return '';
    const text = textOf(value, 'value', encoding);
    if (this.#hasLineEnd(text)) {
      throw new TaskError(
        'stop',
        `The module emitted the value ${quote(text)}, which holds a line end. Escape it, with JSON.stringify for one.`,
      );
    }
    if (this.#format.separator === '' && text !== '') {
      throw new TaskError(
        'stop',
        'The module emitted a value, but with an empty --separator a line is all key.',
      );
    }
    return this.#separators[encoding] + text;
  }

  #writeRecord(key: Field, value: Field | undefined): void {
    const encoding = key instanceof Uint8Array || value instanceof Uint8Array ? 'latin1' : 'utf8';
    const separator = this.#separators[encoding];
    const keyText = textOf(key, 'key', encoding);
    const tail = this.#tailOf(value, encoding);
    // The end of a key and the start of the separator can form an earlier separator, as "a:" does before "::".
    const probe = tail === '' ? keyText : keyText + separator.slice(0, -1);
    if (this.#hasLineEnd(keyText) || (separator !== '' && probe.includes(separator))) {
      throw invalidKey(Buffer.from(keyText, encoding).toString());
    }
    const { fold } = this.#sink;
    // The sink would find a bad number too, but only when the buffer is flushed, many input lines later.
    if (fold !== undefined) {
      const decode = (text: string): string =>
        encoding === 'utf8' ? text : Buffer.from(text, encoding).toString();
      checkNumber(fold, this.#format.separator, decode(keyText), decode(tail));
    }
    this.#writer.write(keyText + tail, encoding);
  }

  #writeLines(bytes: Uint8Array): void {
    if (!(bytes instanceof Uint8Array))
      throw new TaskError('stop', 'emit.lines takes a Uint8Array or a Buffer.');
    this.#writer.flush();
    // Lines that the cutter would leave as they are need no copy.
    const whole = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    if (whole.length <= MAX_UNCUT_BYTES && whole.at(-1) === LF && !whole.includes(CR))
      return this.#sink.addLines(whole);
    for (const lines of this.#cutter.cut(bytes)) this.#sink.addLines(lines);
    for (const lines of this.#cutter.finish()) this.#sink.addLines(lines);
  }

  #writeKeys(bytes: Uint8Array, bounds: Uint32Array, value: Field | undefined): void {
    if (!(bytes instanceof Uint8Array) || !(bounds instanceof Uint32Array) || bounds.length % 2 !== 0) {
      throw new TaskError(
        'stop',
        'emit.keys takes bytes, and a Uint32Array with a start and an end for each key.',
      );
    }
    this.#writer.flush();
    if (this.#sink.addKeys?.(bytes, bounds, Buffer.from(this.#tailOf(value, 'latin1'), 'latin1'))) return;
    for (let pair = 0; pair < bounds.length; pair += 2) {
      const start = bounds[pair] as number;
      const end = bounds[pair + 1] as number;
      if (start > end || end > bytes.length) throw invalidBounds(start, end);
      this.#writeRecord(bytes.subarray(start, end), value);
    }
  }
}
