// Finds the fields of a query in each batch, and explains those that are missing.
//
// A CSV or Parquet file says which fields it has, so a maple can refuse it. A row of JSON Lines may leave any field out,
// and only the juice can tell that no row of the job has one. For that each maple task writes a note.

import type { RowBatch } from '../../src/base/module.ts';
import { quote, type Query } from './query.ts';

const MAX_LISTED_FIELDS = 30;
const MAX_NEAR_MISSES = 3;
const MAX_COMPARED_CHARACTERS = 100;

const TAKE_AS_EMPTY = 'To take a missing field as empty, add --env MISSING=empty';

interface Found {
  /** The column of each BY field and then of each measure, or -1. */
  columns: number[];
  /** Set if the rows cannot be used. */
  problem?: string;
}

interface Note {
  unseen: string[];
  allowsMissing: boolean;
}

function plain(name: string): string {
  return name
    .normalize('NFKD')
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, '');
}

/** How many characters must be added, removed, changed or swapped. */
function editDistance(a: string, b: string): number {
  let beforeLast: number[] = [];
  let last = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      const isSwap = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      const changed = (last[j - 1] as number) + Number(a[i - 1] !== b[j - 1]);
      const swapped = isSwap ? (beforeLast[j - 2] as number) + 1 : Infinity;
      row.push(Math.min((last[j] as number) + 1, (row[j - 1] as number) + 1, changed, swapped));
    }
    [beforeLast, last] = [last, row];
  }
  return last[b.length] as number;
}

function nearMisses(name: string, fields: readonly string[]): string[] {
  const wanted = plain(name).slice(0, MAX_COMPARED_CHARACTERS);
  const limit = Math.min(2, Math.floor(wanted.length / 3));
  const distanceOf = (other: string): number => {
    const distance = Math.abs(other.length - wanted.length) > limit ? Infinity : editDistance(wanted, other);
    return wanted.length > 2 && other.includes(wanted) ? Math.min(distance, limit) : distance;
  };
  return fields
    .map((field) => ({ field, distance: distanceOf(plain(field).slice(0, MAX_COMPARED_CHARACTERS)) }))
    .filter(({ distance }) => distance <= limit)
    .sort((a, b) => a.distance - b.distance)
    .slice(0, MAX_NEAR_MISSES)
    .map(({ field }) => field);
}

function listOf(fields: readonly string[]): string {
  const more = fields.length - MAX_LISTED_FIELDS;
  return fields.slice(0, MAX_LISTED_FIELDS).map(quote).join(', ') + (more > 0 ? ` and ${more} more` : '');
}

function adviceFor(name: string, fields: readonly string[]): string {
  const near = nearMisses(name, fields);
  const guess = near.length > 0 ? `Did you mean ${near.map(quote).join(' or ')}? ` : '';
  return guess + TAKE_AS_EMPTY;
}

export class FieldFinder {
  hasRows = false;
  readonly #names: string[];
  readonly #allowsMissing: boolean;
  readonly #unseen: Set<string>;
  readonly #found = new WeakMap<readonly string[], Found & Pick<RowBatch, 'fileFields'>>();

  constructor({ by, measures, fields }: Query, allowsMissing: boolean) {
    this.#names = [...by, ...measures.map(({ field }) => field)];
    this.#allowsMissing = allowsMissing;
    this.#unseen = new Set(fields);
  }

  find(rows: RowBatch): Found {
    const { fields, fileFields } = rows;
    const known = this.#found.get(fields);
    if (known !== undefined && known.fileFields === fileFields) return known;
    this.hasRows = true;
    const has = new Set(fileFields ?? fields);
    const columnOf = new Map(fields.map((name, column) => [name, column]));
    const columns = this.#names.map((name) => columnOf.get(name) ?? -1);
    for (const name of fields) if (has.has(name)) this.#unseen.delete(name);
    const found = { columns, fileFields, problem: fileFields && this.#problemOf(fileFields, has, columns) };
    this.#found.set(fields, found);
    return found;
  }

  note(): string {
    const note: Note = { unseen: [...this.#unseen], allowsMissing: this.#allowsMissing };
    return JSON.stringify(note);
  }

  #problemOf(fileFields: readonly string[], has: Set<string>, columns: number[]): string | undefined {
    const leftOut = this.#names.find((name, index) => has.has(name) && columns[index] === -1);
    if (leftOut !== undefined) return `--select leaves out the field ${quote(leftOut)}. Remove --select`;
    const missing = this.#names.find((name) => !has.has(name));
    if (missing === undefined || this.#allowsMissing) return undefined;
    const found = `The file has no field ${quote(missing)}. Its fields are ${listOf(fileFields)}.`;
    return `${found} ${adviceFor(missing, fileFields)}`;
  }
}

/** Returns the fields that no task has seen, if that is allowed. Otherwise it throws. */
export function checkNotes(query: Query, notes: Iterable<string>): string[] {
  let { fields } = query;
  let isAllowed = true;
  for (const text of notes) {
    const { unseen, allowsMissing } = JSON.parse(text) as Note;
    const stillUnseen = new Set(unseen);
    fields = fields.filter((field) => stillUnseen.has(field));
    isAllowed &&= allowsMissing;
  }
  if (fields.length === 0 || isAllowed) return fields;
  throw new Error(
    `no row has the field ${listOf(fields)}. Check its spelling and its case. ${TAKE_AS_EMPTY}`,
  );
}
