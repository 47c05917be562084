// Scan tasks, which read the input before the maple tasks do, so that the plan can choose where to cut it.
// One kind follows the quotes of CSV files. The other counts lines, for splits of a fixed number of lines.

import { formatCount } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { DELIMITER_SEARCH_BYTES, delimiterOf } from '../formats/csv.ts';
import { CR, LF } from '../formats/lines.ts';
import { FileReader } from '../io/file-reader.ts';
import { quotingChangeIn } from '../io/quote-scan.ts';
import {
  TaskError,
  type LineCount,
  type MapleTask,
  type Piece,
  type QuotingChange,
  type TaskResult,
} from '../task.ts';

async function scanPiece(
  piece: Piece,
  { rows, settings }: MapleTask,
  attempt: Attempt,
): Promise<QuotingChange> {
  const onRead = (bytes: number): void => attempt.addProgress(bytes);
  if (rows !== undefined) {
    const { CsvSource } = await import('../rows/csv/source.ts');
    const source = new CsvSource({ piece, settings: rows, newline: settings.newline, onRead, attempt });
    return source.quotingChange().finally(() => source.close());
  }
  const reader = new FileReader(piece.file, attempt);
  try {
    const delimiter = delimiterOf(reader.read(0, DELIMITER_SEARCH_BYTES));
    return quotingChangeIn(piece, reader, delimiter, piece.file.textStart, onRead);
  } finally {
    reader.close();
  }
}

export async function runScanTask(task: MapleTask, attempt: Attempt): Promise<TaskResult> {
  const quotingChanges: QuotingChange[] = [];
  for (const [index, piece] of task.pieces.entries()) {
    attempt.enterPiece(index);
    quotingChanges.push(await scanPiece(piece, task, attempt));
  }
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
