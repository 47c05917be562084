// The totals of one group, for values of any size. The juice merges records into them, and the maple keeps in them the
// values that its table cannot take.

import { isEarlier } from './cells.ts';
import { Sum, isLess } from './decimals.ts';
import { envOption, listItem, quote, type Aggregate, type Measure } from './query.ts';
import { escapeText } from './records.ts';

/** Compares as the bytes of UTF-8 would. JavaScript's own order puts emoji before some other characters. */
function isTextLess(a: string, b: string): boolean {
  let at = 0;
  while (at < a.length && a.charCodeAt(at) === b.charCodeAt(at)) at++;
  return (a.codePointAt(at) ?? -1) < (b.codePointAt(at) ?? -1);
}

/** The least and the greatest of some values. Each is empty if there are none. */
class Extremes {
  min = '';
  max = '';
  readonly #isLess: (a: string, b: string) => boolean;

  constructor(order: (a: string, b: string) => boolean) {
    this.#isLess = order;
  }

  add(min: string, max: string): void {
    if (min === '') return;
    if (this.min === '' || this.#isLess(min, this.min)) this.min = min;
    if (this.max === '' || this.#isLess(this.max, max)) this.max = max;
  }
}

export class MeasureTotals {
  count = 0;
  readonly measure: Measure;
  readonly sum = new Sum();
  readonly numbers = new Extremes(isLess);
  readonly texts: Extremes;

  constructor(measure: Measure) {
    this.measure = measure;
    this.texts = new Extremes(measure.isText ? isTextLess : isEarlier);
  }

  add(value: { number: string } | { text: string }): void {
    const { hasSum, hasExtremes } = this.measure;
    this.count++;
    if ('number' in value) {
      if (hasSum) this.sum.add(value.number);
      if (hasExtremes) this.numbers.add(value.number, value.number);
    } else if (hasExtremes) {
      this.texts.add(value.text, value.text);
    }
  }

  clear(): void {
    this.count = 0;
    this.sum.clear();
    this.numbers.min = this.numbers.max = this.texts.min = this.texts.max = '';
  }

  json(kind: Aggregate['kind']): string {
    if (kind === 'count') return String(this.count);
    if (this.count === 0) return 'null';
    if (kind === 'sum') return this.sum.toString();
    if (kind === 'mean' || kind === 'avg') return this.sum.mean(this.count);
    if (this.texts.min === '') return this.numbers[kind];
    if (this.numbers.min === '') return JSON.stringify(this.texts[kind]);
    const { field } = this.measure;
    throw new Error(
      `the field ${quote(field)} has both numbers, such as ${quote(this.numbers.min)}, and dates, such as ` +
        `${quote(this.texts.min)}. To compare it as text, add ${envOption('TEXT', listItem(field))}`,
    );
  }
}

/** The cells of a record from the count of rows on, each after a TAB. */
export function writeTotals(rows: number, totals: MeasureTotals[]): string {
  let numberCells = `\t${rows}`;
  let textCells = '';
  for (const { measure, count, sum, numbers, texts } of totals) {
    numberCells += measure.hasSum ? `\t${count}\t${sum.toString()}` : `\t${count}`;
    if (!measure.hasExtremes) continue;
    numberCells += `\t${numbers.min}\t${numbers.max}`;
    textCells += `\t${escapeText(texts.min)}\t${escapeText(texts.max)}`;
  }
  return numberCells + textCells;
}
