// reverse-links takes link lists as they are published, and stops at a line that could be read in two ways.

import { expect, test } from 'vitest';
import { errorOf, outputOf, succeed } from './shell.ts';

const REVERSE = 'maplejuice run reverse-links';

const LINKS: [line: string, source: string, target: string][] = [
  ['a,b', 'a', 'b'],
  ['a, c', 'a', 'c'],
  ['a;d;0,5', 'a', 'd'],
  ['a e 0.5', 'a', 'e'],
  ['a,f,1,2024-01-02,,', 'a', 'f'],
  ["a g {'weight': 3, 'kind': 'road'}", 'a', 'g'],
  ['  a \t\t h ', 'a', 'h'],
  ['New York\ti', 'New York', 'i'],
  ['Washington, D.C.\tj\t7', 'Washington, D.C.', 'j'],
  ['"Smith, ""Al""",k', 'Smith, "Al"', 'k'],
  ['"New York" l', 'New York', 'l'],
  ['New York,m m', 'New York', 'm m'],
  ['http://a/1,2 n/3;4', 'http://a/1,2', 'n/3;4'],
  ['%20 o', '%20', 'o'],
  ['Washington,_D.C. p,_Texas', 'Washington,_D.C.', 'p,_Texas'],
];

test('the delimiter may be a TAB, a comma, a semicolon or spaces, and weights are counted as ignored', async () => {
  const files = { in: `sep=,\n% comment\n,,\n${LINKS.map(([line]) => `${line}\n`).join('')}` };
  const { stdout, stderr } = await succeed(`${REVERSE} in`, files);
  expect(stdout).toBe(LINKS.map(([, source, target]) => `${target}\t${source}\n`).join(''));
  expect(stderr).toContain('lines whose further fields were ignored: 5');
});

test('names with spaces are quoted in a list of several', async () => {
  const files = { in: 'Rome\tParis\nNew York\tParis\n' };
  expect(await outputOf(`${REVERSE} in`, files)).toBe('Paris\t"New York" Rome\n');
});

test.each([
  ['New York,Paris', 'the source could be "New" or "New York"'],
  ['Million 1,000,000', 'the source could be "Million 1" or "Million"'],
  ['New York Paris', '--env FIELDS=1,2'],
  ['source,target,weight', '--header'],
  ['a,,0.5', 'a source and a target'],
  ['\tb\t1', 'a source and a target'],
])('%j stops the job', async (line, message) => {
  expect(await errorOf(`${REVERSE} in`, { in: `${line}\n` })).toContain(message);
});

test("a file's name, DELIMITER or FIELDS settles how to read it", async () => {
  const files = { 'a.csv': 'New York,Paris\n', b: 'New York,Paris\n', c: 'x likes y\n' };
  const line = `${REVERSE} a.csv; ${REVERSE} b --env 'DELIMITER= '; ${REVERSE} c --env FIELDS=1,3`;
  expect(await outputOf(line, files)).toBe('Paris\tNew York\nYork,Paris\tNew\ny\tx\n');
});

test('a header that is read as a link is pointed out', async () => {
  const { stderr } = await succeed(`${REVERSE} in`, { in: 'Source,Target\na,b\n' });
  expect(stderr).toContain('links that look like a header (see --header): 1');
});
