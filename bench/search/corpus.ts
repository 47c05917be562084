// Seeded documents and queries for the search cases. The words follow Zipf's law, and the lengths vary widely.

import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KIB } from '../../src/base/index.ts';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import { LENGTH_OFFSET, SLOT_BYTES, inventVocabulary } from '../../src/cli/bench/vocabulary.ts';
import { writeZipfText } from '../../src/cli/bench/zipf-text.ts';

const SEED = 6;
const MEAN_DOCUMENT_BYTES = 2 * KIB;
const DOCUMENTS_PER_FOLDER = 1000;
const QUERIES = 200;

/** Each kind of query: how many words it has, and between which ranks of frequency they lie. */
const KINDS = {
  rare: { words: 2, from: 50_000, to: 200_000 },
  common: { words: 3, from: 0, to: 100 },
};

export type Queries = Record<keyof typeof KINDS, string[]>;

/** Their names sort as their numbers do. */
export function writeDocuments(folder: string, count: number): void {
  const random = new SeededRandom(SEED);
  const weights = Array.from({ length: count }, () => 0.1 - Math.log(1 - random.fraction()));
  writeZipfText(`${folder}.txt`, count * MEAN_DOCUMENT_BYTES, SEED);
  const text = readFileSync(`${folder}.txt`);
  rmSync(`${folder}.txt`);
  const bytesPerWeight = text.length / weights.reduce((sum, weight) => sum + weight, 0);
  let [start, goal] = [0, 0];
  for (const [number, weight] of weights.entries()) {
    const end =
      text.indexOf('\n', Math.max(start, Math.floor((goal += weight * bytesPerWeight)))) + 1 || text.length;
    const inner = join(folder, String(Math.floor(number / DOCUMENTS_PER_FOLDER)).padStart(5, '0'));
    if (number % DOCUMENTS_PER_FOLDER === 0) mkdirSync(inner, { recursive: true });
    writeFileSync(join(inner, `${String(number).padStart(8, '0')}.txt`), text.subarray(start, end));
    start = end;
  }
}

export function inventQueries(): Queries {
  const random = new SeededRandom(SEED);
  const slots = inventVocabulary(KINDS.rare.to);
  const wordAt = (start: number): string =>
    slots.toString('latin1', start, start + slots[start + LENGTH_OFFSET]!);
  const invent = ({ words, from, to }: (typeof KINDS)['rare']): string[] =>
    Array.from({ length: QUERIES }, () =>
      Array.from({ length: words }, () => wordAt(SLOT_BYTES * (from + random.below(to - from)))).join(' '),
    );
  return { rare: invent(KINDS.rare), common: invent(KINDS.common) };
}
