// Puts the cells of a result's lines into columns, and surveys which columns those lines need.

import { isUtf8 } from 'node:buffer';
import { formatCount, quote } from '../../base/index.ts';
import { ByteWriter, findInvalidLine } from '../formats/lines.ts';
import { MAX_FIELDS } from '../limits.ts';
import { TaskError } from '../task.ts';
import { CELL_SIZE, LineParser, NAME_END, NAME_START, addCellText, addUnescaped } from './line-parser.ts';
import { ShapeMatcher } from './shape.ts';
import {
  MAX_FIELD_NAME_BYTES,
  TOO_MANY_FIELDS,
  type Field,
  type RowRules,
  type RowSurvey,
  type SurveyOutput,
} from './spec.ts';

const MAX_EXCERPT_BYTES = 1000;
const OBJECT_START = /^\s*\{\s*"/;

function excerptOf(lines: Buffer, start: number, end: number): string {
  return lines.toString('utf8', start, Math.min(end, start + MAX_EXCERPT_BYTES));
}

function isSpelled(name: Buffer, bytes: Buffer, start: number, end: number): boolean {
  if (name.length !== end - start) return false;
  for (let at = 0; at < name.length; at++) if (name[at] !== bytes[start + at]) return false;
  return true;
}

export class Columns {
  readonly parser: LineParser;
  /** A field that is new gets the next column. */
  readonly fields: Field[] = [];
  /** For each cell of the line, its column, or -1 if it only repeats an earlier cell. */
  readonly columnOfCell: number[] = [];
  readonly #names: string[];
  readonly #columnOfField = new Map<Field, number>();
  /** By column: the number of the last line that had it, and the cell there. */
  readonly #lineOfColumn: number[] = [];
  readonly #cellOfColumn: number[] = [];
  /** By cell: how the name was last spelled there, and its column. That spares most lookups. */
  readonly #recent: ({ name: Buffer; column: number } | undefined)[] = [];
  readonly #text = new ByteWriter();
  #nameBytes = 0;
  #lineNumber = 0;

  constructor(separator: string, { names }: RowRules, fields: Field[]) {
    this.parser = new LineParser(separator);
    this.#names = names;
    for (const field of fields) this.#columnOf(field);
  }

  parse(lines: Buffer, start: number, end: number): void {
    this.parser.parse(lines, start, end, this.#names.length);
  }

  /** Finds the column of each cell of the line just parsed. Returns whether those are in rising order. */
  place(lines: Buffer, start: number, end: number): boolean {
    const { count, plainCount } = this.parser;
    const names = this.#names;
    if (names.length > 0 && plainCount > names.length) {
      throw new TaskError(
        'stop',
        `--output-columns has ${formatCount(names.length, 'name')}, but this line of the result has ${plainCount} fields: ` +
          `${quote(excerptOf(lines, start, end))}. Name them all, or choose a --separator that is in no field.`,
      );
    }
    const lineNumber = ++this.#lineNumber;
    let isRising = true;
    for (let cell = 0, previous = -1; cell < count; cell++) {
      let column = cell < plainCount ? this.#columnOf(names[cell] ?? cell) : this.#columnOfName(lines, cell);
      if (this.#lineOfColumn[column] === lineNumber) {
        this.#checkRepeat(lines, column, cell, excerptOf(lines, start, end));
        column = -1;
      } else {
        this.#lineOfColumn[column] = lineNumber;
        this.#cellOfColumn[column] = cell;
      }
      this.columnOfCell[cell] = column;
      isRising &&= column > previous;
      previous = column;
    }
    return isRising;
  }

  /** The cell that the line just placed has in a column, or -1. */
  cellIn(column: number): number {
    return this.#lineOfColumn[column] === this.#lineNumber ? (this.#cellOfColumn[column] as number) : -1;
  }

  #checkRepeat(lines: Buffer, column: number, cell: number, excerpt: string): void {
    const textOf = (which: number): string => {
      addCellText(this.#text, lines, this.parser.cells, which * CELL_SIZE);
      return this.#text.take().toString('latin1');
    };
    const earlier = this.#cellOfColumn[column] as number;
    if (textOf(earlier) === textOf(cell)) return;
    const name = Buffer.from(this.fields[column] as string, 'latin1').toString();
    const advice =
      earlier < this.parser.plainCount ? 'Choose another name in --output-columns.' : 'Rename one.';
    throw new TaskError(
      'stop',
      `This line of the result has two values for the field ${quote(name)}: ${quote(excerpt)}. ${advice}`,
    );
  }

  #columnOfName(lines: Buffer, cell: number): number {
    const { cells } = this.parser;
    const start = cells[cell * CELL_SIZE + NAME_START] as number;
    const end = cells[cell * CELL_SIZE + NAME_END] as number;
    const recent = this.#recent[cell];
    if (recent !== undefined && isSpelled(recent.name, lines, start, end)) return recent.column;
    addUnescaped(this.#text, lines, start, end);
    const column = this.#columnOf(this.#text.buffer.toString('latin1', 0, this.#text.length));
    this.#text.length = 0;
    // Where names keep changing, a copy of each would cost more than it saves.
    if (recent === undefined || this.#lineNumber % 64 === 0)
      this.#recent[cell] = { name: Buffer.from(lines.subarray(start, end)), column };
    return column;
  }

  #columnOf(field: Field): number {
    const known = this.#columnOfField.get(field);
    if (known !== undefined) return known;
    this.#nameBytes += typeof field === 'string' ? field.length : 0;
    if (this.fields.length === MAX_FIELDS || this.#nameBytes > MAX_FIELD_NAME_BYTES)
      throw new TaskError('stop', TOO_MANY_FIELDS);
    this.#columnOfField.set(field, this.fields.length);
    this.#lineOfColumn.push(0);
    this.#cellOfColumn.push(0);
    return this.fields.push(field) - 1;
  }
}

/** It also finds every line that cannot be converted, so that a job fails before any of its result is written. */
export class RowSurveyor {
  readonly survey: RowSurvey;
  readonly #rules: NonNullable<SurveyOutput['rows']>;
  readonly #columns: Columns;
  readonly #matcher: ShapeMatcher;

  constructor(separator: string, rules: NonNullable<SurveyOutput['rows']>) {
    this.#rules = rules;
    this.#columns = new Columns(separator, rules, []);
    this.#matcher = new ShapeMatcher(this.#columns.parser, this);
    this.survey = {
      fields: this.#columns.fields,
      hasObjects: false,
      hasBlankLines: false,
      hasOtherLines: false,
    };
  }

  get isDone(): boolean {
    return this.#rules.needsObjects && this.survey.hasOtherLines;
  }

  addLines(lines: Buffer): void {
    if (this.isDone) return;
    if (this.#rules.format === 'jsonl' && !isUtf8(lines)) {
      throw new TaskError(
        'stop',
        `JSON must be UTF-8, and this line of the result is not: ${quote(findInvalidLine(lines).text)}. ` +
          'Say how the input is encoded, with --encoding.',
      );
    }
    this.#matcher.addLines(lines);
  }

  takeLine(lines: Buffer, start: number, end: number): boolean {
    const { survey } = this;
    if (start === end) survey.hasBlankLines = true;
    if (start === end || this.isDone) return false;
    const { parser } = this.#columns;
    this.#columns.parse(lines, start, end);
    if (parser.isObject) survey.hasObjects = true;
    else survey.hasOtherLines = true;
    if (this.isDone) return false;
    // JSON Lines have no header, so an object is copied whatever its fields are.
    if (parser.isObject && this.#rules.format === 'jsonl') return true;
    if (parser.plainCount === 1 && parser.count === 1 && this.#rules.names.length === 0)
      checkNoBrokenObject(lines, start, end);
    this.#columns.place(lines, start, end);
    // Whether a repeated field is an error depends on its values, which the fast path does not compare.
    return this.#columns.columnOfCell.lastIndexOf(-1, parser.count - 1) < 0;
  }
}

function checkNoBrokenObject(lines: Buffer, start: number, end: number): void {
  const excerpt = excerptOf(lines, start, end);
  if (!OBJECT_START.test(excerpt)) return;
  throw new TaskError(
    'stop',
    `This line of the result starts as a JSON object, but is not valid JSON, which has no NaN, for one: ${quote(excerpt)}. ` +
      'Mend the program that prints it, or name it as a plain field with --output-columns.',
  );
}
