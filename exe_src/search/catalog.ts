// The file that is shipped with the job: the index's shape, and then a line for each document, with the number
// and the name that it was given. A task searches the bytes, so a million documents cost its heap nothing.

import type { Shape } from './words.ts';

export const CATALOG_FILE = 'catalog.jsonl';

const LF = 10;

/** `file` is the input's name, as `context.file` gives it. */
export type CatalogEntry = [file: string, id: number, name: string];

export function formatCatalog(shape: Shape, entries: CatalogEntry[]): string {
  const sorted = entries.toSorted(([a], [b]) => (a < b ? -1 : 1));
  return [shape, ...sorted].map((value) => `${JSON.stringify(value)}\n`).join('');
}

export class Catalog {
  readonly shape: Shape;
  readonly #lines: Buffer;
  /** Past the line that was found last. Files mostly come in order, so a search looks there first. */
  #next = 0;

  constructor(bytes: Buffer) {
    this.shape = JSON.parse(bytes.toString('utf8', 0, bytes.indexOf(LF))) as Shape;
    this.#lines = bytes.subarray(bytes.indexOf(LF) + 1);
  }

  find(file: string): CatalogEntry | undefined {
    const lines = this.#lines;
    let [low, high] = [0, lines.length];
    for (let probe = this.#next % high; low < high; probe = Math.floor((low + high) / 2)) {
      const start = probe === 0 ? 0 : lines.lastIndexOf(LF, probe - 1) + 1;
      this.#next = lines.indexOf(LF, start) + 1;
      const entry = JSON.parse(lines.toString('utf8', start, this.#next)) as CatalogEntry;
      if (entry[0] === file) return entry;
      if (entry[0] < file) low = this.#next;
      else high = start;
    }
    return undefined;
  }
}
