// The key of a line of a result, and the name of the file that it goes to under a template with `{key}`.

import { isUtf8 } from 'node:buffer';
import { ByteWriter } from '../formats/lines.ts';
import { findSeparator } from '../shuffle/sort-keys.ts';
import { LineParser, addCellText } from './line-parser.ts';
import { HALF_HASH_CHARACTERS } from './spec.ts';

const TAB = Uint8Array.of(9);

/** A line's key is the text before its separator. That of a JSON object is its first value, as in a row of `group`. */
export class KeyFinder {
  /** The key that was last found is in these bytes, from `start` up to `end`. */
  bytes: Buffer = Buffer.alloc(0);
  start = 0;
  end = 0;
  readonly #separator: Buffer;
  readonly #parser: LineParser;
  readonly #text = new ByteWriter();

  constructor(separator: string) {
    this.#separator = Buffer.from(separator);
    this.#parser = new LineParser(separator);
  }

  find(line: Buffer, start: number, end: number): void {
    const parser = this.#parser;
    // A TAB shows that the JSON at the start is only the line's key.
    if (parser.parseFirstMember(line, start, end) && findSeparator(line, start, end, TAB) < 0) {
      this.#text.length = 0;
      addCellText(this.#text, line, parser.cells, 0);
      this.bytes = this.#text.buffer;
      this.start = 0;
      this.end = this.#text.length;
      return;
    }
    const keyEnd = findSeparator(line, start, end, this.#separator);
    this.bytes = line;
    this.start = start;
    this.end = keyEnd < 0 ? end : keyEnd;
  }

  is(key: Buffer): boolean {
    const { bytes, start } = this;
    if (this.end - start !== key.length) return false;
    for (let at = 0; at < key.length; at++) if (bytes[start + at] !== key[at]) return false;
    return true;
  }

  copy(): Buffer {
    return Buffer.from(this.bytes.subarray(this.start, this.end));
  }
}

/** Most file systems allow this much between two slashes. */
const MAX_PART_BYTES = 255;
/** This leaves room for the folder in an SDFS name, and for what users later add to a file's name. */
const MAX_KEY_NAME_BYTES = 200;
/** `~` and 96 bits of a digest of the whole key. */
const SUFFIX_BYTES = 25;
/** No other key gives this, because every `%` is otherwise followed by two hexadecimal digits. */
const EMPTY_KEY = '%empty';
const SUCCESS_NAME = /^_SUCCESS(\/|$)/i;

const UNSAFE = /[^\w .+,@()'&\-\x80-\u{10ffff}]|[\p{C}\p{Zl}\p{Zp}]/gu;
const UNSAFE_IN_BYTES = /[^\w .+,@()'&-]/g;
/** Such a name is hidden, skipped as a marker, or taken for an option. */
const UNSAFE_START = /^[._\- ]/;
/** Windows drops these from the end of a name. */
const UNSAFE_END = /[. ]$/;

function escape(text: string, encoding: 'utf8' | 'latin1'): string {
  return Buffer.from(text, encoding).toString('hex').toUpperCase().replace(/../g, '%$&');
}

function digestOf(data: Buffer | string, encoding: 'hex' | 'base64'): string {
  // Loading it takes milliseconds in every thread, and few jobs need it.
  return process.getBuiltinModule('node:crypto').hash('sha256', data, encoding);
}

/** Its first half is the same for names that differ only in case or in Unicode form, which are one file on macOS. */
export function nameHashOf(name: string): string {
  const folded = name.normalize('NFD').toLowerCase().toUpperCase().normalize('NFD');
  return [folded, name].map((text) => digestOf(text, 'base64').slice(0, HALF_HASH_CHARACTERS)).join('');
}

export class KeyNames {
  readonly #template: string;
  readonly #maxBytes: number;
  readonly #startsName: boolean;
  readonly #endsName: boolean;

  constructor(template: string) {
    const rooms = template.split('/').map((part) => {
      const texts = part.split('{key}');
      return texts.length === 1
        ? Infinity
        : (MAX_PART_BYTES - Buffer.byteLength(texts.join(''))) / (texts.length - 1);
    });
    this.#template = template;
    this.#maxBytes = Math.floor(Math.min(MAX_KEY_NAME_BYTES, ...rooms));
    this.#startsName = /(^|\/)\{key\}/.test(template);
    this.#endsName = /\{key\}(\/|$)/.test(template);
  }

  /** The file's name within the folder. One that `isMarked`, or too long, ends in a digest of its key. */
  nameOf(key: Buffer, isMarked: boolean = false): string {
    const text = this.#escaped(key);
    const name = this.#fill(text);
    if (!isMarked && Buffer.byteLength(text) <= this.#maxBytes && !SUCCESS_NAME.test(name)) return name;
    const room = Buffer.alloc(Math.max(this.#maxBytes - SUFFIX_BYTES, 0));
    const start = room.toString('utf8', 0, room.write(text)).replace(/%.?$/, '');
    return this.#fill(`${start}~${digestOf(key, 'hex').slice(0, SUFFIX_BYTES - 1)}`);
  }

  #fill(text: string): string {
    return this.#template.replaceAll('{key}', () => text);
  }

  #escaped(key: Buffer): string {
    if (key.length === 0) return EMPTY_KEY;
    const encoding = isUtf8(key) ? 'utf8' : 'latin1';
    const escapeMatch = (character: string): string => escape(character, encoding);
    // A key that is longer than this is cut anyway.
    let text = key.toString(encoding, 0, 2 * MAX_KEY_NAME_BYTES);
    text = text.replace(encoding === 'utf8' ? UNSAFE : UNSAFE_IN_BYTES, escapeMatch);
    if (this.#startsName) text = text.replace(UNSAFE_START, escapeMatch);
    return this.#endsName ? text.replace(UNSAFE_END, escapeMatch) : text;
  }
}
