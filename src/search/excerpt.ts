// Picks the part of a snippet to show for a query, and marks the query's words in it.

import { WORD_PATTERN, foldWord } from '../../exe_src/index.ts';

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
    spans.push({ text: text.slice(match.start, (at = match.end)), isMatch: true });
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
  // Both ends move in to a space, if there is one near.
  const earliest = Math.max(0, Math.min(best.start - lead, text.length - length));
  const start = earliest === 0 ? 0 : Math.min(text.indexOf(' ', earliest) + 1 || best.start, best.start);
  const lastSpace = text.lastIndexOf(' ', start + length);
  const end = start + length < text.length && lastSpace > start + length - lead ? lastSpace : start + length;
  const gap = (isCut: boolean, mark: string): Span[] => (isCut ? [{ text: mark, isMatch: false }] : []);
  return [...gap(start > 0, '… '), ...spansOf(text, matches, start, end), ...gap(end < text.length, ' …')];
}
