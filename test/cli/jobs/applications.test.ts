// The built-in applications, and the example executables beside them.

import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { shellWord } from '../../../src/base/index.ts';
import { bytes, errorOf, lines, outputOf, succeed } from './shell.ts';

const EXAMPLES = shellWord(resolve(import.meta.dirname, '../../../exe_src/wordcount'));

test('wordcount splits at ASCII white space only, and takes words of any length', async () => {
  const long = 'x'.repeat(100_000);
  const files = { in: ` a\tb\va\fb  a\u00a0b\0 ${long}\n\n${long}` };
  expect(await outputOf('maplejuice run wordcount in', files)).toBe(
    `a\t2\na\u00a0b\0\t1\nb\t2\n${long}\t2\n`,
  );
});

test.each(['awk', 'py'])('the .%s word count agrees with the built-in one', async (language) => {
  const files = { in: bytes(`1 1.0 01 caf\xe9 a\tb a\r\n${lines(5000, (index) => `w${index % 97}  "q"`)}`) };
  const programs = `--maple ${EXAMPLES}/maple.${language} --juice ${EXAMPLES}/juice.${language}`;
  const counted = await succeed(`maplejuice run ${programs} in --maples 2 --juices 2`, files);
  const builtIn = await succeed('maplejuice run wordcount in', files);
  expect(counted.stdout).toContain('"q"\t5000\n01\t1\n1\t1\n1.0\t1\n');
  expect(counted.bytes.toString('latin1')).toBe(builtIn.bytes.toString('latin1'));
});

test('url-share gives per cents of all accesses, for any number of tasks', async () => {
  const files = { in: '/b\n/a\n\n /b \r\n' };
  for (const options of ['', '--maples 4 --juices 3 --partitioner hash'])
    expect(await outputOf(`maplejuice run url-share in ${options}`, files)).toBe('/a\t33.33\n/b\t66.67\n');
});

test('url-share finds its total under any separator and order of values', async () => {
  const line = 'maplejuice run url-share in --separator , --sort-values';
  expect(await outputOf(line, { in: '*\n/a!\n/a\n/a\n' })).toBe('*,25.00\n/a,50.00\n/a!,25.00\n');
});

test('url-share takes a field of a log, and counts the lines that lack it', async () => {
  const entry = (url: string) => `127.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "GET ${url} HTTP/1.0" 200 5\n`;
  const files = { log: `${['/a', '/b?q=1', '/a', '/a'].map(entry).join('')}cut short\n` };
  const { stdout, stderr } = await succeed('maplejuice run url-share log --env FIELD=7', files);
  expect(stdout).toBe('/a\t75.00\n/b?q=1\t25.00\n');
  expect(stderr).toContain('lines with no field 7: 1');
});

const logLine = (request: string, user = '-') =>
  `h - ${user} [10/Oct/2000:13:55:36 -0700] "${request}" 408 0\n`;

test('url-share skips and counts the requests that have no URL, but only if its field is the URL', async () => {
  const requests = [
    '-',
    '',
    String.raw`\x16\x03 /\x01`,
    'GET',
    'GET  HTTP/1.1',
    'HELP me',
    'GET /a HTTP/1.1',
  ];
  const files = { log: `${requests.map((request) => logLine(request)).join('')}h - - [d +0] "GET /cu\n` };
  const { stdout, stderr } = await succeed('maplejuice run url-share log --env FIELD=7', files);
  expect(stdout).toBe('/a\t100.00\n');
  expect(stderr).toContain('skipped lines whose request has no URL: 7');
  expect(await outputOf('maplejuice run url-share log --env FIELD=1', files)).toBe('h\t100.00\n');
});

test("url-share finds the URL after a user's name with spaces, with no protocol, and with odd characters", async () => {
  const log = [
    logLine('GET /a HTTP/1.1', 'Ann Lee'),
    logLine('GET /a'),
    logLine('GET /b c HTTP/1.1'),
    logLine(String.raw`GET /\" HTTP/1.1`),
    'a b c d e f /own [d +0] "Some Executor"\n',
  ];
  expect(await outputOf('maplejuice run url-share log --env FIELD=7', { log: log.join('') })).toBe(
    '/\\"\t20.00\n/a\t40.00\n/b c\t20.00\n/own\t20.00\n',
  );
});

test('reverse-links lists distinct sources in byte order', async () => {
  const files = { in: '# from to\nc x\na\tx\n\nc x\nB  x\nx a\n' };
  expect(await outputOf('maplejuice run reverse-links in --maples 3', files)).toBe('a\tx\nx\tB a c\n');
});

test('grep prints matching lines as they are, in input order, and no match is no failure', async () => {
  const files = { in: bytes('z err\t1\nfine\n\xff err\na err2\n') };
  const matches = await succeed(String.raw`maplejuice run grep in --env 'PATTERN=err\b' --maples 3`, files);
  expect(matches.bytes).toEqual(bytes('z err\t1\n\xff err\n'));
  expect(await outputOf('maplejuice run grep in --env PATTERN=zebra', files)).toBe('');
});

test('grep can feed a juice', async () => {
  const line = 'maplejuice run --maple builtin:grep --env PATTERN=^a --juice sum in';
  expect(await outputOf(line, { in: 'a\t1\nb\t1\na\t2\n' })).toBe('a\t3\n');
});

test('sort agrees with LC_ALL=C sort', async () => {
  const files = {
    in: bytes(`a\tz\na\tb\na b\n\n\xff\na\x01\na\n${lines(5000, (index) => (index * 31) % 977)}`),
  };
  const line = 'maplejuice run sort in --maples 3 --juices 3 | cmp - <(LC_ALL=C sort in) && echo same';
  expect(await outputOf(line, files)).toBe('same\n');
});

test.each([
  ['grep', '--env PATTERN=error'],
  ['grep --env "PATTERN=("', 'Invalid regular expression'],
  ['grep --env "PATTERN=[[:digit:]]"', 'JavaScript regular expression'],
  ['url-share --env FIELD=0', 'FIELD must be'],
  ['url-share', 'as in --env FIELD=7'],
  ['reverse-links', 'line 2\n  line:   "a"'],
  ['reverse-links --env FIELDS=1', 'FIELDS must be'],
])('%s says what is wrong', async (args, message) => {
  expect(await errorOf(`maplejuice run ${args} in`, { in: 'a\tb\na\n' })).toContain(message);
});
