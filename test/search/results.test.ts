// What a search finds, from the command that indexes to the master's answer.

import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import * as fc from 'fast-check';
import { afterAll, afterEach, expect, test } from 'vitest';
import { expectedPage } from './reference.ts';
import { Service } from './service.ts';

const service = new Service();
afterEach(() => service.stopShards());
afterAll(() => service.close());

const filesOf = async (query: string) => (await service.search(query)).results.map(({ file }) => file);

test('every page equals a brute-force search, for random corpora, queries and numbers of shards', async () => {
  const word = fc.oneof(
    fc.constantFrom(
      'the',
      'The',
      'of',
      'café',
      'CAFE\u0301',
      'straße',
      'ΟΔΟΣ',
      'οδος',
      '日本語',
      'x2',
      '𐐀',
      'हिन्दी',
    ),
    fc.nat(300).map((n) => `w${n}`),
  );
  const gap = fc.constantFrom(' ', '\n', '\r\n', '\t', ', ', '_', '—', '\u0001', '😀', `${'·'.repeat(700)} `);
  const text = (maxLength: number) =>
    fc.array(fc.tuple(word, gap), { maxLength, size: 'max' }).map((pairs) => pairs.flat().join(''));
  // Byte order differs here both from a walk of the folders and from UTF-16's order.
  const start = fc.constantFrom('a/', 'a.', 'a-', 'B', 'ｚ', '𐐀', 'new\nline', 'tab\t');
  const name = fc.tuple(start, fc.nat(99)).map((parts) => parts.join(''));
  const corpus = fc.dictionary(name, text(30), { minKeys: 40, maxKeys: 150, size: 'max' });
  const queries = fc.array(
    text(6).filter((query) => query !== '' && query.length < 2000),
    { minLength: 8, maxLength: 8 },
  );
  await fc.assert(
    fc.asyncProperty(corpus, queries, fc.integer({ min: 1, max: 5 }), async (texts, asked, shards) => {
      await service.stopShards();
      await service.serve(await service.index(texts, shards, ['--maples', '3', '--juices', '2']));
      for (const query of asked) {
        for (let page = 1, pages = 1; page <= pages + 1; page++) {
          const expected = expectedPage(texts, query, page);
          expect(await service.search(query, page)).toEqual(expected);
          pages = expected.pages;
        }
      }
    }),
    { seed: 6, numRuns: 4, endOnFailure: true },
  );
});

test('a document is found however it was saved, and however large it is', async () => {
  const text = 'Crème brûlée\r\nwith maple';
  // More distinct words than a task holds at once.
  const large = `maple ${Array.from({ length: 600_000 }, (_, n) => `n${n.toString(36)}`).join(' ')} maple last`;
  const files = {
    plain: text,
    bom: `\ufeff${text}`,
    utf16: Buffer.from(`\ufeff${text}`, 'utf16le'),
    gzip: gzipSync(text),
    large,
    long: `${'x'.repeat(1024)} ${'y'.repeat(100_000)} after`,
  };
  await service.serve(await service.index(files, 2));
  const { results } = await service.search('BRÛLÉE');
  expect(results.map(({ file, snippet }) => [file, snippet])).toEqual(
    ['bom', 'gzip', 'plain', 'utf16'].map((file) => [file, text]),
  );
  expect((await service.search(`n0 n${(599_999).toString(36)} maple last`)).results[0]).toMatchObject({
    file: 'large',
    relevance: 1,
  });
  expect(await filesOf('x'.repeat(1024))).toEqual(['long']);
  expect(await filesOf('after')).toEqual(['long']);
  expect(await filesOf('y'.repeat(1024))).toEqual([]);
});

test('--encoding converts the documents', async () => {
  await service.serve(
    await service.index({ old: Buffer.from('café', 'latin1') }, 1, ['--encoding', 'latin1']),
  );
  expect((await service.search('CAFÉ')).results).toEqual([
    { position: 0, relevance: 1, file: 'old', snippet: 'café' },
  ]);
});

// Never make this fixture again: it stands for the indexes that users have.
test('an index of format 1 still opens', async () => {
  await service.serve(join(import.meta.dirname, 'fixtures/format-1'));
  expect(await service.search('Érable syrup')).toEqual({
    total: 2,
    page: 1,
    pages: 1,
    results: [
      { position: 0, relevance: 1, file: 'trees/maple.txt', snippet: 'Maple syrup: sirop d’érable.\n' },
      { position: 1, relevance: 0.5, file: 'pancakes.txt', snippet: 'Pancakes want SYRUP.\n' },
    ],
  });
  expect(await service.search('note', 2)).toMatchObject({
    total: 20,
    results: { length: 10, 0: { file: 'notes/20.txt' } },
  });
});
