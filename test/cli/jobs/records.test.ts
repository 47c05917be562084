// What a record and a key are, whatever the input's line ends and bytes.

import { expect, test } from 'vitest';
import { bytes, errorOf, lines, outputOf, succeed } from './shell.ts';

const MIB = 1024 * 1024;

test('with --newline any, LF, CRLF and CR each end a line, wherever the input is cut', async () => {
  const files = { in: 'fig\r\nfig\rfig\nfig' };
  // With as many tasks as bytes, there is a cut at every byte.
  expect(await outputOf('maplejuice run wordcount in --maples 16', files)).toBe('fig\t4\n');
  expect(await outputOf('maplejuice run --maple cat --juices 0 --newline any in --maples 16', files)).toBe(
    'fig\n'.repeat(4),
  );
});

test('with --newline lf, a CR is data', async () => {
  expect(await outputOf('maplejuice run sort in --newline lf', { in: 'b\rx\r\na\n' })).toBe('a\nb\rx\r\n');
});

test("a program's own CRLF ends its lines", async () => {
  const line = String.raw`maplejuice run --maple "printf 'a\t1\r\na\t2'" --juice sum in`;
  expect(await outputOf(line, { in: 'x' })).toBe('a\t3\n');
});

test.each([
  ['UTF-8', Buffer.from('\ufefffig\nfig\n')],
  ['UTF-16LE', Buffer.from('\ufefffig\r\nfig\r\n', 'utf16le')],
  ['UTF-16BE', Buffer.from('\ufefffig\nfig\n', 'utf16le').swap16()],
])('the byte order mark of %s is no part of the text, and overrides --encoding', async (_name, text) => {
  const line = 'maplejuice run wordcount in --maples 4 && maplejuice run wordcount in --encoding shift_jis';
  expect(await outputOf(line, { in: text })).toBe('fig\t2\nfig\t2\n');
});

test.each(['wordcount', String.raw`--maple "LC_ALL=C tr ' ' '\n' | LC_ALL=C sed 's/$/\t1/'" --juice sum`])(
  'bytes that are not UTF-8 pass through %s unchanged',
  async (programs) => {
    const outcome = await succeed(`maplejuice run ${programs} in`, {
      in: bytes('caf\xe9 caf\xe8 caf\xc3\xa9\n'),
    });
    expect(outcome.bytes).toEqual(bytes('caf\xc3\xa9\t1\ncaf\xe8\t1\ncaf\xe9\t1\n'));
  },
);

test.each([
  ['windows-1252', 'caf\xe9 \x80\n', 'café\t1\n€\t1\n'],
  ['Shift_JIS', '\x93\xfa\x96\x7b\n', '日本\t1\n'],
  ['utf-16le', 'a\0\n\0\n\x01', 'a\t1\nĊ\t1\n'],
  ['utf-8', 'a\xff\n', 'a\ufffd\t1\n'],
])('--encoding %s converts to UTF-8', async (encoding, text, counts) => {
  const line = `maplejuice run wordcount in --maples 3 --encoding ${encoding}`;
  expect((await succeed(line, { in: bytes(text) })).bytes).toEqual(Buffer.from(counts));
});

test('a line never continues into the next file, and empty files hold no record', async () => {
  const files = { a: 'a', empty: '', b: 'b' };
  expect(await outputOf('maplejuice run sort a empty b', files)).toBe('a\nb\n');
  expect(await outputOf('maplejuice run --maple false empty empty -o out && wc -c <out', files)).toBe('0\n');
});

test('a 3 MB line stays whole across 1 MB splits', async () => {
  const line = `maplejuice run --maple 'wc -lc | xargs' --juices 0 --maples 3 in`;
  expect(await outputOf(line, { in: `${'x'.repeat(3_000_000)}\n` })).toBe('1 3000001\n');
});

test('a line may be 64 MiB long, and a longer one fails at once with its place', async () => {
  const make = (size: number) => `{ echo ab; head -c ${size} /dev/zero; echo; } >long`;
  expect(await outputOf(`${make(64 * MIB)}; maplejuice run sort long | wc -c`)).toBe(`${64 * MIB + 4}\n`);
  const error = await errorOf(`${make(64 * MIB + 1)}; maplejuice run sort long`);
  expect(error).toMatch(/long has a line longer than 64.0 MiB, at byte 3\./);
  expect(error).toContain('after 1 attempt');
});

test('empty keys, empty lines and lines with no separator come back as they came', async () => {
  const files = { in: '\tv\n\nsolo\nk\ta\tb\na/b\t1\n' };
  expect(await outputOf('maplejuice run --maple cat --juice cat in', files)).toBe(
    '\tv\n\na/b\t1\nk\ta\tb\nsolo\n',
  );
});

test("the names of JavaScript's own properties are ordinary keys, files and counters", async () => {
  const module = `export function maple(line, emit, context) { emit(line, 1); context.count(context.file); }
    export const juice = 'sum';`;
  const line = `printf '__proto__\\nconstructor\\n' | tee constructor >__proto__
    maplejuice run m.mjs __proto__ constructor --json`;
  const { stdout, stderr } = await succeed(line, { 'm.mjs': module });
  expect(stdout).toBe('__proto__\t2\nconstructor\t2\n');
  expect(stderr).toContain('"counters":{"__proto__":2,"constructor":2}');
});

test('keys sort by their bytes, not as UTF-16', async () => {
  const files = { in: '🍕\t1\nＡ\t1\na b\t1\na\t1\nB\t1\n' };
  expect(await outputOf('maplejuice run --maple cat in | cut -f1', files)).toBe('B\na\na b\nＡ\n🍕\n');
});

test("a key's values keep their input order, unless --sort-values is given", async () => {
  const files = { in: 'k\t9\nk\t10\nj\tz\nk\tb\nk\tA\n' };
  const line = 'maplejuice run --maple cat --juice cat in --maples 3';
  expect(await outputOf(line, files)).toBe('j\tz\nk\t9\nk\t10\nk\tb\nk\tA\n');
  expect(await outputOf(`${line} --sort-values`, files)).toBe('j\tz\nk\t10\nk\t9\nk\tA\nk\tb\n');
});

test.each([
  [',', 'b,1\na\tx,2\nb,3\n', 'sum', 'a\tx,2\nb,4\n'],
  ['::', 'a:b::1\na:b::2\n', 'sum', 'a:b::3\n'],
  ['→', 'é→1\né→2.5\n', 'sum', 'é→3.5\n'],
  ['\\t', 'a\t1\na\t2\n', 'sum', 'a\t3\n'],
  ['', 'a\t2\na\t1\n', 'cat', 'a\t1\na\t2\n'],
])('--separator %j ends the key', async (separator, text, juice, result) => {
  const line = `maplejuice run --maple cat --juice ${juice} --separator '${separator}' in`;
  expect(await outputOf(line, { in: text })).toBe(result);
});

test("--header keeps each file's first line from the records, and gives it to every task", async () => {
  const files = { a: `\ufeffid,name\r\n${lines(3, (index) => `a${index}`)}`, b: 'other\nb0\n', c: 'only' };
  const tag = `'sed "s/$/ $MAPLEJUICE_HEADER/"'`;
  const line = `maplejuice run --maple ${tag} --juice ${tag} --header --maples 12 --juices 2 a b c`;
  expect(await outputOf(line, files)).toBe(
    `${lines(3, (index) => `a${index} id,name id,name`)}b0 other id,name\n`,
  );
});
