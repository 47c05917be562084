// A local output is on disk before it has its name, and then its name is.

import { readFileSync, readdirSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { start } from '../../support/command.ts';
import { temporaryFolder, type Files } from '../../support/folders.ts';
import { Trace } from '../../support/system-calls.ts';

const COPY = ['run', '--maple', 'cat', '--juices', '0', 'in', '-o', 'out'];

async function traced(args: string[], files: Files, flagsFor = (_cwd: string): string[] => []) {
  const cwd = realpathSync(temporaryFolder(files));
  const trace = new Trace();
  const outcome = await start(trace.wordsFor(args, flagsFor(cwd)), {
    cwd,
    env: { MAPLEJUICE_NODE: undefined },
  }).outcome;
  return { cwd, trace, ...outcome };
}

test.each([
  ['a new file', COPY, {}],
  ['a file that replaces another', [...COPY, '--force'], { out: 'old\n' }],
  ['a search index', ['search', 'index', 'in', '-o', 'out'], {}],
])('%s is fsynced, then renamed, and then its folder is fsynced', async (_name, args, files) => {
  const { cwd, trace, status, stderr } = await traced(args, { 'in/a': 'fig\n', ...files });
  expect(status, stderr).toBe(0);
  trace.expectDurable(cwd, 'out');
});

test("so is streaming's folder, with the folders that were made above it", async () => {
  const args = 'streaming -input in -output a/b/out -mapper cat -numReduceTasks 3'.split(' ');
  const { cwd, trace, status, stderr } = await traced(args, { in: 'fig\n' });
  expect(status, stderr).toBe(0);
  trace.expectDurable(cwd, 'a/b/out');
  expect(trace.syncedPaths()).toEqual(expect.arrayContaining([cwd, join(cwd, 'a')]));
});

test('a large output is also fsynced while it grows', async () => {
  const { trace } = await traced(COPY, { in: `${'x'.repeat(1023)}\n`.repeat((12 * MIB) / 1024) });
  expect(trace.syncedPaths().filter((path) => path.endsWith('.partial')).length).toBeGreaterThan(1);
});

test('a file system that cannot fsync a folder takes the output', async () => {
  const refusing = (cwd: string) => ['-P', cwd, '-e', 'inject=fsync:error=EINVAL'];
  const { cwd, trace, status, stderr } = await traced(COPY, { in: 'fig\n' }, refusing);
  expect(status, stderr).toBe(0);
  expect(trace.syncedPaths()).toEqual([]);
  expect(readFileSync(join(cwd, 'out'), 'utf8')).toBe('fig\n');
});

test('an output whose fsync fails gets no name', async () => {
  const { cwd, status, stderr } = await traced(COPY, { in: 'fig\n' }, () => ['-e', 'inject=fsync:error=EIO']);
  expect({ status, stderr }).toEqual({
    status: 1,
    stderr: expect.stringContaining('Cannot write out: i/o error'),
  });
  expect(readdirSync(cwd)).toEqual(['in']);
});
