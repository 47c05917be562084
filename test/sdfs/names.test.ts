import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { inBatches } from '../../src/sdfs/batches.ts';
import { MAX_BATCH_BYTES, deleteFiles } from '../../src/sdfs/methods.ts';
import { compareNames, fileName, folderName } from '../../src/sdfs/names.ts';
import { NameIndex } from '../../src/sdfs/state/name-index.ts';

const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));

test.each([
  ['/a//b/', 'a/b'],
  ['./a/./b', 'a/b'],
  ['..a/b../...', '..a/b../...'],
  [' spaced \\ "é😀" ', ' spaced \\ "é😀" '],
  ['é'.repeat(512), 'é'.repeat(512)],
])('%j is spelled %j', (text, name) => {
  expect(fileName(text)).toBe(name);
});

test.each([
  ['a/../b', '".." as a part'],
  ['..', '".." as a part'],
  ['a\nb', 'control character'],
  ['a\u009bb', 'control character'],
  ['a\ud800', 'not valid Unicode'],
  [`${'é'.repeat(512)}x`, '1025 bytes long'],
  ['/', 'the root'],
  ['', 'the root'],
])('%j is refused, in a message without control characters', (text, cause) => {
  expect(() => fileName(text)).toThrow(cause);
  expect(() => fileName(text)).toThrow(/^\P{Cc}*$/u);
});

test('the root is a folder', () => {
  expect(['', '/', '.', './/'].map(folderName)).toEqual(['', '', '', '']);
});

test('names are in the order of their UTF-8 bytes', async () => {
  const name = fc.string({ unit: fc.constantFrom('a', '/', 'é', '\ud7ff', '\ue000', '\uffff', '😀', '𐀀') });
  const property = fc.property(name, name, (a, b) => Math.sign(compareNames(a, b)) === byBytes(a, b));
  await fc.assert(property, { seed: 1, numRuns: 2000 });
});

test('the index matches a sorted list while its leaves split and empty', async () => {
  const index = new NameIndex();
  const names = new Set(
    Array.from(await fc.sample(fc.nat(20_000), { seed: 2, numRuns: 8000, unbiased: true }), String),
  );
  for (const name of names) index.add({ name });
  for (const name of [...names].filter((each) => /^[2-6]|7$/.test(each))) {
    index.remove(index.get(name));
    names.delete(name);
  }
  const sorted = [...names].sort(byBytes);
  expect(index.all().map(({ name }) => name)).toEqual(sorted);
  for (const [prefix, start] of [
    ['1', '1'],
    ['1', '15'],
    ['19', '0'],
    ['3', '3'],
    ['', '2'],
    ['7', '8'],
  ]) {
    const expected = sorted.filter((name) => name.startsWith(prefix) && name >= start);
    expect([...index.withPrefix(prefix, start)].map(({ name }) => name)).toEqual(expected);
  }
});

test('batches hold every item, and each fits a request', () => {
  const names = Array.from({ length: 1000 }, (_, n) => `${n}${'"'.repeat(1000)}`);
  const fits = (batch) => deleteFiles.request.safeParse({ requestId: 'r', names: batch }).success;
  const batches = [...inBatches(names)];
  expect(batches.flat()).toEqual(names);
  expect(batches.map(fits)).toEqual([true, true, true]);
  expect(fits(names)).toBe(false);
  expect(MAX_BATCH_BYTES).toBeLessThan(1024 * 1024);
});
