// The juice of `group`: merges the sorted records of one group after another into rows of the result.
//
// Its strings have one character for each byte. Those are the quickest to make and to cut, and JSON escapes no character
// past ASCII, so the bytes of UTF-8 pass through unchanged.

import { queryOfSignature, quote, type Query } from './query.ts';
import { FIELDS_KEY, TEXT_KIND, readKey, unescapeText, viewOf } from './records.ts';
import { MeasureTotals } from './totals.ts';

const [TAB, ZERO] = [9, 48];
const NOT_OUR_RECORD = 'its juice takes only what its own maple writes';

function decoded(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString();
}

/** Whether the bytes at `later` repeat those at `earlier`, which is negative if there are none. */
function areEqual(view: DataView, size: number, earlier: number, later: number, length: number): boolean {
  if (earlier < 0 || later + length > size) return false;
  let at = 0;
  for (; at + 4 <= length; at += 4)
    if (view.getInt32(earlier + at, true) !== view.getInt32(later + at, true)) return false;
  for (; at < length; at++) if (view.getUint8(earlier + at) !== view.getUint8(later + at)) return false;
  return true;
}

/** The group being merged, and the query that its records were written for. */
class Group {
  readonly query: Query;
  readonly #totals: MeasureTotals[];
  /** What comes before each value in a row of the result. */
  readonly #labels: string[];
  #rows = 0;
  #kinds = '';
  /** The text being read, where its next cell starts, and where the record ends. */
  #text = '';
  #at = 0;
  #end = 0;

  constructor(query: Query) {
    this.query = query;
    this.#totals = query.measures.map((measure) => new MeasureTotals(measure));
    this.#labels = [...query.by, ...query.aggregates.map(({ name }) => name)].map((name, index) =>
      Buffer.from(`${index === 0 ? '{' : ','}${JSON.stringify(name)}:`).toString('latin1'),
    );
  }

  /** Adds the cells that follow a record's signature. */
  add(text: string, start: number, end: number): void {
    this.#text = text;
    this.#at = start;
    this.#end = end;
    this.#addKinds(this.#nextCell());
    this.#rows += this.#nextCount();
    for (const totals of this.#totals) {
      totals.count += this.#nextCount();
      if (totals.measure.hasSum) totals.sum.add(this.#nextCell());
      if (totals.measure.hasExtremes) totals.numbers.add(this.#nextCell(), this.#nextCell());
    }
    for (const { measure, texts } of this.#totals)
      if (measure.hasExtremes) texts.add(unescapeText(this.#nextCell()), unescapeText(this.#nextCell()));
  }

  /** Returns the group's line of JSON, and starts on the next group. */
  finish(key: string): string {
    let line = '';
    let index = 0;
    for (const text of readKey(key)) {
      const isText = this.#kinds.charCodeAt(index) === ZERO + TEXT_KIND;
      line += this.#labels[index++] as string;
      line += text === undefined ? 'null' : isText ? JSON.stringify(text) : text;
    }
    for (const { kind, measure } of this.query.aggregates) {
      line += this.#labels[index++] as string;
      line += measure === undefined ? this.#rows : (this.#totals[measure] as MeasureTotals).json(kind);
    }
    this.#rows = 0;
    this.#kinds = '';
    for (const totals of this.#totals) totals.clear();
    return `${line}}\n`;
  }

  /** A key that is text in any row is written as text, whichever row came first. */
  #addKinds(kinds: string): void {
    const earlier = this.#kinds;
    const isSame = earlier === '' || earlier === kinds;
    this.#kinds = isSame
      ? kinds
      : Array.from(kinds, (kind, at) => (kind === earlier[at] ? kind : TEXT_KIND)).join('');
  }

  #nextCell(): string {
    const text = this.#text;
    const start = this.#at;
    let at = start;
    while (at < this.#end && text.charCodeAt(at) !== TAB) at++;
    this.#at = at + 1;
    return text.slice(start, at);
  }

  #nextCount(): number {
    const text = this.#text;
    let count = 0;
    let at = this.#at;
    for (; text.charCodeAt(at) >= ZERO; at++) count = count * 10 + (text.charCodeAt(at) - ZERO);
    this.#at = at + 1;
    return count;
  }
}

export class Merger {
  #group: Group | undefined;
  /** The signature of every record, with the TAB that follows it. */
  #signature = '';
  /** The key of the last record, whose group may go on. */
  #key: string | undefined;
  /** The fields that no maple task so far has seen. */
  #unseen: string[] | undefined;

  /** Takes whole records, and returns the rows of the groups that have ended. */
  add(lines: Uint8Array): Uint8Array {
    const text = Buffer.from(lines.buffer, lines.byteOffset, lines.length).toString('latin1');
    let rows = '';
    const view = viewOf(lines);
    // V8 is slow to compare slices of strings, so the key and the signature are compared with the last record's as bytes.
    let lastStart = -1;
    let lastValueStart = -1;
    for (let start = 0; start < text.length;) {
      const valueStart = text.indexOf('\t', start) + 1;
      if (valueStart === 0) throw new Error(NOT_OUR_RECORD);
      const isKnown = areEqual(view, text.length, lastValueStart, valueStart, this.#signature.length);
      const group = isKnown ? (this.#group as Group) : this.#groupFor(text, valueStart);
      if (!areEqual(view, text.length, lastStart, start, valueStart - start)) {
        const key = text.slice(start, valueStart - 1);
        if (lastStart >= 0 || key !== this.#key) rows += this.#endGroup();
        this.#key = key;
      }
      const cellsStart = valueStart + this.#signature.length;
      const end = text.indexOf('\n', cellsStart);
      if (this.#key === FIELDS_KEY) this.#addUnseen(group.query, text.slice(cellsStart, end));
      else group.add(text, cellsStart, end);
      lastStart = start;
      lastValueStart = valueStart;
      start = end + 1;
    }
    return Buffer.from(rows, 'latin1');
  }

  /** Returns the last row. */
  finish(): Uint8Array {
    return Buffer.from(this.#endGroup(), 'latin1');
  }

  #groupFor(text: string, valueStart: number): Group {
    const signature = text.slice(valueStart, text.indexOf('\t', valueStart) + 1);
    if (signature === this.#signature && this.#group !== undefined) return this.#group;
    if (!signature.startsWith('["')) throw new Error(NOT_OUR_RECORD);
    if (this.#group !== undefined)
      throw new Error('its maples had different BY, AGG or TEXT. Give each its own PREFIX');
    this.#signature = signature;
    this.#group = new Group(queryOfSignature(decoded(signature)));
    return this.#group;
  }

  #addUnseen({ fields }: Query, list: string): void {
    const own = new Set(JSON.parse(decoded(list)) as string[]);
    this.#unseen = (this.#unseen ?? fields).filter((name) => own.has(name));
  }

  #endGroup(): string {
    if (this.#key === undefined) return '';
    if (this.#key !== FIELDS_KEY) return (this.#group as Group).finish(this.#key);
    const [name] = this.#unseen ?? [];
    if (name === undefined) return '';
    throw new Error(
      `no row has the field ${quote(name)}. Check its spelling and its case, and that no --select leaves it out. ` +
        'To take the field as empty, add --allow-missing',
    );
  }
}
