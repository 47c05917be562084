// Finds what a piece of a CSV file does to the state of its quotes. The plan chains these changes, and so knows the
// state at every cut.

import { KIB } from '../../base/index.ts';
import { QuoteScanner, quotingAfter, type Dialect } from '../formats/csv.ts';
import { indexOfCrOrLf } from '../formats/lines.ts';
import type { Piece, QuotingChange } from '../task.ts';
import type { FileReader } from './file-reader.ts';

/** This much of a piece's end is scanned first. In a file with quoted fields, that nearly always settles the state. */
const TAIL_BYTES = 64 * KIB;
const SCAN_CHUNK_BYTES = 256 * KIB;

/**
 * The change is from the line end at the piece's start to the one at its end. Quotes before `rowsStart`, where the
 * file's first row is, do not count. `known` is as for a `QuoteScanner`.
 */
export function quotingChangeIn(
  { file, start, end }: Piece,
  reader: FileReader,
  known: Dialect | number | undefined,
  rowsStart: number,
  onRead: (bytes: number) => void,
): QuotingChange {
  const lineEndAt = (cut: number, limit: number): number =>
    reader.search(cut - 1, limit, indexOfCrOrLf, () => onRead(0));
  if (end <= rowsStart && typeof known === 'object') return 'outside';
  const isFirst = start === 0 || (start <= rowsStart && typeof known === 'object');
  const first = isFirst ? rowsStart : lineEndAt(start, end - 1);
  if (!isFirst && first === end - 1) return 'same';
  const last = lineEndAt(end, file.sizeBytes);
  const scanFrom = (position: number): QuotingChange => {
    const scanner = new QuoteScanner(known, 'same');
    for (const bytes of reader.chunks(position, last, onRead, SCAN_CHUNK_BYTES)) scanner.scan(bytes);
    return scanner.state;
  };
  if (end - first > 2 * TAIL_BYTES) {
    const change = scanFrom(lineEndAt(end - TAIL_BYTES, last));
    if (change !== 'same' && change !== 'flipped') return change;
  }
  return isFirst ? quotingAfter('outside', scanFrom(first)) : scanFrom(first);
}
