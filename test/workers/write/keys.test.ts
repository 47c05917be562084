// The names of files by key.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { NameFilter } from '../../../src/sdfs/input-rule.ts';
import { fileName } from '../../../src/sdfs/names.ts';
import { KeyNames, nameHashOf } from '../../../src/workers/write/keys.ts';

test.each([
  ['{key}.tsv', '2026-01-05', '2026-01-05.tsv'],
  ['{key}.tsv', 'Zürich', 'Zürich.tsv'],
  ['{key}.tsv', 'Acme, Inc.', 'Acme, Inc..tsv'],
  ['{key}.tsv', '', '%empty.tsv'],
  ['{key}.tsv', '../a/b', '%2E.%2Fa%2Fb.tsv'],
  ['{key}.tsv', "$&$'100%", "%24&%24'100%25.tsv"],
  ['{key}', '_SUCCESS', '%5FSUCCESS'],
  ['{key}/report.tsv', '..', '%2E%2E/report.tsv'],
  ['t={key}/{key}.csv', 'a\u202eb', 't=a%E2%80%AEb/a%E2%80%AEb.csv'],
  ['t={key}', '-5', 't=-5'],
])('%s with the key %j is %s', (template, key, name) => {
  expect(new KeyNames(template).nameOf(Buffer.from(key))).toBe(name);
});

test('a template cannot make the name of the marker', () => {
  expect(new KeyNames('_{key}').nameOf(Buffer.from('SUCCESS'))).toMatch(/^_SUCCESS~\w{24}$/);
});

const unit = fc
  .constantFrom(...'./_- %~25aAé\0\x7f\u0301😀', 'x'.repeat(97), 'é'.repeat(99), 'empty')
  .map((text) => Buffer.from(text));
const key = fc
  .array(fc.oneof({ weight: 9, arbitrary: unit }, fc.constant(Buffer.of(0xe9))), { maxLength: 5 })
  .map((units) => Buffer.concat(units));

test('every key has a name of its own, which SDFS takes and no job skips', async () => {
  const templates = fc.constantFrom('{key}', '{key}.tsv', `${'p'.repeat(150)}{key}-{key}`);
  const keys = fc.uniqueArray(key, {
    selector: (bytes) => bytes.toString('hex'),
    minLength: 60,
    maxLength: 90,
  });
  const { isHidden } = new NameFilter(undefined);
  const property = fc.property(templates, keys, (template, list) => {
    const names = list.flatMap((bytes, at) => new KeyNames(template).nameOf(bytes, at % 7 === 0));
    expect(new Set(names).size).toBe(list.length);
    const isBad = (name) =>
      fileName(name) !== name || /\/|^-/.test(name) || isHidden(name) || Buffer.byteLength(name) > 255;
    expect(names.filter(isBad)).toEqual([]);
  });
  await fc.assert(property, { seed: 19, numRuns: 60 });
});

test.each([
  ['Zürich', 'zu\u0308RICH'],
  ['straße', 'STRASSE'],
  ['οδος', 'ΟΔΟΣ'],
])('the hashes of %s and %s agree in their first halves only', (a, b) => {
  expect(nameHashOf(a).slice(0, 8)).toBe(nameHashOf(b).slice(0, 8));
  expect(nameHashOf(a)).not.toBe(nameHashOf(b));
});
