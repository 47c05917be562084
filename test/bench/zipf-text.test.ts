// The generated text is repeatable, well formed, and distributed as the benchmark says it is.

import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { writeZipfText } from '../../src/cli/bench/zipf-text.ts';

const SIZE_BYTES = 4 * 2 ** 20;
const folder = mkdtempSync(join(tmpdir(), 'maplejuice-zipf-'));
let text = '';
let words: string[] = [];
let reported = { bytes: 0, words: 0 };

function generate(sizeBytes: number, seed: number) {
  const path = join(folder, 'text');
  return { size: writeZipfText(path, sizeBytes, seed), text: readFileSync(path, 'latin1') };
}

beforeAll(() => {
  ({ text, size: reported } = generate(SIZE_BYTES, 7));
  words = text.trimEnd().split(/[ \n]/);
});

afterAll(() => rmSync(folder, { recursive: true }));

test('a seed gives the same text again, and another seed gives another', () => {
  expect(text.startsWith(generate(SIZE_BYTES / 4, 7).text)).toBe(true);
  expect(text.startsWith(generate(SIZE_BYTES / 4, 8).text)).toBe(false);
});

test('it fills the size with whole lines of 8 to 16 words, and reports what it wrote', () => {
  expect(reported).toEqual({ bytes: text.length, words: words.length });
  expect(text.length).toBeLessThanOrEqual(SIZE_BYTES);
  expect(text.length).toBeGreaterThan(SIZE_BYTES - 256);
  expect(text.replace(/^[a-z]+( [a-z]+){7,15}\n/gm, '')).toBe('');
});

test('frequency falls with rank by the exponent 1.05, over a million ranks', () => {
  const counts = new Map<string, number>();
  for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  const ranked = [...counts.values()].sort((a, b) => b - a);
  const weights = Array.from({ length: 1_000_000 }, (_, index) => (index + 1) ** -1.05);
  const total = weights.reduce((sum, weight) => sum + weight);
  const expected = weights.map((weight) => (weight / total) * words.length);
  for (const rank of [1, 10, 100, 1000]) expect(ranked[rank - 1] / expected[rank - 1]).toBeCloseTo(1, 1);
  const expectedDistinct = expected.reduce((sum, count) => sum + 1 - Math.exp(-count), 0);
  expect(Math.abs(counts.size / expectedDistinct - 1)).toBeLessThan(0.01);
});

test('words take about 5.5 bytes, and a few are long', () => {
  expect(text.length / words.length).toBeGreaterThan(5.4);
  expect(text.length / words.length).toBeLessThan(5.6);
  const longShare = words.filter((word) => word.length >= 12).length / words.length;
  expect(longShare).toBeGreaterThan(0.001);
  expect(longShare).toBeLessThan(0.02);
});
