// Recognises rows that have a table's shape but are no part of it: a title above the header, and totals or a note below
// the last row. It also recognises a first row that is data. Nothing is passed over on such a guess. It only refuses the
// file, so each rule asks for evidence that an ordinary table does not give, even one with a few bad cells.

const NUMBER = /^[-+(]?\p{Sc}?\d[\d.,' ]*[\p{Sc}%)]?$/u;
const FRACTION = /^-?\d+[.,]\d+$/;
const DATE = /^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)([ T]\d\d?:\d\d.*)?$/;
const NO_VALUE = /^(#?n\/?a|nan|null|none|[^\p{L}\p{N}]*)$/iu;
/** In lower case these are more likely data, as in a table of words. */
const TOTAL =
  /^((Grand|GRAND) )?(Totals?|TOTALS?|Totale|Totaal|Summe|Gesamt|Gesamtergebnis):?$|^Grand total:?$/;

/** A header is looked for among this many rows below a title. */
const MAX_TITLE_ROWS = 10;

/** A row that is not blank. Its cells have no spaces around them. */
export interface TextRow {
  cells: string[];
  followsBlank: boolean;
}

function isValue(cell: string): boolean {
  return NUMBER.test(cell) || DATE.test(cell);
}

/** The columns that hold numbers or dates, and nothing else. */
function valueColumns(rows: TextRow[], pattern: Pick<RegExp, 'test'> = { test: isValue }): number[] {
  const holdsValues = (column: number): boolean => {
    const cells = rows.map((row) => row.cells[column] ?? '').filter((cell) => cell !== '');
    return cells.length > 0 && cells.every((cell) => pattern.test(cell));
  };
  return [...(rows[0]?.cells.keys() ?? [])].filter(holdsValues);
}

/** Whether the cells are different words, as a header's are. pandas gives its first column no name. */
function areNames(cells: string[]): boolean {
  const names = cells[0] === '' && cells.length > 2 ? cells.slice(1) : cells;
  return new Set(names).size === names.length && !names.some((name) => isValue(name) || NO_VALUE.test(name));
}

/** Whether the first row has names, and some column has only numbers or dates below it. */
export function startsWithHeader([first, ...below]: TextRow[]): boolean {
  return first !== undefined && areNames(first.cells) && valueColumns(below).length > 0;
}

/** If the row `names` is a title, returns which of the rows below it, all of which fit it, is the header. */
export function headerBelowTitle(names: string[], rows: TextRow[]): number | undefined {
  const isUnlikeHeader = names.some((name) => isValue(name) || /^$|^# |:$/.test(name));
  for (const [index, { followsBlank }] of rows.slice(0, MAX_TITLE_ROWS).entries()) {
    const below = rows.slice(index + 1);
    if (!startsWithHeader(rows.slice(index))) continue;
    const isSetApart = followsBlank && !below.some((row) => row.followsBlank);
    return isUnlikeHeader || isSetApart ? index : undefined;
  }
  // A title such as "Exported;2026-01-05" is known by itself, also above a table that has only text.
  const [label = '', date = '', ...others] = names;
  const isDated = others.length === 0 && !isValue(label) && DATE.test(date);
  return isDated && rows.length > 1 && areNames(rows[0]?.cells ?? []) ? 0 : undefined;
}

/**
 * If the row `names` is data like the rows below it, returns the cell that shows that. Columns of numbers may well be
 * named by years, dates, whole numbers or a rising series of fractions, so those show nothing.
 */
export function dataInHeader(names: string[], rows: TextRow[]): string | undefined {
  if (rows.length < 2 || !names.some(isValue)) return undefined;
  const namesOf = (columns: number[]): string[] => columns.map((column) => names[column] ?? '');
  const values = namesOf(valueColumns(rows));
  if (!values.every(isValue)) return undefined;
  const date = namesOf(valueColumns(rows, DATE)).find((name) => DATE.test(name));
  const numbers = values.map((name) => Number(name.replace(',', '.')));
  const isSeries = numbers.length > 2 && numbers.slice(1).every((next, at) => next > (numbers[at] as number));
  return date ?? (isSeries ? undefined : values.find((name) => FRACTION.test(name)));
}

/**
 * Takes a file's rows from the last one up, and returns those of a footer that would be read as rows, in that order.
 * A note that has too few cells is a bad row anyway.
 */
export function footerAmong<Row extends TextRow>(rows: Iterable<Row>, columnCount: number): Row[] {
  const seen: Row[] = [];
  let count = 0;
  let hasFittingNote = false;
  for (const row of rows) {
    const { cells, followsBlank } = row;
    const [label = '', ...others] = cells.filter((cell) => cell !== '');
    const isNote = others.length === 0 && cells[0] === label && label.includes(' ') && !isValue(label);
    const isTotal = TOTAL.test(label) && others.length > 0 && others.every(isValue);
    if (!isNote && !isTotal) break;
    seen.push(row);
    hasFittingNote ||= isNote && cells.length >= columnCount && columnCount > 2;
    if (isTotal ? cells.length >= columnCount : hasFittingNote && followsBlank) count = seen.length;
  }
  return seen.slice(0, count);
}
