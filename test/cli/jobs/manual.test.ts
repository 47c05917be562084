// The modules that the manual shows do what it says of them.

import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { outputOf } from './shell.ts';

const MANUAL = readFileSync(new URL('../../../docs/modules.md', import.meta.url), 'utf8');

/** Each example opens with a comment that names its file. */
const EXAMPLES = Object.fromEntries(
  [...MANUAL.matchAll(/^```[jt]s\n\/\/ ([\w.]+).*\n([^]*?)^```/gm)].map(([, name, code]) => [name, code]),
);

test('gone.mjs', async () => {
  const files = { ...EXAMPLES, 'a.csv': 'id\n1\n2\n', 'b.jsonl': '{"id":2}\n' };
  expect(await outputOf('maplejuice run gone.mjs a.csv b.jsonl', files)).toBe('1\n');
});

test.each([
  ['count.mjs', 'b a\nb\n', 'a\t1\nb\t2\n'],
  ['top.mjs', 'a b c d e f g h i j\nZ, z!', `z\t2\n${'abcdefghi'.replace(/./g, '$&\t1\n')}`],
  ['initials.mjs', 'fig\n\napple\nfern\n', 'a\t1\nf\t2\n'],
  ['lengths.ts', 'fig\nplum\nyam\n', '3\t2\n4\t1\n'],
])('%s', async (name, text, result) => {
  expect(await outputOf(`maplejuice run ${name} in`, { ...EXAMPLES, in: text })).toBe(result);
});
