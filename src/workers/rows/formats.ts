// Tells which format a file's rows are in. The planner loads this file, so it imports no source.

import { withoutCompressionExtension } from '../formats/detect.ts';
import type { RowFormat, RowSettings } from '../task.ts';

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

/** The format that the options or the file's name say. An option that only CSV has says CSV for any other name. */
export function rowFormatOf(name: string, settings: RowSettings): RowFormat | undefined {
  if (settings.format !== undefined) return settings.format;
  const stem = withoutCompressionExtension(name);
  const named = EXTENSIONS.find(([, extension]) => extension.test(stem))?.[0];
  const { delimiter, quote, columns } = settings;
  return named ?? ((delimiter ?? quote ?? columns) === undefined ? undefined : 'csv');
}
