// What a failed maple task finds out for its report: the line on which an executable failed, and other damaged files.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { errorOf, lines, outputOf, shell } from './shell.ts';
import { PICKY } from './skipping.ts';

const TEXT = lines(60_000, (index) => (index === 49_999 || index === 55_000 ? 'BAD' : `line ${index}`));
const QUIET = `#!/usr/bin/awk -f\n/BAD/ { print "cannot do it" > "/dev/stderr"; exit 3 }`;

test.each([
  ['in --maples 3', 'in'],
  ['in.gz', 'in.gz'],
  ['in --call file', 'in'],
])('the report on "%s" names the first bad line, and shows nothing of the search', async (words, file) => {
  const files = { in: TEXT, 'in.gz': gzipSync(TEXT), map: QUIET };
  const { stdout, stderr } = await shell(
    `maplejuice run --maple map --attempts 2 ${words} -o out --json`,
    files,
  );
  expect(JSON.parse(stdout), stderr).toMatchObject({
    attempts: 2,
    input: { file },
    line: { number: 50_000, text: 'BAD' },
    stderr: 'cannot do it',
  });
});

test('with --attempts 1 the program runs once', async () => {
  const line = `maplejuice run --maple "echo >>$PWD/tries; awk '/BAD/ { exit 1 }'" --attempts 1 in || wc -l <tries`;
  expect(await outputOf(line, { in: 'a\nBAD\n' })).toBe('1\n');
});

test.each([
  ['fails on every line', 'while read -r line; do exit 1; done'],
  ['fails at its end', 'cat; exit 1'],
  ['takes too long', `[ $(echo >>$TRIES; wc -l <$TRIES) -le 2 ] || sleep 600; awk '/BAD/ { exit 1 }'`],
])('no line is named for a program that %s', async (_name, code) => {
  const line = 'maplejuice run --maple map --attempts 2 --env TRIES=$PWD/tries in';
  const report = await errorOf(line, { in: 'a\nBAD\nb\n', map: `#!/bin/sh\n${code}` });
  expect(report).toMatch(/^ {2}input: +in, bytes 0 to 8\n {2}exit: +status 1$/m);
});

test('a task that meets a damaged file lists its other damaged files too', async () => {
  const whole = gzipSync(lines(1000, (index) => index));
  const cut = whole.subarray(0, -9);
  const files = { 'a.gz': cut, 'b.gz': whole, 'c.gz': cut, 'd.gz': cut, picky: PICKY };
  const report = await errorOf('maplejuice run --maple picky --maples 1 a.gz b.gz c.gz d.gz', files);
  const listed = report.split('To rerun')[0]?.match(/\b\w\.gz/g);
  expect(new Set(listed)).toEqual(new Set(['a.gz', 'c.gz', 'd.gz']));
});
