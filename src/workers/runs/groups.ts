// Reads a merge as keys, each with its tails, in strings. A batch is decoded at once, not line by line.

import { isUtf8 } from 'node:buffer';
import { quote } from '../../base/index.ts';
import { decodeUtf8, findInvalidLine } from '../input/utf8.ts';
import { TaskError } from '../task-error.ts';
import type { Merge } from './merge.ts';

export class Groups {
  readonly #merge: Merge;
  readonly #encoding: 'utf8' | 'latin1';
  #text = '';
  #at = 0;
  #repeatCounts: Uint32Array = new Uint32Array(0);
  #line = 0;
  #key: string | undefined;
  #tail = '';
  #repeatsLeft = 0;

  /** With `latin1`, any bytes are accepted, one character each. */
  constructor(merge: Merge, encoding: 'utf8' | 'latin1') {
    this.#merge = merge;
    this.#encoding = encoding;
  }

  /** Skips what is left of the current key. */
  nextKey(): string | undefined {
    do this.#repeatsLeft = 0;
    while (this.nextTail() !== undefined);
    return (this.#key = this.#at < this.#text.length ? this.#takeLine() : undefined);
  }

  /** The separator and the value, or nothing for a line that had neither. Undefined after the key's last. */
  nextTail(): string | undefined {
    if (this.#repeatsLeft === 0) {
      if (this.#at === this.#text.length && !this.#loadBatch()) return undefined;
      this.#repeatsLeft = this.#repeatCounts[this.#line] as number;
      if (this.#repeatsLeft === 0) return undefined;
      this.#tail = this.#takeLine();
    }
    this.#repeatsLeft--;
    return this.#tail;
  }

  #takeLine(): string {
    const start = this.#at;
    const end = this.#text.indexOf('\n', start);
    this.#at = end + 1;
    this.#line++;
    return this.#text.slice(start, end);
  }

  #loadBatch(): boolean {
    const { text, repeatCounts } = this.#merge.nextGroups();
    if (text.length === 0) return false;
    if (this.#encoding === 'utf8' && !isUtf8(text)) {
      throw new TaskError(
        'stop',
        `A module's juice takes text, but ${quote(findInvalidLine(text).text)} is not UTF-8. ` +
          "Name the input's encoding with --encoding, or use an executable, which takes any bytes.",
      );
    }
    this.#text = this.#encoding === 'utf8' ? decodeUtf8(text) : text.toString('latin1');
    this.#repeatCounts = repeatCounts;
    this.#at = this.#line = 0;
    // Every batch starts with a key, even if it is the current one going on.
    if (this.#takeLine() !== this.#key) this.#at = this.#line = 0;
    return true;
  }
}
