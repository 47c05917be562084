// The lines below the table of a CSV or TSV file: leaves out those that `--skip-footer` names, and otherwise finds a
// footer that would be read as rows.

import { KIB, MIB, formatSize, quote } from '../../../base/index.ts';
import type { Dialect } from '../../formats/csv.ts';
import { CR, LF, type Chunks } from '../../formats/lines.ts';
import { skipOption } from '../formats.ts';
import type { Header } from './header.ts';
import { footerAmong, type TextRow } from './margins.ts';
import { countLineEnds, isBlank, nextLineStart, splitRow, textOf } from './row.ts';

/** A footer is looked for in this much of the end of a file. */
export const TAIL_BYTES = 4 * KIB;
/** The lines that `--skip-footer` names must lie in this much of it. */
const MAX_FOOTER_BYTES = MIB;

interface Line {
  start: number;
  end: number;
}

/** The lines that are not blank, from the last to the first. Unless the text `isWhole`, its first line may be cut. */
function* lastLines(text: Buffer, isWhole: boolean, dialect: Dialect): Generator<Line> {
  const endsLine = (byte: number | undefined): boolean => byte === LF || (byte === CR && dialect.crEndsRows);
  for (let end = text.length; end > 0;) {
    let start = end;
    while (start > 0 && !endsLine(text[start - 1])) start--;
    if (start === 0 && !isWhole) return;
    const line = text.subarray(start, end);
    if (line.length > 0 && !isBlank(line, splitRow(line, 0, dialect))) yield { start, end };
    end = start - 1;
  }
}

/** Gives the text without its last `count` lines. Blank ones do not count, as a spreadsheet may save any number. */
export async function* withoutFooter(
  text: Chunks,
  count: number,
  dialect: Dialect,
  refuse: (problem: string) => Error,
): AsyncGenerator<Buffer> {
  const held: Buffer[] = [];
  let heldBytes = 0;
  let isWhole = true;
  for await (const chunk of text) {
    held.push(Buffer.from(chunk));
    heldBytes += chunk.length;
    while (heldBytes - (held[0] as Buffer).length > MAX_FOOTER_BYTES) {
      const first = held.shift() as Buffer;
      heldBytes -= first.length;
      isWhole = false;
      yield first;
    }
  }
  const tail = Buffer.concat(held);
  const [first] = lastLines(tail, isWhole, dialect).drop(count - 1);
  if (first !== undefined) yield tail.subarray(0, first.start);
  else if (!isWhole)
    throw refuse(
      `Its last ${count} lines are longer than ${formatSize(MAX_FOOTER_BYTES)}, which is the limit for --skip-footer.`,
    );
}

/** Remembers the last `TAIL_BYTES` of the text that passes through it. */
export class Tail {
  bytes: Buffer = Buffer.alloc(0);

  async *watch(text: Chunks): AsyncGenerator<Buffer> {
    for await (const chunk of text) {
      this.bytes = Buffer.concat([this.bytes, chunk.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
      yield chunk;
    }
  }
}

/** The first line is left out, because a file's only row is no footer. */
function* lastRows(tail: Buffer, isWhole: boolean, dialect: Dialect): Generator<TextRow & Line> {
  let later: Line | undefined;
  for (const earlier of lastLines(tail, isWhole, dialect)) {
    if (later !== undefined) {
      const line = tail.subarray(later.start, later.end);
      const { cells, fault, hasBareQuote } = splitRow(line, 0, dialect);
      yield {
        ...later,
        // A line with an odd quote may be the end of a cell of several lines.
        cells: fault || hasBareQuote ? [] : cells.map((cell) => textOf(line, cell, dialect).trim()),
        followsBlank: nextLineStart(tail, earlier.end, dialect) < later.start,
      };
    }
    later = earlier;
  }
}

/** `tail` is the end of the text below the header. `lineEnds` is how many of those follow the footer's start. */
export function findFooter(
  tail: Buffer,
  { dialect, columnCount }: Header,
  tag: string | undefined,
): { lineEnds: number; problem: string } | undefined {
  const rows = footerAmong(lastRows(tail, tail.length < TAIL_BYTES, dialect), columnCount);
  const first = rows.at(-1);
  if (first === undefined) return undefined;
  const label = first.cells.find((cell) => cell !== '') ?? '';
  return {
    lineEnds: countLineEnds([tail.subarray(first.start)], dialect),
    problem:
      `${quote(label)} looks like a footer and not a row of the table. To pass it, add ` +
      `${skipOption('footer', rows.length, tag)}. To read it as a row, add --skip-footer 0.`,
  };
}
