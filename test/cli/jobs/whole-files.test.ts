// Modules that take each file whole, with `mapleFile`.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { maplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';

const DUMP = `export async function mapleFile(chunks, emit, context) {
  let hex = '';
  for await (const chunk of chunks) hex += Buffer.from(chunk).toString('hex');
  emit(context.file, hex);
}`;

test('each file comes once, with its exact bytes, whatever its kind and however the input is cut', async () => {
  const plain = { 'in/crlf': 'a\r\nb', 'in/large': 'line\n'.repeat(40_000), 'in/zip': 'PK\x03\x04\0' };
  const cwd = temporaryFolder({
    ...plain,
    'in/empty': '',
    'in/zz.gz': gzipSync('\ufeffinner'),
    'dump.mjs': DUMP,
  });
  const { stdout } = await maplejuice(['run', 'dump.mjs', 'in', '--maples', '7'], { cwd });
  const lines = Object.entries({ ...plain, 'in/zz.gz': 'inner' }).map(
    ([name, text]) => `${name}\t${Buffer.from(text).toString('hex')}\n`,
  );
  expect(stdout).toBe(lines.join(''));
});

test('a damaged file fails the job by name, and a later stage cannot take files', async () => {
  const cwd = temporaryFolder({
    'cut.gz': gzipSync('some text').subarray(0, 15),
    'dump.mjs': DUMP,
    'late.mjs': 'export const stages = [{ maple() {} }, { mapleFile() {} }];',
  });
  const [damaged, late] = await Promise.all(
    ['dump.mjs', 'late.mjs'].map((app) => maplejuice(['run', app, 'cut.gz'], { cwd })),
  );
  expect(damaged).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('cut.gz is damaged or cut short'),
  });
  expect(late.stderr).toContain('has a mapleFile after its first stage');
});
