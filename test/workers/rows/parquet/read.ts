// Reads Parquet files in this process, as a task does.

import { readFileSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { formatOf } from '../../../../src/workers/formats/detect.ts';
import { RowReader } from '../../../../src/workers/rows/reader.ts';

export function fixturePath(name: string): string {
  return join(import.meta.dirname, 'fixtures', `${name}.parquet`);
}

export function fixture(name: string): Buffer {
  return readFileSync(fixturePath(name));
}

/** The rows of `orders.parquet`, and of the fixtures that are named for a codec or an encoding. */
export const ORDERS = Array.from({ length: 60 }, (_, id) => ({
  id,
  city: ['Köln', 'Leeds', null][id % 3],
  tags: Array.from({ length: id % 3 }, () => `t${id}`),
}));

export function jsonLines(rows: object[]): string {
  return rows.map((row) => `${JSON.stringify(row)}\n`).join('');
}

interface Options {
  start?: number;
  end?: number;
  select?: string[];
  allowMissing?: boolean;
  onBadRow?: RowReader['onBadRow'];
}

export async function readParquet(
  path: string,
  { start = 0, end = Infinity, onBadRow, ...settings }: Options = {},
) {
  const [name, sizeBytes] = [basename(path), statSync(path).size];
  const file = { name, path, sizeBytes, ...formatOf(readFileSync(path), undefined, name) };
  const piece = { file, start, end: Math.min(end, sizeBytes) };
  const reader = await RowReader.open({
    piece,
    settings,
    newline: 'auto',
    onRead: () => undefined,
  });
  if (onBadRow) reader.onBadRow = onBadRow;
  try {
    let text = '';
    for await (const { lines } of reader.jsonLines()) text += lines.toString();
    return text;
  } finally {
    reader.close();
  }
}
