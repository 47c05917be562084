// Reads the rows of a CSV or TSV file.

import { formatCount } from '../../../base/index.ts';
import { delimiterOf } from '../../formats/csv.ts';
import { PieceReader } from '../../io/piece-reader.ts';
import type { BadRow, Cells, RowSource, SourceInput } from '../source.ts';

function splitRow(row: string, delimiter: string): string[] {
  const cells = [''];
  let isQuoted = false;
  for (let at = 0; at < row.length; at++) {
    const character = row[at] as string;
    if (character === '"' && !(isQuoted && row[at + 1] === '"')) isQuoted = !isQuoted;
    else if (character === delimiter && !isQuoted) cells.push('');
    else cells[cells.length - 1] += character === '"' ? (row[++at] as string) : character;
  }
  return cells;
}

export class CsvSource implements RowSource {
  fields: readonly string[] | undefined;
  readonly #input: SourceInput;
  readonly #format: 'csv' | 'tsv';
  readonly #reader: PieceReader;

  constructor(input: SourceInput, format: 'csv' | 'tsv') {
    this.#input = input;
    this.#format = format;
    this.#reader = new PieceReader(input.piece, input.newline, input.onRead, input.attempt);
  }

  async *batches(): AsyncGenerator<Cells | BadRow> {
    const reader = this.#reader;
    const { settings } = this.#input;
    if (!(await reader.open(settings.columns === undefined))) return;
    const found = delimiterOf(Buffer.from(reader.header ?? reader.firstLines ?? ''));
    const delimiter = settings.delimiter ?? String.fromCharCode(found ?? (this.#format === 'csv' ? 44 : 9));
    const names = settings.columns ?? splitRow(reader.header ?? '', delimiter);
    const fields = (this.fields = settings.select ?? names);
    let [pending, lineCount, firstLine] = ['', 0, 1];
    for await (const lines of reader.lines()) {
      let [texts, starts]: [string[], number[]] = [[], []];
      for (const line of lines.toString().split('\n').slice(0, -1)) {
        if (pending === '') firstLine = lineCount + 1;
        lineCount++;
        const record = pending + line;
        pending = record.split('"').length % 2 === 0 ? `${record}\n` : '';
        if (pending !== '' || record === '') continue;
        const cells = splitRow(record, delimiter);
        if (cells.length === names.length) {
          texts.push(...fields.map((name) => cells[names.indexOf(name)] ?? ''));
          starts.push(firstLine);
          continue;
        }
        yield this.#cellsOf(fields, texts, starts);
        [texts, starts] = [[], []];
        const problem = `The row has ${formatCount(cells.length, 'field')}, and the header has ${names.length}.`;
        yield { line: reader.countEarlierLines() + firstLine, record, problem };
      }
      yield this.#cellsOf(fields, texts, starts);
    }
    const problem = 'A quote is not closed. If quotes are plain text in this file, add --quote none.';
    if (pending !== '') yield { line: reader.countEarlierLines() + firstLine, record: pending, problem };
  }

  #cellsOf(fields: readonly string[], texts: string[], starts: number[]): Cells {
    let at = 0;
    return {
      length: starts.length,
      fields,
      bytes: Buffer.from(texts.join('')),
      bounds: Uint32Array.from(texts.flatMap((text) => [at, (at += Buffer.byteLength(text))])),
      kinds: new Uint8Array(texts.length),
      lineOf: (row) => this.#reader.countEarlierLines() + (starts[row] as number),
    };
  }

  verify(): Promise<void> {
    return this.#reader.verify();
  }

  close(): void {
    this.#reader.close();
  }
}
