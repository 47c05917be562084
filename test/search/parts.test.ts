// The hot loops of indexing and ranking, each against a plain version.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  Catalog,
  FieldWriter,
  findPostings,
  foldWord,
  formatCatalog,
  mergeDrafts,
  writeDraftWord,
} from '../../exe_src/search/index-format.ts';
import { WordScanner } from '../../exe_src/search/word-scanner.ts';
import { WordTable } from '../../exe_src/search/word-table.ts';
import { excerptOf } from '../../src/search/query.ts';
import { Ranking } from '../../src/search/searcher.ts';
import { wordsOf } from './reference.ts';

const SEEDED = { seed: 6, numRuns: 200 };

function draftOf(word: string, ids: number[]): Buffer {
  const writer = new FieldWriter();
  writeDraftWord(writer, Buffer.from(word), Uint32Array.from(ids));
  return writer.take();
}

test('the scanner finds the words of any bytes, wherever their chunks end', async () => {
  const piece = fc.oneof(
    fc.string({ unit: 'binary', maxLength: 4 }).map((text) => Buffer.from(text)),
    fc
      .constantFrom('Ab1', ' ', 'É', 'E\u0301', 'I\u0307', 'J\u030c', 'ΟΔΟΣ', '語', '𐐀', '—')
      .map((text) => Buffer.from(text)),
    fc
      .constantFrom('c1a1', 'e081a1', 'eda080', 'f4908080', 'f8', 'e8aa', 'f090', '80')
      .map((hex) => Buffer.from(hex, 'hex')),
  );
  const found = new Set<string>();
  const scanner = new WordScanner((word, length) =>
    found.add(foldWord(Buffer.from(word.subarray(0, length)).toString())),
  );
  await fc.assert(
    fc.property(fc.array(piece, { size: 'medium' }), fc.integer({ min: 1, max: 9 }), (pieces, chunkBytes) => {
      const bytes = Buffer.concat(pieces);
      found.clear();
      for (let at = 0; at < bytes.length; at += chunkBytes) scanner.scan(bytes.subarray(at, at + chunkBytes));
      scanner.finish();
      expect(found).toEqual(wordsOf(bytes.toString()));
    }),
    SEEDED,
  );
});

test('the table tells apart words of one hash, and goes on with a document after a drain', () => {
  const table = new WordTable();
  const add = (text: string) =>
    text.split(' ').forEach((word) => table.add(Buffer.from(word), word.length, 7));
  const drain = () => {
    const { count, spellingOf, idsOf } = table.drain();
    return Array.from({ length: count }, (_, word) => `${spellingOf(word)}:${idsOf(word)}`);
  };
  table.startDocument(0);
  add('ab a abc ab');
  table.startDocument(9);
  table.startDocument(4);
  add('a b a');
  expect(drain()).toEqual(['ab:0', 'a:0,4', 'abc:0', 'b:4']);
  add('b');
  expect(drain()).toEqual(['b:4']);
});

test('a block is the same however its postings were spread over drafts', async () => {
  const ids = fc.array(fc.oneof(fc.nat(40), fc.nat(9_999_999)), { minLength: 1 });
  await fc.assert(
    fc.property(ids, ids, (some, others) => {
      const all = [...new Set([...some, ...others])].sort((a, b) => a - b);
      const spread = mergeDrafts([draftOf('é', some), draftOf('a', [1]), draftOf('é', others)]);
      expect(spread).toEqual(mergeDrafts([draftOf('a', [1]), draftOf('é', all)]));
    }),
    SEEDED,
  );
});

test('any slice of a ranking equals that of a sort', async () => {
  const idLimit = 200;
  const lists = fc.array(fc.uniqueArray(fc.nat(idLimit - 1), { minLength: 1, maxLength: 150, size: 'max' }), {
    maxLength: 20,
  });
  await fc.assert(
    fc.property(lists, fc.nat(idLimit), (postings, from) => {
      const ranking = new Ranking(idLimit);
      for (const ids of postings) ranking.add(findPostings(mergeDrafts([draftOf('w', ids)]), 'w'));
      const all = Array.from({ length: idLimit }, (_, id) => ({
        id,
        score: postings.filter((ids) => ids.includes(id)).length,
      }))
        .filter(({ score }) => score > 0)
        .sort((a, b) => b.score - a.score);
      expect(ranking.slice(from, from + 10)).toEqual({ total: all.length, hits: all.slice(from, from + 10) });
    }),
    SEEDED,
  );
});

test('the catalog finds each file in any order, and no other', async () => {
  await fc.assert(
    fc.property(fc.uniqueArray(fc.string({ unit: 'binary' }), { minLength: 1 }), ([absent, ...files]) => {
      const entries = files.map((file, id) => [file, id, `\n${id}`]);
      const catalog = new Catalog(Buffer.from(formatCatalog({ shards: 1, wordBlocks: 1 }, entries)));
      expect([...files, absent].map((file) => catalog.find(file))).toEqual([...entries, undefined]);
    }),
    SEEDED,
  );
});

test('an excerpt is cut at spaces, around the most of the words', () => {
  const filler = 'lorem ipsum '.repeat(20);
  const show = (text: string, words: string[]) =>
    excerptOf(text, words, 40)
      .map((span) => (span.isMatch ? `[${span.text}]` : span.text))
      .join('');
  expect(show(`maple ${filler}MAPLE\n\nsyrup maples ${filler}`, ['maple', 'syrup'])).toBe(
    '… ipsum [MAPLE] [syrup] maples lorem ipsum …',
  );
  expect(show(filler, ['maple'])).toBe('lorem ipsum lorem ipsum lorem ipsum …');
  expect(show(' A maple. ', ['maple'])).toBe('A [maple].');
});
