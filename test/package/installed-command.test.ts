// The command that npm installs says when Node is too old, and runs the job anyway.

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { start } from '../support/command.ts';

const COMMAND = join(import.meta.dirname, '../../build/maplejuice.cjs');

function countOn(version: string) {
  const pretence = `data:text/javascript,Object.defineProperty(process.versions, 'node', { value: '${version}' })`;
  const words = [process.execPath, '--import', pretence, COMMAND, 'run', 'wordcount', '-', '--quiet'];
  return start(words, { input: 'a a\n' }).outcome;
}

test('an older Node gets one line of warning', async () => {
  const { status, stdout, stderr } = await countOn('22.1.0');
  expect({ status, stdout }).toEqual({ status: 0, stdout: 'a\t2\n' });
  expect(stderr).toMatch(/^warning: MapleJuice needs Node 24 or later, and this is 22\.1\.0\.[^\n]*\n$/);
});

test('a supported Node gets none', async () => {
  expect(await countOn('24.0.0')).toMatchObject({ status: 0, stdout: 'a\t2\n', stderr: '' });
});
