// Reads the cells that the table leaves to JavaScript: numbers in any notation, dates and times. For a cell that is
// none of these, it finds the cause and the option that helps.

import { MAX_DIGITS, MAX_EXPONENT, NUMBER, toDecimal } from './decimals.ts';
import { envOption, listItem, quote, type Measure, type Notation } from './query.ts';

/** ISO 8601: a month, a date, a date with a time, or a time of day. */
const TIME =
  /^(?:(\d{4}-\d\d(?:-\d\d)?)|(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d:\d\d)(?::(\d\d)(?:\.(\d{1,12}))?)?(Z| UTC| ?[-+]\d\d(?::?\d\d)?)?)$/;

/** Spreadsheets write thousands with spaces that do not break, and with a curled apostrophe. */
const THOUSANDS = [
  { mark: ',', name: 'comma', pattern: ',' },
  { mark: '.', name: 'point', pattern: '\\.' },
  { mark: ' ', name: 'space', pattern: '[ \\u00a0\\u202f]' },
  { mark: "'", name: 'apostrophe', pattern: "['\\u2019]" },
].map(({ mark, name, pattern }) => ({
  mark,
  name,
  marks: new RegExp(pattern, 'g'),
  // India's groups have two digits, but for the last.
  whole: new RegExp(`^[-+]?[1-9]\\d{0,2}(?:(?:${pattern}\\d{3})*|(?:${pattern}\\d\\d)+)${pattern}\\d{3}$`),
}));

/** No number with a unit or with thousands is longer, so longer text is not searched for them. */
const MAX_FORMATTED_CHARACTERS = 200;

export type Cell = { number: string } | { text: string } | { problem: string } | undefined;

function withoutUnit(text: string, unit: string): string {
  if (unit === '') return text;
  if (text.endsWith(unit)) return text.slice(0, -unit.length).trimEnd();
  const sign = /^[-+]/.test(text) ? text.charAt(0) : '';
  return text.startsWith(unit, sign.length) ? sign + text.slice(sign.length + unit.length).trimStart() : text;
}

function readNumber(cell: string, { mark, thousands, unit }: Notation): string | undefined {
  const text = withoutUnit(cell, unit);
  const markAt = text.includes(mark) ? text.indexOf(mark) : text.length;
  let whole = text.slice(0, markAt);
  const grouping = THOUSANDS.find((other) => other.mark === thousands);
  if (whole.length <= MAX_FORMATTED_CHARACTERS && grouping?.whole.test(whole))
    whole = whole.replace(grouping.marks, '');
  if (whole.includes('.')) return undefined;
  return toDecimal(markAt < text.length ? `${whole}.${text.slice(markAt + 1)}` : whole);
}

/** Each way to read the text as a number, as the options that say so and the number. */
function otherReadings(text: string, notation: Notation): string[] {
  if (text.length > MAX_FORMATTED_CHARACTERS) return [];
  const unit = /^[-+]?([^\d\s.,+-]+)/.exec(text)?.[1] ?? /[^\d\s.,]+$/.exec(text)?.[0] ?? notation.unit;
  return (['.', ','] as const).flatMap((mark) => {
    for (const grouping of [undefined, ...THOUSANDS.filter((other) => other.mark !== mark)]) {
      const number = readNumber(text, { ...notation, mark, unit, thousands: grouping?.mark ?? '' });
      if (number === undefined) continue;
      const options = [
        mark !== notation.mark && envOption('DECIMAL', mark === ',' ? 'comma' : 'point'),
        grouping && grouping.mark !== notation.thousands && envOption('THOUSANDS', grouping.name),
        unit !== notation.unit && envOption('UNIT', unit),
      ].filter(Boolean);
      return options.length > 0 ? `If it means ${number}, add ${options.join(' ')}.` : [];
    }
    return [];
  });
}

function wayOutOf(text: string, isText: boolean, notation: Notation): string {
  const readings = isText ? otherReadings(text, notation) : [];
  // A number with no mark reads alike with either, and then the shorter advice is enough.
  if (readings.length > 0) return readings.slice(0, /[.,]/.test(text) ? 2 : 1).join(' ');
  if (text.length > MAX_FORMATTED_CHARACTERS || /\d/.test(text)) return '';
  const words = [...notation.emptyWords, text].map(listItem).join(',');
  return `If it stands for no value, add ${envOption('EMPTY', words)}.`;
}

function problemOf(text: string, isText: boolean, { field, hasSum }: Measure, notation: Notation): string {
  const found = `The field ${quote(field)} has ${quote(text)}`;
  if (NUMBER.test(text) && toDecimal(text) === undefined) {
    const limits = `${MAX_DIGITS.toLocaleString('en')} digits and an exponent from -${MAX_EXPONENT} to ${MAX_EXPONENT}`;
    return `${found}, but a number may have up to ${limits}. Round it.`;
  }
  const number = notation.mark === ',' ? 'a number with a decimal comma' : 'a number';
  return [
    `${found}, which is not ${number}${hasSum ? '' : ' or an ISO 8601 date'}.`,
    wayOutOf(text, isText, notation),
    hasSum ? '' : `To compare the field as text, add ${envOption('TEXT', listItem(field))}.`,
    'To set such rows aside, add --skip-bad N.',
  ]
    .filter(Boolean)
    .join(' ');
}

function trimmed(text: string): string {
  const isSpace = (at: number): boolean => text[at] === ' ' || text[at] === '\t';
  let [start, end] = [0, text.length];
  while (start < end && isSpace(start)) start++;
  while (start < end && isSpace(end - 1)) end--;
  return text.slice(start, end);
}

/** `isText` is false for a number of JSON or Parquet, to which the notation does not apply. */
export function readCell(cell: string, isText: boolean, measure: Measure, notation: Notation): Cell {
  const text = trimmed(cell);
  if (text === '' || notation.emptyWords.includes(text)) return undefined;
  if (measure.isText || !(measure.hasSum || measure.hasExtremes)) return { text: cell };
  const number = isText ? readNumber(text, notation) : toDecimal(text);
  if (number !== undefined) return { number };
  if (!measure.hasSum && TIME.test(text)) return { text };
  return { problem: problemOf(text, isText, measure, notation) };
}

/** A time with a zero for each digit but those of its zone. Times of one shape are in order if their bytes are. */
export function shapeOf(time: string): string {
  const zone = TIME.exec(time)?.[6] ?? '';
  return time.slice(0, time.length - zone.length).replace(/\d/g, '\0') + zone;
}

/** Text that sorts as the instant does. A time with no zone counts as UTC. */
function instantOf(time: string): string {
  const [, dateAlone, date = '1970-01-02', clock, seconds = '00', fraction = '', zone = ''] =
    TIME.exec(time) ?? [];
  if (dateAlone !== undefined) return dateAlone;
  const [, sign, hours = '0', minutes = '0'] = /([-+])(\d\d):?(\d\d)?/.exec(zone) ?? [];
  const offsetMs = (sign === '-' ? -1 : 1) * (Number(hours) * 60 + Number(minutes)) * 60_000;
  const utcMs = offsetMs === 0 ? NaN : Date.parse(`${date}T${clock}Z`) - offsetMs;
  const minute = Number.isNaN(utcMs) ? `${date}T${clock}` : new Date(utcMs).toISOString().slice(0, -8);
  return `${minute}:${seconds}.${fraction.padEnd(12, '0')}`;
}

/** Two spellings of one instant are in the order of their text, so the result does not depend on which came first. */
export function isEarlier(a: string, b: string): boolean {
  const [first, second] = [instantOf(a), instantOf(b)];
  return first === second ? a < b : first < second;
}
