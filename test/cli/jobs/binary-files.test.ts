// A file that is not text reaches an executable byte for byte.

import { createHash } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { bytes, errorOf, outputOf } from './shell.ts';

const PNG = bytes(`\x89PNG\r\n\x1a\n\0\0\0\rIHDR${'\xfe\r\n\0\r'.repeat(40_000)}`);
const PDF = bytes('%PDF-1.4\r\n1 0 obj\r\n%%EOF');
const ZIP = bytes('PK\x03\x04\x14\0\r\n\xff');

function digestsOf(...contents: (Buffer | string)[]): string {
  return contents.map((content) => `${createHash('sha256').update(content).digest('hex')}  -\n`).join('');
}

test.each([
  "--maple 'sha256sum <' --no-split --call file",
  '--maple sha256sum --no-split',
  '--maple sha256sum --maples 1',
])('with %s, binary files arrive as they are and text as lines', async (options) => {
  const files = { 'in/1.png': PNG, 'in/2.pdf': PDF, 'in/3.png.gz': gzipSync(PNG), 'in/4.txt': 'a\r\nb' };
  expect(await outputOf(`maplejuice run ${options} in --juices 0`, files)).toBe(
    digestsOf(PNG, PDF, PNG, 'a\nb\n'),
  );
});

test('a binary file is never cut', async () => {
  expect(await outputOf('maplejuice run --maple sha256sum a.png --maples 5', { 'a.png': PNG })).toBe(
    digestsOf(PNG),
  );
});

test('an archive reaches a program that is given whole files by path, and no other', async () => {
  const files = { 'a.xlsx': ZIP, 'b.zip.gz': gzipSync(ZIP) };
  const line = "maplejuice run --maple 'sha256sum <' --no-split --call file a.xlsx b.zip.gz";
  expect(await outputOf(line, files)).toBe(digestsOf(ZIP, ZIP));
  expect(await errorOf('maplejuice run --maple cat --no-split a.xlsx', files)).toContain(
    'a.xlsx is a zip archive',
  );
});

test('a log with a few NULs is still text', async () => {
  const files = { log: 'café\r\n\0\0boot\r\nup' };
  expect(await outputOf('maplejuice run --maple sha256sum log', files)).toBe(
    digestsOf('café\n\0\0boot\nup\n'),
  );
});

test('a file that only starts like UTF-16 arrives as it is', async () => {
  const sound = bytes('\xfe\xff\x01\0\0\0\r\n');
  const noise = bytes(`\xff\xfe${'\x31\xd9ab'.repeat(50)}`);
  const utf32 = bytes('\xff\xfe\0\0a\0\0\0');
  const module = `import { createHash } from 'node:crypto';
    export async function mapleFile(chunks, emit) {
      const hash = createHash('sha256');
      for await (const chunk of chunks) hash.update(chunk);
      emit(hash.digest('hex') + '  -');
    }`;
  const text = Buffer.from('\ufeffcafé\n', 'utf16le');
  const files = { 'in/1': sound, 'in/2': noise, 'in/3': utf32, 'in/4': text, 'job.mjs': module };
  for (const program of ["--maple 'sha256sum <' --no-split --call file", 'job.mjs']) {
    expect(await outputOf(`maplejuice run ${program} in --juices 0`, files)).toBe(
      digestsOf(sound, noise, utf32, 'café\n'),
    );
  }
});
