// Reads what the variables of `group` ask for, and refuses what makes no sense.

import { NUMBER } from './decimals.ts';

export type Variables = Readonly<Record<string, string | undefined>>;

/** Each variable has a default, so that one of the same name in the user's shell does not reach the tasks. */
export const DEFAULTS = {
  BY: '',
  AGG: '',
  TEXT: '',
  DECIMAL: '',
  THOUSANDS: '',
  UNIT: '',
  EMPTY: '',
};

const FUNCTIONS = ['count', 'sum', 'min', 'max', 'mean', 'avg'] as const;
const MAX_LIST_ITEMS = 10_000;
const MAX_QUOTED_CHARACTERS = 100;

/** A field that is aggregated, and what must be kept of it besides the count of its values. */
export interface Measure {
  field: string;
  hasSum: boolean;
  hasExtremes: boolean;
  /** Set if its least and greatest value are those of its text. */
  isText: boolean;
}

export interface Aggregate {
  kind: (typeof FUNCTIONS)[number];
  /** The name of the result's field. */
  name: string;
  /** An index of `Query.measures`. The count of rows has none. */
  measure: number | undefined;
}

export interface Query {
  by: string[];
  aggregates: Aggregate[];
  measures: Measure[];
  /** Each field that is read, once. */
  fields: string[];
  /** One line, from which `queryOfSignature` makes the query again. */
  signature: string;
}

/** How the cells of the input spell numbers, and the lack of one. */
export interface Notation {
  mark: '.' | ',';
  thousands: string;
  unit: string;
  emptyWords: string[];
}

export function quote(text: string): string {
  const isLong = text.length > MAX_QUOTED_CHARACTERS;
  return JSON.stringify(text.slice(0, MAX_QUOTED_CHARACTERS)) + (isLong ? '...' : '');
}

/** An option as it is typed in a shell. */
export function envOption(name: string, value: string): string {
  const word = /^[\w.,:/-]+$/.test(value) ? value : `'${value.replaceAll("'", "'\\''")}'`;
  return `--env ${name}=${word}`;
}

/** A name as an item of a list. As in CSV, quotes let it hold commas and outer spaces. */
export function listItem(name: string): string {
  return /^[\s"]|,|\s$/.test(name) ? `"${name.replaceAll('"', '""')}"` : name;
}

/** Cuts a list at the commas that are outside quotes. A quote counts only where a name starts. */
function itemsOf(variable: string, list: string = ''): string[] {
  const item =
    variable === 'AGG'
      ? /\s*\w+\s*:\s*"(?:[^"]|"")*"\s*(?=,|$)|[^,]*/y
      : /\s*"(?:[^"]|"")*"\s*(?=,|$)|[^,]*/y;
  const items: string[] = [];
  if (list.trim() === '') return items;
  for (; item.lastIndex <= list.length; item.lastIndex++) items.push((item.exec(list)?.[0] ?? '').trim());
  if (items.includes(''))
    throw new Error(`${variable} has an empty item: ${quote(list)}. Remove the extra comma`);
  if (items.length > MAX_LIST_ITEMS) throw new Error(`${variable} has more than ${MAX_LIST_ITEMS} items`);
  return items;
}

function nameOf(item: string): string {
  return /^".+"$/s.test(item) ? item.slice(1, -1).replaceAll('""', '"') : item;
}

function readAggregate(item: string, measures: Measure[]): Aggregate {
  const [, word = '', written] = /^(\w*)\s*(?::\s*(.*))?$/s.exec(item) ?? [];
  const kind = FUNCTIONS.find((name) => name === word.toLowerCase());
  if (kind === undefined) {
    throw new Error(
      `AGG has ${quote(item)}, which is not known. It takes count, count:FIELD, sum:FIELD, min:FIELD, max:FIELD ` +
        'and mean:FIELD, as in --env AGG=count,sum:amount',
    );
  }
  if (kind === 'count' && written === undefined) return { kind, name: kind, measure: undefined };
  if (!written) throw new Error(`AGG has ${kind} with no field. Name one, as in --env AGG=${kind}:amount`);
  const field = nameOf(written);
  let measure = measures.find((other) => other.field === field);
  if (measure === undefined) {
    measure = { field, hasSum: false, hasExtremes: false, isText: false };
    measures.push(measure);
  }
  if (kind === 'min' || kind === 'max') measure.hasExtremes = true;
  else if (kind !== 'count') measure.hasSum = true;
  return { kind, name: `${kind}_${field}`, measure: measures.indexOf(measure) };
}

