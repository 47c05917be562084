// Tells where a CSV or TSV file is outside quotes, so that it is cut only between rows.
//
// A run of an even number of quotes changes nothing: it is an empty field, or escaped quotes. An odd run that
// starts a field opens one, or closes the open one. Any other odd run leaves the reader outside, whether it closes
// a field or is the inch mark in `5" nail`. Where dialects would disagree, as after a backslash or after another
// delimiter than the file's, the state is `unsure`, and no cut is made until a later quote settles it. A file
// that is read as rows has a known `Dialect`, so its state is never unsure.

import { MAX_HEADER_BYTES } from '../limits.ts';
import type { Quoting, QuotingChange } from '../task.ts';
import { CR, LF } from './lines.ts';

/** How a file that is read as rows is written. */
export interface Dialect {
  delimiter: number;
  hasQuotes: boolean;
  /** Whether a CR outside quotes ends a row, alone or before an LF. If not, it is data. */
  crEndsRows: boolean;
}

const QUOTE = 0x22;
const SPACE = 0x20;
const BACKSLASH = 0x5c;
const DELIMITERS: number[] = [...Buffer.from(',;\t|')];
const FIRST_ROW = /^(?:(?<=^|[,;\t|])"[^"]*(?:""[^"]*)*"(?=[,;\t|\n])|[^\n])*/;

/** The delimiter is looked for in this much of a file's start. */
export const DELIMITER_SEARCH_BYTES = 4096;

const FLIPPED: Record<QuotingChange, QuotingChange> = {
  outside: 'inside',
  inside: 'outside',
  unsure: 'unsure',
  same: 'flipped',
  flipped: 'same',
};

export function isCsvName(name: string): boolean {
  return /\.[ct]sv(\.\w{1,7})?$/i.test(name);
}

export function quotingAfter(before: Quoting, change: QuotingChange): Quoting {
  if (change === 'same') return before;
  return (change === 'flipped' ? FLIPPED[before] : change) as Quoting;
}

/** The first rows of `head`, with an `x` in place of each quoted field. */
function rowsWithoutQuotes(head: Buffer, count: number): string[] {
  const text = head.toString('latin1', 0, DELIMITER_SEARCH_BYTES);
  return text.replace(/"[^"]*("|$)/g, 'x').split(/[\r\n]/, count);
}

/** Whether one of the first `count` rows has several fields that are not empty. */
export function hasColumns(head: Buffer, count: number): boolean {
  return rowsWithoutQuotes(head, count).some(
    (row) => row.split(/[,;\t|]/).filter((field) => field.trim()).length > 1,
  );
}

/** Returns the file's delimiter, if just one kind of delimiter is outside quotes in its first line. */
export function delimiterOf(head: Buffer): number | undefined {
  const [line = ''] = rowsWithoutQuotes(head, 1);
  const found = DELIMITERS.filter((delimiter) => line.includes(String.fromCharCode(delimiter)));
  return found.length === 1 ? found[0] : undefined;
}

/**
 * Returns where the first row ends. That may be past the first line, because a quoted column name can hold a line end.
 * A quote that is not closed at a field's end counts as an ordinary character.
 */
export function firstRowEnd(lines: Buffer): number {
  const row = FIRST_ROW.exec(lines.toString('latin1', 0, MAX_HEADER_BYTES + 1))?.[0] ?? '';
  return lines.indexOf(LF, row.length);
}

/** Follows the state of the quotes through chunks. The first chunk must begin at a file's start or at a line end. */
export class QuoteScanner {
  readonly #delimiter: number | undefined;
  readonly #dialect: Dialect | undefined;
  /** The state after the quotes seen so far, supposing that the current run of quotes ends here. */
  #state: QuotingChange;
  #stateBeforeRun: QuotingChange = 'same';
  #stateAfterOddRun: QuotingChange = 'same';
  #isRunOdd = false;
  /** The last two bytes of the earlier chunks. */
  #last = LF;
  #secondLast = LF;

  /** It takes the file's dialect or, if a user's program will parse the file, the delimiter that it seems to have. */
  constructor(known: Dialect | number | undefined, state: Quoting | 'same') {
    this.#dialect = typeof known === 'object' ? known : undefined;
    this.#delimiter = typeof known === 'object' ? known.delimiter : known;
    this.#state = state;
  }

  get state(): QuotingChange {
    return this.#state;
  }

  scan(bytes: Buffer): void {
    for (let at = bytes.indexOf(QUOTE); at >= 0; at = bytes.indexOf(QUOTE, at)) {
      do this.#takeQuote(bytes, at);
      while (bytes[++at] === QUOTE);
    }
    this.#endChunk(bytes);
  }

  /**
   * Returns the index of the first line end outside quotes, or -1. After a hit, pass the bytes that follow it to the
   * next call.
   */
  findLineEnd(bytes: Buffer, crEndsLines: boolean): number {
    for (let at = 0; at < bytes.length; at++) {
      if (this.#state !== 'outside') at = bytes.indexOf(QUOTE, at);
      if (at < 0) break;
      const byte = bytes[at];
      if (byte === QUOTE) {
        this.#takeQuote(bytes, at);
      } else if (byte === LF || (byte === CR && crEndsLines)) {
        this.#last = byte;
        return at;
      }
    }
    this.#endChunk(bytes);
    return -1;
  }

  #takeQuote(bytes: Buffer, at: number): void {
    const previous = this.#byteAt(bytes, at - 1);
    if (previous !== QUOTE) this.#startRun(previous, this.#byteAt(bytes, at - 2));
    this.#isRunOdd = !this.#isRunOdd;
    this.#state = this.#isRunOdd ? this.#stateAfterOddRun : this.#stateBeforeRun;
  }

  #startRun(previous: number, beforePrevious: number): void {
    this.#isRunOdd = false;
    const dialect = this.#dialect;
    this.#stateBeforeRun = previous === BACKSLASH && !dialect ? 'unsure' : this.#state;
    if (
      previous === this.#delimiter ||
      previous === LF ||
      (previous === CR && dialect?.crEndsRows !== false)
    ) {
      this.#stateAfterOddRun = FLIPPED[this.#state];
      return;
    }
    const mayStartField = DELIMITERS.includes(previous === SPACE ? beforePrevious : previous);
    this.#stateAfterOddRun = !dialect && (mayStartField || previous === BACKSLASH) ? 'unsure' : 'outside';
  }

  #byteAt(bytes: Buffer, index: number): number {
    if (index >= 0) return bytes[index] as number;
    return index === -1 ? this.#last : this.#secondLast;
  }

  #endChunk(bytes: Buffer): void {
    const last = this.#byteAt(bytes, bytes.length - 1);
    this.#secondLast = this.#byteAt(bytes, bytes.length - 2);
    this.#last = last;
  }
}
