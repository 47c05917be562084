// Reads one piece of a file as rows, whatever its format, and gives them to a maple as JSON lines or as batches.
//
// To add a format, name it in `RowFormat`, give it an extension in ./formats.ts, and a row in SOURCES here.

import { printable } from '../../base/index.ts';
import { FileReader } from '../io/file-reader.ts';
import { TaskError, type InputFile, type RowFormat } from '../task.ts';
import { Batch } from './batch.ts';
import { rowFormatOf } from './formats.ts';
import { JsonWriter } from './json-writer.ts';
import type { BadRow, JsonLines, RowSource, SourceInput } from './source.ts';

const MAX_EXCERPT_CHARACTERS = 200;
const PARQUET_MAGIC = Buffer.from('PAR1\x15', 'latin1');

/** Each is loaded when a file needs it. */
const SOURCES: Partial<Record<RowFormat, (input: SourceInput) => Promise<RowSource>>> = {
  csv: async (input) => new (await import('./csv/source.ts')).CsvSource(input, 'csv'),
  tsv: async (input) => new (await import('./csv/source.ts')).CsvSource(input, 'tsv'),
};

function startsAsParquet({ piece, attempt }: SourceInput): boolean {
  const reader = new FileReader(piece.file, attempt);
  try {
    return reader.read(0, PARQUET_MAGIC.length).equals(PARQUET_MAGIC);
  } finally {
    reader.close();
  }
}

function openSource(input: SourceInput): Promise<RowSource> {
  const { name } = input.piece.file;
  const format = startsAsParquet(input) ? 'parquet' : rowFormatOf(name, input.settings);
  const open = format && SOURCES[format];
  if (open) return open(input);
  throw new TaskError(
    'stop',
    `The name of ${name} does not say how to read it as rows. Add --format csv, tsv, jsonl or parquet.`,
  );
}

/** The failure that a bad row ends a task with. It is not retried, because the row would be as bad again. */
export class BadRowError extends TaskError {
  constructor(fileName: string, { line, record, problem }: BadRow) {
    const sentences = printable(problem).replace(/(?<![.?!])$/, '.');
    super('stop', `${fileName}, line ${line}: ${sentences}`, {
      line: { number: line, text: record.slice(0, MAX_EXCERPT_CHARACTERS) },
    });
  }
}

export class RowReader {
  readonly file: InputFile;
  /** Called for a row that cannot be parsed, or that a module rejects. If it returns, the reader goes on. */
  onBadRow = (bad: BadRow): void => {
    throw new BadRowError(this.file.name, bad);
  };
  readonly #source: RowSource;
  readonly #writer = new JsonWriter();

  private constructor(file: InputFile, source: RowSource) {
    this.file = file;
    this.#source = source;
  }

  /** The piece's file must have its compression and encoding filled in. */
  static async open(input: SourceInput): Promise<RowReader> {
    return new RowReader(input.piece.file, await openSource(input));
  }

  /** The fields that every row of the file has, if its format says so. They are known once reading has begun. */
  get fields(): readonly string[] | undefined {
    return this.#source.fields;
  }

  /** No batch is empty, and each is valid until the next is asked for. */
  async *batches(): AsyncGenerator<Batch> {
    for await (const found of this.#source.batches()) {
      if ('problem' in found) this.onBadRow(found);
      else if (found.length > 0) yield new Batch(found, this.#writer, (bad) => this.onBadRow(bad));
    }
  }

  /** No chunk is empty, and each is valid until the next is asked for. */
  async *jsonLines(): AsyncGenerator<JsonLines> {
    for await (const found of this.#source.jsonLines?.() ?? this.#source.batches()) {
      if ('problem' in found) {
        this.onBadRow(found);
      } else if ('lines' in found) {
        if (found.lines.length > 0) yield found;
      } else if (found.length > 0) {
        yield { lines: this.#writer.write(found), lineOf: (row) => found.lineOf(row) };
      }
    }
  }

  /** Throws if the file is damaged or has changed. */
  verify(): Promise<void> {
    return this.#source.verify();
  }

  close(): void {
    this.#source.close();
  }
}
