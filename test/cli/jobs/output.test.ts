// The result appears whole or not at all, and messages stay apart from it.

import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { errorOf, lines, outputOf, succeed, usageErrorOf } from './shell.ts';

const FILES = { in: 'b\na\n' };

test('the result goes to stdout or to OUTPUT, and the summary to stderr', async () => {
  const { stdout, stderr } = await succeed('maplejuice run sort in --maples 2', FILES);
  expect(stdout).toBe('a\nb\n');
  expect(stderr).toMatch(/^Done in [\d.]+ s: read 4 B \(.*\/s\), wrote 4 B\. 2 maples, 1 juice\.\n$/);
  expect(await succeed('maplejuice run sort in -o out -q; echo then; cat out', FILES)).toMatchObject({
    stdout: 'then\na\nb\n',
    stderr: '',
  });
});

test('--json prints the summary to whichever stream the result leaves free', async () => {
  const summary = { state: 'succeeded', inputFiles: 1, inputBytes: 4, outputBytes: 4, maples: 1, retries: 0 };
  const toFile = await succeed('maplejuice run sort in --json -o out', FILES);
  expect([JSON.parse(toFile.stdout), toFile.stderr]).toMatchObject([summary, '']);
  const toStdout = await succeed('maplejuice run sort in --json', FILES);
  expect([toStdout.stdout, JSON.parse(toStdout.stderr)]).toMatchObject(['a\nb\n', summary]);
});

test('an existing OUTPUT is refused before any work, and --force replaces it on success only', async () => {
  const folder = temporaryFolder({ ...FILES, out: 'old\n' });
  expect(await usageErrorOf(`maplejuice run --maple "touch $PWD/ran" in -o out`, folder)).toBe(
    'error: out already exists. Choose another name, or pass --force to replace it.\n',
  );
  await errorOf(`maplejuice run --maple cat --juice 'cat; false' in -o out --force --attempts 1`, folder);
  expect(await outputOf('ls -A; cat out', folder)).toBe('in\nout\nold\n');
  expect(await outputOf('chmod 600 out; maplejuice run sort in -o out --force; cat out', folder)).toBe(
    'a\nb\n',
  );
  expect(statSync(join(folder, 'out')).mode & 0o777).toBe(0o600);
});

test('OUTPUT may be the input itself, a link or a pipe', async () => {
  const line = `ln -s in link; maplejuice run sort in -o link --force; test -L link && cat in
    mkfifo fifo; cat fifo & maplejuice run sort in -o fifo; wait`;
  expect(await outputOf(line, FILES)).toBe('a\nb\na\nb\n');
});

test('an OUTPUT that appears while the job runs is kept', async () => {
  const line = `maplejuice run --maple "echo theirs >$PWD/out; cat" in -o out || cat out`;
  expect(await outputOf(line, FILES)).toBe('theirs\n');
});

test('a failure in the last task publishes nothing, and does not block the next run', async () => {
  const folder = temporaryFolder(FILES);
  const run = `maplejuice run --maple 'grep b' --maples 2 --juices 0 --threads 1 --attempts 1 in`;
  await errorOf(run, folder);
  await errorOf(`${run} -o out`, folder);
  expect(await outputOf('ls -A; maplejuice run sort in -o out; cat out', folder)).toBe('in\na\nb\n');
});

test('a reader that stops early is no failure', async () => {
  const files = { in: lines(200_000, (index) => index) };
  expect(await outputOf('maplejuice run sort in | head -n 1', files)).toBe('0\n');
});

test('stdout stays open for the commands that follow, and a file is appended to', async () => {
  const line = 'maplejuice run sort in; { echo 1; maplejuice run sort in; echo 2; } >out; cat out';
  expect(await outputOf(line, FILES)).toBe('a\nb\n1\na\nb\n2\n');
});

// `ulimit -f` counts in KiB. Past it, a write fails as it does on a full disk, and it needs no privilege.
test.each([
  ['the runs', 'sort in -o out', /disk for temporary files is full.*--tmp/],
  ["a module's runs", 'm.mjs in -o out', /disk for temporary files is full.*--tmp/],
  ["a program's output", '--maple cat --juices 0 in -o out', /disk for temporary files is full.*--tmp/],
  ['a saved pipe', 'sort - -o out <in', /saved to a temporary file.*--tmp/],
  ['a shipped file', 'sort m.mjs --file in -o out', /Cannot ship in .*--tmp/],
  ['OUTPUT', '--maple cat --juices 0 --maples 8 in -o out', /Cannot write out: .*Free some space/],
  ['a device', '--maple cat m.mjs -o /dev/full', /Cannot write \/dev\/full: no space left/],
  ['stdout', '--maple cat m.mjs >/dev/full', /Cannot write to standard output: no space left/],
])('no room for %s fails the job, and publishes nothing', async (_name, args, message) => {
  const folder = temporaryFolder({
    in: lines(60_000, (index) => index),
    'm.mjs': 'export function maple(line, emit) { emit(line); }',
  });
  expect(await errorOf(`ulimit -f 100; maplejuice run ${args}`, folder)).toMatch(message);
  expect(readdirSync(folder).sort()).toEqual(['in', 'm.mjs']);
});

test('a file on stdout that fills up within the last write fails the job', async () => {
  const line = 'ulimit -f 1; maplejuice run sort in >>out';
  expect(await errorOf(line, { ...FILES, out: 'x'.repeat(1022) })).toContain(
    'Cannot write to standard output',
  );
});
