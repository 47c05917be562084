// Warnings about input that was read in one way but may have been meant in another: its headers and its line ends.

import { quote } from '../../base/index.ts';
import type { PieceReader } from '../io/piece-reader.ts';
import type { TaskResult, TaskWarning } from '../task.ts';
import { hasColumns, isCsvName } from './csv.ts';
import { CR, LF } from './lines.ts';

export type InputFindings = Pick<TaskResult, 'header' | 'headerFile' | 'warnings'>;

/** Matches an empty row, or the `sep=` line that tells Excel the delimiter. */
const NO_COLUMNS = /^([\s,;|]*|"?sep=."?)$/i;

/** The real header is looked for in this many rows, because a title and notes about the export may come first. */
const MAX_TITLE_ROWS = 10;

/** A line with fewer CRs than this draws no warning, because a short log line may well hold a few. */
const MIN_SUSPECT_CRS = 10;

export function compareHeaders(first: InputFindings, later: InputFindings): TaskWarning | undefined {
  if (first.header === undefined || later.header === undefined || first.header === later.header)
    return undefined;
  const message =
    `The headers of ${first.headerFile} and ${later.headerFile} differ: ${quote(first.header)} and ` +
    `${quote(later.header)}. A program that counts columns may mix them up, so find them by name in ` +
    'MAPLEJUICE_HEADER. (Reading rows by name with --rows is not supported yet.)';
  return { topic: 'headers', message };
}

function checkHeader({ header, file, firstLines }: PieceReader): TaskWarning | undefined {
  if (header === undefined) return undefined;
  const isTitle =
    firstLines !== undefined &&
    isCsvName(file.name) &&
    !hasColumns(Buffer.from(header), 1) &&
    hasColumns(firstLines, MAX_TITLE_ROWS);
  if (!isTitle && !NO_COLUMNS.test(header)) return undefined;
  const message =
    `The first line of ${file.name} was taken for its header, but ${quote(header)} does not name its columns. ` +
    'If the header comes later, it was read as a record: remove the lines above it.';
  return { topic: 'no columns', message };
}

function checkLineEnds({ firstLines, hasGuessedLf, file }: PieceReader): TaskWarning | undefined {
  const line = firstLines?.subarray(0, firstLines.indexOf(LF));
  if (!hasGuessedLf || line === undefined || 2 * line.length < file.sizeBytes) return undefined;
  let count = 0;
  for (let at = line.indexOf(CR); at >= 0; at = line.indexOf(CR, at + 1)) count++;
  if (count < MIN_SUSPECT_CRS) return undefined;
  const message = `Most of ${file.name} is one line, with ${count} CRs in it. If they end lines, add --newline any.`;
  return { topic: 'line ends', message };
}

/** Adds a piece's warnings to `findings`, and its header if that is the task's first. The reader must be open. */
export function inspectInput(findings: InputFindings, reader: PieceReader): void {
  const own = { header: reader.header, headerFile: reader.file.name };
  if (findings.header === undefined && own.header !== undefined) Object.assign(findings, own);
  for (const warning of [compareHeaders(findings, own), checkHeader(reader), checkLineEnds(reader)]) {
    if (warning && !findings.warnings?.some(({ topic }) => topic === warning.topic))
      findings.warnings = [...(findings.warnings ?? []), warning];
  }
}
