// Turns lines of `source target` into each target's distinct sources, sorted. Each line is read by itself, so that
// the result does not depend on where the input is cut.

import type { Context, Emit, Options } from '../src/base/module.ts';

export const options: Options = { sortValues: true };

/** Matches two plain names with one blank between them. Nearly every line has this form, so it is tried first. */
const PLAIN_LINK = /^([^\s,;"#%]+)[ \t]([^\s,;"]+)$/;
/** Published link lists often start with comments, and a spreadsheet may note its delimiter or leave empty rows. */
const NO_LINK = /^(#|%[%\s]|%$|sep=.$|[\s,;]*$)/;
/** Matches a further field that may follow a link: a weight, a time, or the word for a missing one. */
const NUMBER = /^([-+.]?\d|(nan|-?inf(inity)?|n\/?a|null)$)/i;
/** Matches a field that starts a comment or NetworkX's attributes, after which the line is ignored. */
const REMARK = /^[#{]/;
const HEADER = /^(source target|src dst|from to)$/i;

const FIELD_PATTERNS: Record<string, RegExp> = {
  '\t': / *(?:"((?:[^"]|"")*)" *|([^\t]*))(?:\t\s*|$)/gy,
  ',': / *(?:"((?:[^"]|"")*)" *|([^,]*))(?:,|$)/gy,
  ';': / *(?:"((?:[^"]|"")*)" *|([^;]*))(?:;|$)/gy,
  ' ': /(?:"((?:[^"]|"")*)"|([^ \t]*))(?:[ \t]+|$)/gy,
};

let delimiter: string | undefined;
let positions: number[] | undefined;

export function setup({ env: { DELIMITER, FIELDS } }: Context): void {
  if (DELIMITER && !Object.hasOwn(FIELD_PATTERNS, DELIMITER))
    throw new Error('DELIMITER must be a comma, a semicolon, a space or a TAB');
  if (FIELDS && !/^[1-9]\d*,[1-9]\d*$/.test(FIELDS))
    throw new Error("FIELDS must be the numbers of the source's field and the target's, such as 1,2");
  delimiter = DELIMITER || undefined;
  positions = FIELDS ? FIELDS.split(',').map((number) => Number(number) - 1) : undefined;
}

function fieldsOf(line: string, candidate: string): string[] {
  const fields = Array.from(
    (candidate === ' ' ? line.trim() : line).matchAll(FIELD_PATTERNS[candidate] as RegExp),
    ([, quoted, bare = '']) => quoted?.replaceAll('""', '"') ?? bare.trim(),
  );
  return fields.slice(0, fields.findLastIndex((field) => field !== '') + 1);
}

function isLink(fields: string[]): boolean {
  if (!(positions ?? [0, 1]).every((position) => fields[position])) return false;
  const other = fields.slice(2).find((field) => field !== '' && !NUMBER.test(field));
  return positions !== undefined || other === undefined || REMARK.test(other);
}

/** Returns the line's fields under each delimiter that makes a link of it. */
function readingsOf(line: string, file: string = ''): string[][] {
  const readings = (...candidates: string[]): string[][] =>
    candidates.map((candidate) => fieldsOf(line, candidate)).filter(isLink);
  if (delimiter !== undefined) return readings(delimiter);
  const isCsvRow = /\.csv(\.\w+)?$/i.test(file) && /[,;]/.test(line);
  if (line.trim().includes('\t')) return isCsvRow ? readings('\t', ',') : readings('\t');
  // In `a, b` and in a CSV file, a space does not separate fields.
  if (isCsvRow || /^[^{#]*([,;] | [,;])/.test(line)) return readings(',', ';');
  // URLs hold commas and semicolons, but no spaces. So do the titles of a wiki, such as `Washington,_D.C.`.
  const [spaced] = readings(' ');
  const areUrls = spaced?.slice(0, 2).every((name) => name.includes('/'));
  if (spaced && (areUrls || !/[,;](?!_)/.test(line))) return [spaced];
  return [...(spaced ? [spaced] : []), ...readings(',', ';')];
}

function linkOf(line: string, context: Context): string[] {
  // The reading with more fields wins, because a weight confirms its delimiter, as in `a;b;0,5`.
  const [fields, runnerUp] = readingsOf(line, context.file).sort((a, b) => b.length - a.length);
  if (fields === undefined) {
    throw new Error(
      'each line must be a source and a target, parted by a TAB, a comma or spaces, and only numbers may follow. ' +
        'Skip a header with --header, or choose two fields, as in --env FIELDS=1,2',
    );
  }
  // In `Million 1,000,000`, what looks like a weight may be part of a name.
  const mayCutNumber = fields[0]?.includes(' ') && NUMBER.test(fields[1] ?? '');
  if (runnerUp !== undefined && (runnerUp.length === fields.length || mayCutNumber)) {
    throw new Error(
      `the source could be ${JSON.stringify(fields[0])} or ${JSON.stringify(runnerUp[0])}. ` +
        "Say what parts the fields, as in --env DELIMITER=, or --env 'DELIMITER= '",
    );
  }
  if (positions === undefined && fields.length > 2) context.count('lines whose further fields were ignored');
  return (positions ?? [0, 1]).map((position) => fields[position] as string);
}

export function maple(line: string, emit: Emit, context: Context): void {
  const plain = delimiter === undefined && positions === undefined ? PLAIN_LINK.exec(line) : null;
  if (plain === null && NO_LINK.test(line.trim())) return;
  const [source = '', target = ''] = plain?.slice(1) ?? linkOf(line, context);
  if (HEADER.test(`${source} ${target}`)) context.count('links that look like a header (see --header)');
  emit(target, source);
}

/** Joins names with spaces. If there are several, a name that holds a blank is quoted, to show where it ends. */
function listOf(names: string[]): string {
  if (names.length === 1) return names.join();
  return names.map((name) => (/[ \t]/.test(name) ? `"${name.replaceAll('"', '""')}"` : name)).join(' ');
}

export function juice(target: string, sortedSources: Iterable<string>, emit: Emit): void {
  const distinct: string[] = [];
  for (const source of sortedSources) if (source !== distinct.at(-1)) distinct.push(source);
  emit(target, listOf(distinct));
}
