// Gives each URL's share of all accesses, in per cent. A line is a URL or, with `--env FIELD=7`,
// a log entry whose seventh field is one.

import type { Context, Emit, Stage } from '../src/base/module.ts';

/** The empty key sorts before every URL, so the total reaches the second stage first. */
const TOTAL = '';

/**
 * This replaces the separator between the stages. It sorts before any other character, so `--sort-values` changes
 * nothing.
 */
const URL_END = '\0';

/** Where the URL is in Apache's and nginx's logs, as in `host - user [date zone] "GET /url HTTP/1.1" 200 5`. */
const LOG_URL_FIELD = 7;
const DATE_AND_REQUEST = /(?<=^|[ \t])(\[[^[\]]*\])[ \t]+"(?:(.*?)(?<!\\)"(?=[ \t]|$))?/;
/**
 * Finds the URL in a request. With no protocol after it, a word must look like a URL, because probes send `HELP me`.
 */
const REQUEST_URL = /^[A-Za-z_-]+ +(?:([^ \t][^\t]*?) +HTTP\/[\d.]*|((?:[/*]|\w+:\/\/)[^\t]*?)) *$/;

let field: number | undefined;
let accesses = 0;

function countFields(text: string): number {
  return text.match(/[^ \t]+/g)?.length ?? 0;
}

/**
 * Returns the quoted request of a log line, if `wanted` is the field of its URL. A request that is cut short is empty.
 */
function requestAt(entry: string, wanted: number): string | undefined {
  const found = DATE_AND_REQUEST.exec(entry);
  if (found === null) return undefined;
  const [, date = '', request = ''] = found;
  const dateField = countFields(entry.slice(0, found.index)) + 1;
  const urlField = dateField + countFields(date) + 1;
  // Spaces in a user's name move the URL to the right of its usual place.
  const isMoved = wanted === LOG_URL_FIELD && dateField <= wanted && wanted < urlField;
  return wanted === urlField || isMoved ? request : undefined;
}

function urlOf(entry: string, wanted: number, context: Context): string | undefined {
  const request = requestAt(entry, wanted);
  if (request === undefined) {
    const text = entry.split(/[ \t]+/, wanted)[wanted - 1];
    if (text === undefined) context.count(`lines with no field ${wanted}`);
    return text;
  }
  const [, beforeProtocol, alone] = REQUEST_URL.exec(request) ?? [];
  const url = beforeProtocol ?? alone;
  if (url === undefined) context.count('skipped lines whose request has no URL');
  return url;
}

const countAccesses: Stage = {
  setup({ env: { FIELD: text } }: Context): void {
    if (text && !/^[1-9]\d*$/.test(text))
      throw new Error('FIELD must be the number of a field, counted from 1');
    field = text ? Number(text) : undefined;
    accesses = 0;
  },

  maple(line: string, emit: Emit, context: Context): void {
    const entry = line.trim();
    if (entry === '') return;
    const url = field === undefined ? entry : urlOf(entry, field, context);
    if (url === undefined) return;
    if (field === undefined && url.includes('\t'))
      throw new Error("the line has several fields. Name the URL's, as in --env FIELD=7");
    accesses++;
    emit(url, 1);
  },

  finish(emit: Emit): void {
    if (accesses > 0) emit(TOTAL, accesses);
  },

  combine: 'sum',
  juice: 'sum',
};

// All counts go to one key, whose values arrive in input order: the total, then the sorted URLs.
// So the result does not depend on how many juice tasks there are.
const divideByTotal: Stage = {
  maple(line: string, emit: Emit, { separator }: Context): void {
    emit(TOTAL, line.replace(separator, URL_END));
  },

  juice(_key: string, lines: Iterable<string>, emit: Emit): void {
    let total = 0;
    for (const line of lines) {
      const urlEnd = line.lastIndexOf(URL_END);
      const count = Number(line.slice(urlEnd + URL_END.length));
      if (urlEnd === 0) total = count;
      else emit(line.slice(0, urlEnd), ((100 * count) / total).toFixed(2));
    }
  },
};

export const stages: Stage[] = [countAccesses, divideByTotal];
