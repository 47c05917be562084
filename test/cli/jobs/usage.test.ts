// A command line that cannot work exits with status 2 and a sentence that says why.

import { expect, test } from 'vitest';
import { errorOf, outputOf, shell, usageErrorOf } from './shell.ts';

const FILES = { in: 'x', 'a/in': 'y', 'm.mjs': 'export function maple() {}' };

test.each([
  ['', 'Name an application and its input'],
  ['wordcount', 'Name the input'],
  ['wordcont in', 'The applications are wordcount, url-share, reverse-links, grep, sort'],
  ['in in', 'in is not a module'],
  ['--juice cat in', '--juice and --combine go with --maple'],
  ['--maple "" in', '--maple is empty'],
  ['--maple sum in', 'Use --maple cat --juice sum'],
  ['--maple cat --juice m.mjs in', 'm.mjs exports no juice'],
  ['--maple builtin:url-share in', 'has several stages'],
  ['--maple cat --juice cat --juices 0 in', 'and --juice would not'],
  ['--maple cat --combine sum --juices 0 in', 'and --combine would not'],
  ['sort in --reducers 2', "unknown option '--reducers'"],
  ['sort in --maples 0', '--maples must be a whole number from 1'],
  ['sort in --partitioner random', '--partitioner must be range or hash, not "random"'],
  ['sort in --memory 512', '--memory must be a size of at least 64K'],
  ['sort in --task-timeout 10m', '--task-timeout (or TASK_TIMEOUT_SECS) must be a number of seconds'],
  ['sort in --encoding klingon', '--encoding must be an encoding'],
  ['sort in --env NAME', '--env takes NAME=VALUE'],
  ['sort in --file absent', 'Cannot ship absent with the job: no such file'],
  ['sort in --file in --file a/in', 'would both be in in the working folder'],
  ['sort in --tmp in/x', 'Name another folder with --tmp'],
  ['sort in -o a', 'a is a folder'],
  ['sort in -o absent/out', 'its folder does not exist'],
  ['sort in --print-input', '--print-input needs --task'],
])('run %s', async (args, message) => {
  expect(await usageErrorOf(`maplejuice run ${args}`, FILES)).toContain(message);
});

test('with --json, the error is JSON', async () => {
  expect(JSON.parse(await usageErrorOf('maplejuice run sort absent --json'))).toEqual({
    state: 'failed',
    error: 'Cannot read absent: no such file or directory.',
  });
});

test.each(['streaming -help', '--version', 'run sort in -o out --json'])(
  '%s ends quietly if nobody reads it',
  async (args) => {
    const readerGone = 'exec > >(true); wait $!';
    expect(await shell(`${readerGone}; maplejuice ${args}`, { in: 'a\n' })).toMatchObject({
      status: 0,
      stderr: '',
    });
  },
);

test('help that cannot be written is a failure', async () => {
  expect(await errorOf('maplejuice --help > /dev/full')).toContain('Cannot write the output: no space left');
});

test('--help shows an example', async () => {
  expect(await outputOf('maplejuice run --help')).toMatch(/Examples:\n {2}maplejuice run wordcount/);
});
