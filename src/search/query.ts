// A query and its answer, whichever way they travel: which queries are refused, and which part of a result's snippet
// is shown for the query's words.

import { setImmediate } from 'node:timers/promises';
import { MAX_WORD_BYTES, WORD_PATTERN, distinctWordsOf, foldWord } from '../../exe_src/index.ts';
import { UsageError, quote } from '../base/index.ts';

export const MAX_QUERY_BYTES = 4096;

/** The HTTP server answers this error with its `statusCode`. */
export class QueryError extends UsageError {
  readonly statusCode = 400;
}

export interface Query {
  /** Each word appears once, folded as the index folds it. */
  words: string[];
  page: number;
}

export interface Result {
  position: number;
  relevance: number;
  file: string;
  snippet: string;
}

export interface Answer {
  total: number;
  page: number;
  pages: number;
  results: Result[];
}

export type Search = (query: Query) => Promise<Answer>;

export function parseQuery(text: string, pageText: string = ''): Query {
  if (text.trim() === '') throw new QueryError('The query is empty. Give one or more words.');
  if (Buffer.byteLength(text) > MAX_QUERY_BYTES)
    throw new QueryError(`The query is too long. It may have ${MAX_QUERY_BYTES} bytes.`);
  const words = distinctWordsOf(text);
  if (words.some((word) => Buffer.byteLength(word) > MAX_WORD_BYTES))
    throw new QueryError(
      `A word of the query is too long. Words of over ${MAX_WORD_BYTES} bytes are not indexed.`,
    );
  const page = Number(pageText.trim() || 1);
  if (!/^\+?\d*$/.test(pageText.trim()) || !Number.isSafeInteger(page) || page < 1)
    throw new QueryError(`The page must be a whole number from 1, not ${quote(pageText)}.`);
  return { words, page };
}

/** How much of an excerpt may come before its first match. */
const LEAD_SHARE = 1 / 4;

export interface Span {
  text: string;
  isMatch: boolean;
}

interface Match {
  word: string;
  start: number;
  end: number;
}

function matchesIn(text: string, words: string[]): Match[] {
  const wanted = new Set(words);
  return [...text.matchAll(WORD_PATTERN)]
    .map(({ 0: spelling, index }) => ({
      word: foldWord(spelling),
      start: index,
      end: index + spelling.length,
    }))
    .filter(({ word }) => wanted.has(word));
}

function spansOf(text: string, matches: Match[], start: number, end: number): Span[] {
  const spans: Span[] = [];
  let at = start;
  for (const match of matches.filter((each) => each.start >= start && each.end <= end)) {
    spans.push({ text: text.slice(at, match.start), isMatch: false });
    spans.push({ text: text.slice(match.start, match.end), isMatch: true });
    at = match.end;
  }
  return [...spans, { text: text.slice(at, end).toWellFormed(), isMatch: false }];
}

export function highlight(text: string, words: string[]): Span[] {
  return spansOf(text, matchesIn(text, words), 0, text.length);
}

/** One line of about `length` characters, from where the most of the words are close together. */
export function excerptOf(snippet: string, words: string[], length: number): Span[] {
  const text = snippet.replace(/\s+/g, ' ').trim();
  const matches = matchesIn(text, words);
  const lead = Math.floor(length * LEAD_SHARE);
  let best = { start: 0, variety: 0 };
  for (const [first, { start }] of matches.entries()) {
    const near = new Set<string>();
    for (let at = first; (matches[at]?.end ?? Infinity) <= start + length - lead; at++)
      near.add(matches[at]!.word);
    if (near.size > best.variety) best = { start, variety: near.size };
  }
  // Each end moves inwards to a space, if one is near, so that no word is cut.
  const earliest = Math.max(0, Math.min(best.start - lead, text.length - length));
  const start = earliest === 0 ? 0 : Math.min(text.indexOf(' ', earliest) + 1 || best.start, best.start);
  const lastSpace = text.lastIndexOf(' ', start + length);
  const end = start + length < text.length && lastSpace > start + length - lead ? lastSpace : start + length;
  const gap = (isCut: boolean, mark: string): Span[] => (isCut ? [{ text: mark, isMatch: false }] : []);
  return [...gap(start > 0, '… '), ...spansOf(text, matches, start, end), ...gap(end < text.length, ' …')];
}

const MAX_BUSY_MS = 2;

/** Yields to the event loop every few milliseconds, so that a query of many words does not hold up the others. */
export async function forEachYielding<Item>(
  items: Item[],
  visit: (item: Item) => void,
  signal?: AbortSignal,
): Promise<void> {
  let busySinceMs = performance.now();
  for (const item of items) {
    if (performance.now() - busySinceMs >= MAX_BUSY_MS) {
      await setImmediate(undefined, { signal });
      busySinceMs = performance.now();
    }
    visit(item);
  }
}
