// Search by brute force, written from the manual and sharing no code with the product.

export type Texts = Record<string, string>;

export function wordsOf(text: string): Set<string> {
  const runs = text.split(/[^\p{L}\p{M}\p{N}]+/u).filter(Boolean);
  return new Set(runs.map((run) => run.normalize('NFC').toLowerCase().normalize('NFC')));
}

function snippetOf(text: string): string {
  // A streaming decoder holds back a character that is cut off.
  return new TextDecoder('utf-8', { ignoreBOM: true }).decode(Buffer.from(text).subarray(0, 2048), {
    stream: true,
  });
}

/** Every result, in order. */
export function bruteForce(texts: Texts, query: string) {
  const wanted = [...wordsOf(query)];
  return Object.entries(texts)
    .map(([file, text]) => {
      const held = wordsOf(text);
      return {
        relevance: wanted.filter((word) => held.has(word)).length / wanted.length,
        file,
        snippet: snippetOf(text),
      };
    })
    .filter(({ relevance }) => relevance > 0)
    .sort((a, b) => b.relevance - a.relevance || Buffer.compare(Buffer.from(a.file), Buffer.from(b.file)))
    .map((result, position) => ({ position, ...result }));
}

export function expectedPage(texts: Texts, query: string, page = 1) {
  const all = bruteForce(texts, query);
  return {
    total: all.length,
    page,
    pages: Math.ceil(all.length / 10),
    results: all.slice(10 * page - 10, 10 * page),
  };
}

/** Each holds `every`, its own `onlyN`, and `modK` for each K up to 7 that divides N. */
export function numberedTexts(count: number): Texts {
  const entries = Array.from({ length: count }, (_, n) => {
    const divisors = [2, 3, 4, 5, 6, 7].filter((k) => n % k === 0).map((k) => `mod${k}`);
    return [`part-${n % 3}/${n}.txt`, `Every only${n}, ${divisors.join(' ')}.\n`];
  });
  return Object.fromEntries(entries);
}
