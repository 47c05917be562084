// Gives each URL's share of all accesses, in per cent. A line is a URL or, with `--env FIELD=7`,
// a log entry whose seventh field is one.

import type { Context, Emit, Stage } from '../src/base/module.ts';

/** The empty key sorts before every URL, so the total reaches the second stage first. */
const TOTAL = '';

/** Stands for the separator between the stages. It sorts first, so `--sort-values` changes nothing. */
const URL_END = '\0';

let field: number | undefined;
let accesses = 0;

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
    const url = field === undefined ? entry : entry.split(/[ \t]+/, field)[field - 1];
    if (url === undefined) return context.count(`lines with no field ${field}`);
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
