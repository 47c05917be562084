// How a command that is too large for one Raft entry is sent as several, and put together again on every node. Its
// long lists go ahead of it in parts, each of which is parsed as it arrives. What is still too large goes as pieces of
// text.

import { KIB, type Steps } from '../../base/index.ts';
import { slicesOf } from '../../sdfs/batches.ts';
import { itemsOfCommit, slicesOfCommits, type TaskCommit } from '../attempts.ts';
import type { JobCommand } from './state.ts';

/** A UTF-16 unit of JSON takes at most three bytes when it is quoted again, and an entry may have 1 MiB. */
const PIECE_LENGTH = 256 * KIB;
export const ITEMS_PER_PART = 2000;

/** Some items of a list. `path` has the names of the fields that lead to it. */
export interface ListPart {
  path: string[];
  items: unknown[];
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/**
 * Returns a copy in which the long lists are empty, and their parts. It looks inside no list but one of commits, since
 * one commit may have a run for each of very many files. `isCommits` says that the value itself is such a list.
 */
export function takeLongLists<Value>(value: Value, isCommits = false): { rest: Value; parts: ListPart[] } {
  const parts: ListPart[] = [];
  const stripCommits = (commits: TaskCommit[], path: string[]): unknown[] => {
    const partCount = parts.length;
    const short = commits.map((commit, index) =>
      itemsOfCommit(commit) > ITEMS_PER_PART
        ? (strip(commit, [...path, String(index)]) as TaskCommit)
        : commit,
    );
    const slices = slicesOfCommits(short);
    if (slices.length <= 1) return short;
    // The commits must be back in their list before their own parts can be put into them.
    parts.splice(partCount, 0, ...slices.map((items) => ({ path, items })));
    return [];
  };
  const strip = (field: unknown, path: string[]): unknown => {
    if (isRecord(field))
      return Object.fromEntries(
        Object.entries(field).map(([key, each]) => [key, strip(each, [...path, key])]),
      );
    if (!Array.isArray(field)) return field;
    if (path.length === 0 ? isCommits : path.at(-1) === 'commits')
      return stripCommits(field as TaskCommit[], path);
    if (field.length <= ITEMS_PER_PART) return field;
    for (const items of slicesOf(field, ITEMS_PER_PART)) parts.push({ path, items });
    return [];
  };
  return { rest: strip(value, []) as Value, parts };
}

/** Fills the lists that `takeLongLists` emptied. */
export function putListsBack<Value>(rest: Value, parts: readonly ListPart[]): Value {
  for (const { path, items } of parts) {
    const list = path.reduce<unknown>((field, key) => (field as Record<string, unknown>)[key], rest);
    (list as unknown[]).push(...items);
  }
  return rest;
}

/** The length of the value's JSON, to within a character for each part. */
export function* jsonLengthOf(value: unknown): Steps<number> {
  const { rest, parts } = takeLongLists(value);
  let length = JSON.stringify(rest).length;
  for (const { items } of parts) {
    length += JSON.stringify(items).length - 1;
    yield items.length;
  }
  return length;
}

/** Cuts a command's text into entries. They must be committed in order, with no other command's pieces among them. */
export function inPieces(command: JobCommand, pieceLength = PIECE_LENGTH): JobCommand[] {
  const json = JSON.stringify(command);
  const count = Math.ceil(json.length / pieceLength);
  if (count === 1) return [command];
  return Array.from({ length: count }, (_, index) => ({
    type: 'jobs.piece',
    index,
    count,
    text: json.slice(index * pieceLength, (index + 1) * pieceLength),
  }));
}

/**
 * The entries that carry a command, each made only when it is asked for. If there are several, they must be committed
 * in order, with those of no other such command among them.
 */
export function* entriesOf(
  command: JobCommand,
  pieceLength?: number,
): Generator<{ entry: JobCommand; isLast: boolean }, void> {
  const { rest, parts } = takeLongLists(command);
  for (const [index, part] of parts.entries()) {
    for (const entry of inPieces({ type: 'jobs.part', index, ...part }, pieceLength))
      yield { entry, isLast: false };
  }
  const last: JobCommand =
    parts.length === 0 ? command : { type: 'jobs.rest', partCount: parts.length, rest };
  const entries = inPieces(last, pieceLength);
  for (const entry of entries) yield { entry, isLast: entry === entries.at(-1) };
}
