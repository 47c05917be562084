// Writes rows of cells as JSON lines, with no string or object for a cell.

import { ByteWriter } from '../formats/lines.ts';
import { NULL, TEXT, type Cells } from './source.ts';

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const NULL_TEXT = Buffer.from('null');
const ROW_END = Buffer.from('}\n');
const EMPTY_ROW = Buffer.from('{}\n');

export class JsonWriter {
  readonly #out = new ByteWriter();
  #fields: readonly string[] | undefined;
  /** What comes before each column's value, such as `,"name":`. */
  #prefixes: Buffer[] = [];

  /** A line for each row from `first` up to `end`. The bytes are valid until the next call. */
  write(cells: Cells, first: number = 0, end: number = cells.length): Buffer {
    const { fields, bytes, bounds, kinds } = cells;
    const out = this.#out;
    if (fields !== this.#fields) {
      this.#fields = fields;
      this.#prefixes = fields.map((name, column) =>
        Buffer.from(`${column === 0 ? '{' : ','}${JSON.stringify(name)}:`),
      );
    }
    for (let row = first, cell = first * fields.length; row < end; row++) {
      for (const prefix of this.#prefixes) {
        const [start, stop] = [bounds[2 * cell] as number, bounds[2 * cell + 1] as number];
        const kind = kinds[cell++];
        out.add(prefix);
        if (kind === TEXT) this.#addText(bytes, start, stop);
        else if (kind === NULL) out.add(NULL_TEXT);
        else out.add(bytes, start, stop);
      }
      out.add(fields.length === 0 ? EMPTY_ROW : ROW_END);
    }
    return out.take();
  }

  #addText(bytes: Buffer, start: number, end: number): void {
    const out = this.#out;
    for (let at = start; at < end; at++) {
      const byte = bytes[at] as number;
      if (byte < 0x20 || byte === QUOTE || byte === BACKSLASH)
        return out.add(Buffer.from(JSON.stringify(bytes.toString('utf8', start, end))));
    }
    out.addByte(QUOTE);
    out.add(bytes, start, end);
    out.addByte(QUOTE);
  }
}
