// Compressed input is read to its end, or the job fails: no part is dropped in silence.

import { gzipSync, zstdCompressSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { bytes, errorOf, lines, outputOf } from './shell.ts';

/** `printf 'fig\n' | bzip2` */
const BZIP2_FIG = Buffer.from(
  '425a6839314159265359f86d1ba5000000c100001001a02000219a68334d30bc5dc914e14243e1b46e94',
  'hex',
);
const GZIP_FIG = gzipSync('fig\n');
const ZSTD_FIG = zstdCompressSync('fig\n');
const ZSTD_SKIPPABLE_FRAME = Buffer.from('502a4d180200000001ff', 'hex');

const COUNT = 'maplejuice run wordcount data --maples 4';

function joined(...parts: Buffer[]) {
  return { data: Buffer.concat(parts) };
}

describe.each([
  ['gzip', GZIP_FIG],
  ['zstd', ZSTD_FIG],
  ['bzip2', BZIP2_FIG],
])('%s', (format, fig) => {
  test('files joined with cat are all read, whatever their name', async () => {
    expect(await outputOf(COUNT, joined(fig, fig, fig))).toBe('fig\t3\n');
  });

  test.each([
    ['is cut short', fig.subarray(0, -3)],
    ['is cut at the start of its second part', fig.subarray(0, 2)],
    ['has text after its end', bytes('plum plum plum\n')],
    ['has more data after zeros', Buffer.concat([Buffer.alloc(200_000), fig])],
  ])('a file that %s fails the job', async (_name, tail) => {
    expect(await errorOf(COUNT, joined(fig, tail))).toContain(`data is damaged or cut short (${format}: `);
  });
});

test('zeros may pad a gzip file', async () => {
  expect(await outputOf(COUNT, joined(GZIP_FIG, Buffer.alloc(500_000)))).toBe('fig\t1\n');
});

test('many zstd frames are read, among the skippable ones that pzstd writes', async () => {
  const frames = Array.from({ length: 10_000 }, () => [ZSTD_SKIPPABLE_FRAME, ZSTD_FIG]).flat();
  expect(await outputOf(COUNT, joined(...frames))).toBe('fig\t10000\n');
});

test.each(['cat', 'head -n 1'])('a cut file publishes nothing, though %s exits 0', async (maple) => {
  const files = { 'log.gz': gzipSync(lines(200_000, (index) => index)).subarray(0, -100) };
  const line = `maplejuice run --maple '${maple}' log.gz -o out || { ls -A >&2; false; }`;
  expect(await errorOf(line, files)).toMatch(/log.gz is damaged or cut short[^]*--task maple-1\nlog.gz\n$/);
});

test('compressed text may be UTF-16, or have a header', async () => {
  const files = joined(gzipSync(Buffer.from('\ufeffname\r\nżółw\r\n', 'utf16le')));
  expect(await outputOf(`${COUNT} --header`, files)).toBe('żółw\t1\n');
});

test('text that only looks like an archive is text', async () => {
  expect(await outputOf('maplejuice run sort a.gz b.zip', { 'a.gz': 'BZh9\n', 'b.zip': 'PK\n' })).toBe(
    'BZh9\nPK\n',
  );
});

test.each([
  ['data is a zip archive', String.raw`printf 'PK\3\4rest'`],
  ['data is an xz archive', String.raw`printf '\3757zXZ\0rest'`],
  ['data is UTF-32 text', String.raw`printf '\377\376\0\0a\0\0\0'`],
  ['data is a tar archive', 'tar cf - in'],
  ['What data holds is a tar archive', 'tar czf - in'],
  ['What data holds is compressed again, with gzip', 'gzip <in | gzip'],
])('refusal: %s', async (message, make) => {
  expect(await errorOf(`${make} >data; ${COUNT}`, { in: 'fig\n' })).toContain(`${message}. Unpack`);
});
