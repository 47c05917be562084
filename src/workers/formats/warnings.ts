// Warnings about input that was read in one way but may have been meant in another: its headers and its line ends.

import { quote } from '../../base/index.ts';
import type { PieceReader } from '../io/piece-reader.ts';
import { joinFields, joinUnseen } from '../rows/input-fields.ts';
import type { Findings, TaskWarning } from '../task.ts';
import { hasColumns, isCsvName } from './csv.ts';
import { CR, LF } from './lines.ts';

/** Matches an empty row, or the `sep=` line that tells Excel the delimiter. */
const NO_COLUMNS = /^([\s,;|]*|"?sep=."?)$/i;

/** The real header is looked for in this many rows, because a title and notes about the export may come first. */
const MAX_TITLE_ROWS = 10;

/** A line with fewer CRs than this draws no warning, because a short log line may well hold a few. */
const MIN_SUSPECT_CRS = 10;

export function compareHeaders(first: Findings, later: Findings): TaskWarning | undefined {
  if (first.header === undefined || later.header === undefined || first.header === later.header)
    return undefined;
  const message =
    `The headers of ${first.headerFile} and ${later.headerFile} differ: ${quote(first.header)} and ` +
    `${quote(later.header)}. A program that counts columns may mix them up, so find them by name in ` +
    'MAPLEJUICE_HEADER, or pass --rows in place of --header to get the fields by name.';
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

/** Adds the findings of later input. The first header counts, and the first warning of each topic. */
export function addFindings(findings: Findings, later: Findings): void {
  const { header, headerFile, warnings = [], rejects = [] } = later;
  if (findings.header === undefined && header !== undefined) Object.assign(findings, { header, headerFile });
  for (const warning of [compareHeaders(findings, later), ...warnings]) {
    if (warning && !findings.warnings?.some(({ topic }) => topic === warning.topic))
      findings.warnings = [...(findings.warnings ?? []), warning];
  }
  if (later.inputFields) findings.inputFields = joinFields(findings.inputFields, later.inputFields);
  if (later.cutFiles) findings.cutFiles = [...(findings.cutFiles ?? []), ...later.cutFiles];
  if (later.unseen) findings.unseen = joinUnseen(findings.unseen, later.unseen);
  if (later.emptyPieces) findings.emptyPieces = (findings.emptyPieces ?? 0) + later.emptyPieces;
  for (const reject of rejects) {
    findings.rejects ??= [];
    findings.rejects.push(reject);
  }
}

/** The reader must be open. */
export function inspectInput(reader: PieceReader): Findings {
  const { header, file } = reader;
  const warnings = [checkHeader(reader), checkLineEnds(reader)].filter((warning) => warning !== undefined);
  return {
    ...(header !== undefined && { header, headerFile: file.name }),
    ...(warnings.length > 0 && { warnings }),
  };
}
