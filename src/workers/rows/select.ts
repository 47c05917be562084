// How `select` finds its fields in a file. If the file lacks one, it is refused, or with `allowMissing` the field is null.

import { quote } from '../../base/index.ts';
import type { RowSettings } from '../task.ts';
import { NULL, type BadRow, type Cells } from './source.ts';

const MAX_LISTED_FIELDS = 20;
const MAX_NEAR_MISSES = 3;
const MAX_COMPARED_CHARACTERS = 100;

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

/**
 * Gives a file's names with the letter case in which the job asks for them, so that `Amount` in one file and `amount` in
 * another are one field. A name stays as it is if that could mix two fields up.
 */
export function respelled(
  names: readonly string[],
  { select = [], required = [] }: RowSettings,
): readonly string[] {
  const wanted = new Set([...select, ...required]);
  if (wanted.size === 0) return names;
  const folded = (name: string): string => name.normalize().toLowerCase();
  const [own, asked] = [Map.groupBy(names, folded), Map.groupBy(wanted, folded)];
  return names.map((name) => {
    const [only = name, other] = asked.get(folded(name)) ?? [];
    return other === undefined && own.get(folded(name))?.length === 1 ? only : name;
  });
}

/** The fields to read from a file that has `names`. For a field that it must have, `refuse` gets "has no field...". */
export function selectedFields(
  names: readonly string[],
  { select, allowMissing }: RowSettings,
  refuse: (problem: string) => Error,
): readonly string[] {
  if (select === undefined) return names;
  const known = new Set(names);
  const missing = select.find((name) => !known.has(name));
  if (missing === undefined) return select;
  if (allowMissing) return select.filter((name) => known.has(name));
  const more = names.length - MAX_LISTED_FIELDS;
  const listed =
    names.slice(0, MAX_LISTED_FIELDS).map(quote).join(', ') + (more > 0 ? ` and ${more} more` : '');
  const near = nearMisses(missing, names).map(quote);
  throw refuse(
    `has no field ${quote(missing)}. Its fields are ${listed}. ` +
      (near.length > 0 ? `Did you mean ${near.join(' or ')}? ` : '') +
      'Correct the name in --select or --env, or add --allow-missing to take the field as empty.',
  );
}

function withAllFields(cells: Cells, fields: readonly string[]): Cells {
  const [ownWidth, width] = [cells.fields.length, fields.length];
  if (ownWidth === width) return cells;
  const { length, bytes } = cells;
  const bounds = new Uint32Array(2 * length * width);
  const kinds = new Uint8Array(length * width).fill(NULL);
  const columnOf = new Map(fields.map((name, column) => [name, column]));
  for (const [ownColumn, name] of cells.fields.entries()) {
    let to = columnOf.get(name) as number;
    for (let from = ownColumn; to < kinds.length; from += ownWidth, to += width) {
      bounds[2 * to] = cells.bounds[2 * from] as number;
      bounds[2 * to + 1] = cells.bounds[2 * from + 1] as number;
      kinds[to] = cells.kinds[from] as number;
    }
  }
  return {
    length,
    fields,
    bytes,
    bounds,
    kinds,
    lineOf: (row) => cells.lineOf(row),
    recordOf: cells.recordOf?.bind(cells),
  };
}

/** Gives each row a null for each of `fields` that it lacks. */
export async function* padded(
  batches: AsyncIterable<Cells | BadRow>,
  fields: readonly string[],
): AsyncGenerator<Cells | BadRow> {
  for await (const found of batches) yield 'problem' in found ? found : withAllFields(found, fields);
}
