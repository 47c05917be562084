// Tells which format a file's rows are in. The planner loads this file, so it imports no source.

import { basename } from 'node:path';
import { shellWord } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { withoutCompressionExtension } from '../formats/detect.ts';
import { FileReader } from '../io/file-reader.ts';
import type { InputFile, RowFormat, RowSettings } from '../task.ts';

const EXTENSIONS: [RowFormat, RegExp][] = [
  ['csv', /\.csv$/i],
  ['tsv', /\.(tsv|tab)$/i],
  ['jsonl', /\.(jsonl|ndjson)$/i],
  ['parquet', /\.parquet$/i],
];

/**
 * The record separator of RFC 7464. After a byte order mark, it makes a file JSON Lines whatever its name and the
 * options say. A sample of a Parquet file starts so.
 */
export const JSON_LINES_MARK = 0x1e;

export function isParquetSample(file: InputFile, attempt?: Attempt): boolean {
  if (file.textStart === 0 || file.encoding !== undefined) return false;
  const reader = new FileReader(file, attempt);
  try {
    return reader.read(file.textStart, 1)[0] === JSON_LINES_MARK;
  } finally {
    reader.close();
  }
}

/** The format that the options or the file's name say. An option that only CSV has says CSV for any other name. */
export function rowFormatOf(name: string, settings: RowSettings): RowFormat | undefined {
  if (settings.format !== undefined) return settings.format;
  const stem = withoutCompressionExtension(name);
  const named = EXTENSIONS.find(([, extension]) => extension.test(stem))?.[0];
  const { delimiter, quote, columns } = settings;
  return named ?? ((delimiter ?? quote ?? columns) === undefined ? undefined : 'csv');
}

export function describeUnknownFormat(name: string): string {
  if (name === '-' || /^\/(dev|proc)\//.test(name))
    return `A pipe has no name that says how to read it as rows. Add --format csv, tsv, jsonl or parquet.`;
  const isJson = /\.json$/i.test(withoutCompressionExtension(name));
  const format = isJson
    ? 'If it has one object on each line, add --format jsonl.'
    : 'Add --format csv, tsv, jsonl or parquet.';
  const pattern = shellWord(basename(name).replace(/[\\*?[\]{}]/g, '\\$&'));
  return `The name of ${name} does not say how to read it as rows. ${format} To leave it out, add --exclude ${pattern}.`;
}

/** Reads `orders=2,items=1`. A text of any other form gives no counts. */
export function countsByTag(text: string): Map<string, number> {
  const items = [...text.matchAll(/([^=]+)=(\d+)(?:,|$)/gy)];
  const isWhole = items.map(([item]) => item).join('') === text;
  return new Map(isWhole ? items.map(([, tag = '', count]) => [tag.trim(), Number(count)]) : []);
}

/** What `--skip-rows` or `--skip-footer` says of a file that has this tag. */
export function skipCountOf(setting: RowSettings['skipRows'], tag: string = ''): number | undefined {
  return typeof setting === 'string' ? countsByTag(setting).get(tag) : setting;
}

/** The option as advice for one file. It names the file's tag, because the other inputs would lose rows by it. */
export function skipOption(name: 'rows' | 'footer', count: number, tag: string | undefined): string {
  return `--skip-${name} ${tag === undefined ? count : shellWord(`${tag}=${count}`)}`;
}
