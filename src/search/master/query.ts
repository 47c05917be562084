// What a query and its answer are, whichever way they travel, and which queries are refused.

import { MAX_WORD_BYTES, distinctWordsOf } from '../../../exe_src/index.ts';
import { UsageError, quote } from '../../base/index.ts';

export const MAX_QUERY_BYTES = 4096;

/** Over HTTP it is answered with its status. */
export class QueryError extends UsageError {
  readonly statusCode = 400;
}

export interface Query {
  /** Distinct, and folded. */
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