function checkNamesDiffer(by: string[], aggregates: Aggregate[]): void {
  const names = new Set<string>();
  for (const name of [...by, ...aggregates.map((aggregate) => aggregate.name)]) {
    if (names.has(name)) {
      const isCount = name === 'count' && by.includes(name);
      const wayOut = isCount
        ? 'Count with --env AGG=count:count instead'
        : 'Take one of them out of BY or AGG';
      throw new Error(`the result would have two fields named ${quote(name)}. ${wayOut}`);
    }
    names.add(name);
  }
}

/** A variable such as `by` would be ignored, and the job would silently give one total. */
export function checkNames(env: Variables): void {
  const name = Object.keys(env).find((own) => own.toUpperCase() in DEFAULTS && !(own.toUpperCase() in env));
  if (name !== undefined) throw new Error(`write the variable ${name} as ${name.toUpperCase()}`);
}

export function readQuery({ BY, AGG, TEXT }: Variables): Query {
  const by = itemsOf('BY', BY).map(nameOf);
  const measures: Measure[] = [];
  const items = itemsOf('AGG', AGG?.trim() || 'count');
  const aggregates = items.map((item) => readAggregate(item, measures));
  checkNamesDiffer(by, aggregates);
  for (const field of itemsOf('TEXT', TEXT).map(nameOf)) {
    const measure = measures.find((other) => other.field === field);
    if (!measure?.hasExtremes) throw new Error(`TEXT names ${quote(field)}, but AGG has no min or max of it`);
    if (measure.hasSum) throw new Error(`TEXT names ${quote(field)}, but its sum or mean needs numbers`);
    measure.isText = true;
  }
  const fields = [...new Set([...by, ...measures.map(({ field }) => field)])];
  const signature = JSON.stringify([BY ?? '', AGG ?? '', ...(TEXT ? [TEXT] : [])]);
  return { by, aggregates, measures, fields, signature };
}

export function queryOfSignature(signature: string): Query {
  const [BY, AGG, TEXT] = JSON.parse(signature) as string[];
  return readQuery({ BY, AGG, TEXT });
}

const MARK_NAMES = new Map([
  ['comma', ','],
  ['point', '.'],
  ['dot', '.'],
  ['space', ' '],
  ['apostrophe', "'"],
]);

function markOf(text: string = ''): string {
  return MARK_NAMES.get(text.toLowerCase()) ?? text;
}

export function readNotation({ DECIMAL, THOUSANDS, UNIT = '', EMPTY }: Variables): Notation {
  const thousands = markOf(THOUSANDS);
  const mark = markOf(DECIMAL) || (thousands === '.' ? ',' : '.');
  if (mark !== '.' && mark !== ',') throw new Error(`DECIMAL is ${quote(mark)}. It takes comma or point`);
  if (!['', ...MARK_NAMES.values()].includes(thousands))
    throw new Error(`THOUSANDS is ${quote(thousands)}. It takes comma, point, space or apostrophe`);
  if (thousands === mark) throw new Error('DECIMAL and THOUSANDS name the same mark. Change one of them');
  if (/\d|^[-+.,]+$/.test(UNIT))
    throw new Error(`UNIT is ${quote(UNIT)}. It takes a sign or a word, such as $ or kg`);
  const emptyWords = itemsOf('EMPTY', EMPTY).map(nameOf);
  const number = emptyWords.find((word) => NUMBER.test(word.replace(',', '.')));
  if (number !== undefined) throw new Error(`EMPTY has the number ${number}. It takes words, such as N/A`);
  return { mark, thousands, unit: UNIT.trim(), emptyWords };
}
