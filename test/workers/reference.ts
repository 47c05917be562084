// What the engine must give, written as plainly as possible, and awkward text to hold it against.

import * as fc from 'fast-check';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import type { Newline } from '../../src/workers/task.ts';

export const BOM = '\xef\xbb\xbf';

export function compare(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

export function linesOf(text: string, newline: Newline = 'auto'): string[] {
  const lines = text.split(newline === 'any' ? /\r\n|\r|\n/ : '\n');
  if (lines.at(-1) === '') lines.pop();
  return newline === 'auto' ? lines.map((line) => line.replace(/\r+$/, '')) : lines;
}

export function recordsOf(files: string[], newline: Newline = 'auto'): string[] {
  return files.flatMap((text) =>
    linesOf(
      text.startsWith(BOM) ? text.slice(BOM.length) : text,
      newline === 'auto' && !text.includes('\n') ? 'any' : newline,
    ),
  );
}

export function joinLines(lines: string[]): string {
  return lines.map((line) => `${line}\n`).join('');
}

/** Each key in order, with what follows it on each of its lines. */
export function groupsOf(lines: string[], separator: string): [key: string, tails: string[]][] {
  const keyOf = (line: string) => (separator === '' ? line : line.split(separator, 1)[0]!);
  return [...Map.groupBy(lines, keyOf)]
    .map(([key, group]): [string, string[]] => [key, group.map((line) => line.slice(key.length))])
    .sort(([a], [b]) => compare(a, b));
}

/** Where two texts first differ. Printing megabytes in full would take minutes. */
export function firstDifference(actual: string, expected: string): string | undefined {
  if (actual === expected) return undefined;
  let at = 0;
  while (actual[at] === expected[at]) at++;
  const near = (text: string) => JSON.stringify(text.slice(Math.max(0, at - 60), at + 60));
  return `at byte ${at}, ${near(actual)} should be ${near(expected)}`;
}

/** The lengths at which the kernel changes how it stores, hashes or compares a key, and their neighbours. */
const EDGE_LENGTHS = [0, 1, 2, 3, 6, 7, 8, 9, 11, 12, 14, 15, 16, 17, 24, 33, 48, 49, 56, 65];
/** Past a one-byte length, an index key, the smallest table and a block. */
const LONG_LENGTHS = [127, 128, 1023, 1024, 1025, 33_000, 70_000];

export const textShape = fc.record({
  seed: fc.nat(),
  lines: fc.constantFrom(1, 5, 60, 600, 3000),
  distinctKeys: fc.constantFrom(1, 3, 40, 3000),
  alphabet: fc.constantFrom('a', 'a\0', '\0\x01\x7f\x80\xff', 'ab:;\t \v\xc3\xa9', 'abcdefghijklmnop'),
  sharedBytes: fc.constantFrom(0, 0, 0, 6, 20, 100, 1100),
  hasLongWords: fc.boolean(),
  lineEnds: fc.constantFrom(['\n'], ['\r\n'], ['\n', '\r', '\r\n']),
});

export type TextShape = typeof textShape extends fc.Arbitrary<infer Shape> ? Shape : never;

export class RandomText {
  readonly #shape: TextShape;
  readonly #random: SeededRandom;
  readonly #keys: string[] = [];
  #longWordsLeft: number;

  constructor(shape: TextShape) {
    this.#shape = shape;
    this.#random = new SeededRandom(shape.seed);
    this.#longWordsLeft = shape.hasLongWords ? 6 : 0;
    const shared = this.#letters(shape.sharedBytes);
    // Most keys go on from part of an earlier one, so prefixes are shared to every depth.
    while (this.#keys.length < Math.min(shape.distinctKeys, shape.lines)) {
      const stem = this.pick([shared, ...this.#keys.slice(-3)]);
      const kept =
        this.below(50) === 0 ? this.below(stem.length + 1) : shared.length + this.pick(EDGE_LENGTHS);
      this.#keys.push(stem.slice(0, kept) + this.word());
    }
  }

  below(bound: number): number {
    return this.#random.below(bound);
  }

  pick<Choice>(choices: readonly Choice[]): Choice {
    return choices[this.below(choices.length)]!;
  }

  key(): string {
    return this.pick(this.#keys);
  }

  word(): string {
    const isLong = this.below(Math.ceil(this.#shape.lines / 4)) === 0 && this.#longWordsLeft-- > 0;
    return this.#letters(this.pick(isLong ? LONG_LENGTHS : EDGE_LENGTHS.slice(0, 2 + this.below(19))));
  }

  /** One to three files, some with a BOM, some without a last line end. */
  files(makeLine: () => string): string[] {
    const count = 1 + this.below(3);
    return Array.from({ length: count }, () => {
      const lines = Array.from({ length: Math.ceil(this.#shape.lines / count) }, makeLine);
      const last = lines.length - this.below(2);
      const ended = lines.map((line, index) =>
        index < last ? line + this.pick(this.#shape.lineEnds) : line,
      );
      return this.pick(['', '', BOM]) + ended.join('');
    });
  }

  #letters(length: number): string {
    return Array.from({ length }, () => this.#shape.alphabet[this.below(this.#shape.alphabet.length)]).join(
      '',
    );
  }
}

/** How a job is cut up, which must never show in its result. */
export const jobShape = fc.record({
  memoryBytes: fc.constantFrom(32 * 1024, 50_001, 300_000, 2 ** 24),
  maples: fc.constantFrom(1, 2, 3, 7, 20),
  juices: fc.constantFrom(1, 2, 5, 13),
  partitioner: fc.constantFrom('range' as const, 'hash' as const),
});
