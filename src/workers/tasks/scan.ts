// Scan tasks, which read the input before the maple tasks do, so that the plan can choose where to cut it.
// One kind follows the quotes of CSV files. The other counts lines, for splits of a fixed number of lines.

import { KIB, formatCount } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { DELIMITER_SEARCH_BYTES, QuoteScanner, delimiterOf } from '../formats/csv.ts';
import { CR, LF, indexOfCrOrLf } from '../formats/lines.ts';
import { FileReader } from '../io/file-reader.ts';
import {
  TaskError,
  type LineCount,
  type MapleTask,
  type Piece,
  type QuotingChange,
  type TaskResult,
} from '../task.ts';

/** This much of a piece's end is scanned first. In a file with quoted fields, that nearly always settles the state. */
const TAIL_BYTES = 64 * KIB;
const SCAN_CHUNK_BYTES = 256 * KIB;

/**
 * Finds what a piece of a CSV file does to the state of its quotes, from the line end at its start to the one at
 * its end. The plan chains these changes, and so knows the state at every cut.
 */
function scanPiece({ file, start, end }: Piece, reader: FileReader, attempt: Attempt): QuotingChange {
  const noteActivity = (): void => attempt.noteActivity();
  const delimiter = delimiterOf(reader.read(0, DELIMITER_SEARCH_BYTES));
  const lineEndAt = (cut: number, limit: number): number =>
    reader.search(cut - 1, limit, indexOfCrOrLf, noteActivity);
  const first = start === 0 ? file.textStart : lineEndAt(start, end - 1);
  if (start > 0 && first === end - 1) return 'same';
  const last = lineEndAt(end, file.sizeBytes);
  const scanFrom = (position: number): QuotingChange => {
    const scanner = new QuoteScanner(delimiter, 'same');
    for (const bytes of reader.chunks(
      position,
      last,
      (length) => attempt.addProgress(length),
      SCAN_CHUNK_BYTES,
    ))
      scanner.scan(bytes);
    return scanner.state;
  };
  if (end - first > 2 * TAIL_BYTES) {
    const change = scanFrom(lineEndAt(end - TAIL_BYTES, last));
    if (change !== 'same' && change !== 'flipped') return change;
  }
  return scanFrom(first);
}

export function runScanTask({ pieces }: MapleTask, attempt: Attempt): TaskResult {
  const quotingChanges = pieces.map((piece, index) => {
    attempt.enterPiece(index);
    const reader = new FileReader(piece.file, attempt);
    try {
      return scanPiece(piece, reader, attempt);
    } finally {
      reader.close();
    }
  });
  return { quotingChanges };
}

/** Gives the offset at which each split after the first starts. As in Hadoop, a line ends with LF, CRLF or CR. */
function* cutsIn(chunks: Iterable<Buffer>, linesPerSplit: number): Generator<number> {
  let offset = 0;
  let endedLines = 0;
  let previous = 0;
  for (const bytes of chunks) {
    for (let at = 0; at < bytes.length; at++) {
      const startsLine = previous === LF || (previous === CR && bytes[at] !== LF);
      if (startsLine && ++endedLines % linesPerSplit === 0) yield offset + at;
      previous = bytes[at] as number;
    }
    offset += bytes.length;
  }
}

function tooManySplits({ lines, maxSplits }: LineCount): TaskError {
  return new TaskError(
    'stop',
    `With ${formatCount(lines, 'line')} for each mapper, the input needs more than ${formatCount(maxSplits, 'task')}, ` +
      'which is the limit. Raise mapreduce.input.lineinputformat.linespermap.',
  );
}

export function findLineCuts(pieces: Piece[], count: LineCount, attempt: Attempt): TaskResult {
  let cutCount = 0;
  const lineCuts = pieces.map(({ file }, index) => {
    attempt.enterPiece(index);
    const reader = new FileReader(file, attempt);
    const chunks = reader.chunks(0, file.sizeBytes, (bytes) => attempt.addProgress(bytes));
    const cuts: number[] = [];
    try {
      for (const cut of cutsIn(chunks, count.lines)) {
        if (++cutCount >= count.maxSplits) throw tooManySplits(count);
        cuts.push(cut);
      }
    } finally {
      reader.close();
    }
    return cuts;
  });
  return { lineCuts };
}
