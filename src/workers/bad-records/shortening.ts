// Keeps a list of rejects small: once it has enough of a file's records in full, it has only the starts of the rest.
//
// A task applies the rule to each piece, and the job applies it again to the whole list. Whatever a piece has shortened,
// the job would have shortened too, so the list is the same however the files were cut.

import { MAX_FILE_REJECT_BYTES, SHORT_REJECT_BYTES } from '../limits.ts';
import type { Reject } from '../task.ts';

export class Shortener {
  #file: string | undefined;
  #listedBytes = 0;

  /** The rejects must be given in input order. */
  fit(reject: Reject): Reject {
    const { file, record } = reject;
    if (file !== this.#file) [this.#file, this.#listedBytes] = [file, 0];
    if (record === undefined) return reject;
    if (this.#listedBytes < MAX_FILE_REJECT_BYTES) {
      this.#listedBytes += Buffer.byteLength(JSON.stringify(record));
      return reject;
    }
    // The copy goes through a buffer, because a slice of a string would keep all of that in memory.
    const start = Buffer.from(record.slice(0, SHORT_REJECT_BYTES)).toString();
    return record.length <= SHORT_REJECT_BYTES ? reject : { ...reject, record: start, isCut: true };
  }
}
