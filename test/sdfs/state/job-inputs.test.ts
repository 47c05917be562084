// Which files a job's source stands for, and in which order.

import { relative } from 'node:path';
import { expect, test } from 'vitest';
import { countSkips } from '../../../src/sdfs/input-rule.ts';
import { localFileSystem } from '../../../src/storage/local.ts';
import { parseLocation } from '../../../src/storage/location.ts';
import { listSources } from '../../../src/storage/storage.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { DrivenNamespace } from './driven-namespace.ts';

function withFiles(names) {
  const sdfs = new DrivenNamespace();
  for (const name of names) sdfs.put(name);
  return sdfs.namespace.jobData;
}

const RULE = { exclude: [], isOnlyInput: true };

const LOGS = [
  'log',
  'log-1',
  'log[1]',
  'log1',
  'log2/_done',
  'log2/a.txt',
  'log2/in/.b.txt',
  'log2/in/b.txt',
  'é😀',
];

test('a folder is read in the order of its local original, without what is hidden', async () => {
  const names = [
    'a.txt',
    'a/z',
    'a-b',
    'a0',
    'B',
    '😀',
    '\uffee',
    'a/_x/y',
    'a/_temporary/y',
    '.git/c',
    'a/b c/d',
    'a/b/e',
  ].map((name) => `_in/${name}`);
  const folder = temporaryFolder(Object.fromEntries(names.map((name) => [name, 'x'])));
  const local = await listSources(localFileSystem, [parseLocation(`${folder}/_in`)], {
    signal: new AbortController().signal,
  });

  const { files } = withFiles(names).expand('/_in/', undefined, RULE);
  expect(files.map(({ name }) => name)).toEqual(local.map(({ location }) => relative(folder, location.path)));
  expect(files).toHaveLength(10);
});

test.each([
  ['log', 'file', 'log'],
  ['log[1]', 'file', 'log[1]'],
  ['log2/_done', 'file', 'log2/_done'],
  ['log2', 'folder', 'log2/a.txt log2/in/b.txt'],
  ['lo', 'prefix', 'log log-1 log1 log2/a.txt log2/in/b.txt log[1]'],
  ['log2/_', 'prefix', 'log2/_done'],
  ['log[0-9]', 'glob', 'log1 log2/a.txt log2/in/b.txt'],
  ['log[!0-9]*', 'glob', 'log-1 log[1]'],
  ['log\\[?]', 'glob', 'log[1]'],
  ['*/*.txt', 'glob', 'log2/a.txt'],
  ['**/*.txt', 'glob', 'log2/a.txt log2/in/b.txt'],
  ['log2/*', 'glob', 'log2/a.txt log2/in/b.txt'],
  ['*/in/.*', 'glob', 'log2/in/.b.txt'],
  ['log{1,{-1,2/in},1}', 'glob', 'log-1 log1 log2/in/b.txt'],
  ['??', 'glob', 'é😀'],
])('%s is a %s, to a job with no rule of its own', (source, kind, names) => {
  const found = withFiles(LOGS).expand(source);
  expect([found.kind, found.files.map(({ name }) => name).join(' ')]).toEqual([kind, names]);
});

test.each([
  ['d', {}, 'd/_a d/s/b.log d/s/c', 2],
  ['d/*', {}, 'd/_a d/s/b.log d/s/c', 2],
  ['d/_', {}, 'd/_SUCCESS d/_a', 0],
  ['d', { exclude: ['_*', 's/*.log'] }, 'd/s/c', 4],
  ['d', { exclude: ['d'] }, 'd/_a d/s/b.log d/s/c', 2],
  ['d', { exclude: ['d'], isOnlyInput: false }, '', 1],
  ['d/s', { exclude: ['s'], isOnlyInput: false }, '', 1],
  ['d', { exclude: ['s/'] }, 'd/_a', 3],
  ['d', { exclude: ['b.*'] }, 'd/_a d/s/c', 3],
  ['d/*/*', { exclude: ['sdfs:d/s/c'] }, 'd/s/b.log', 2],
  ['d/s/c', { exclude: ['c'] }, '', 1],
  ['d', { output: '/d/s/' }, 'd/_a', 3],
  ['d/s/*', { output: 'd/s/c' }, 'd/s/b.log', 1],
  ['d/s/c', { output: 'd/s/c' }, 'd/s/c', 0],
])('%s with %j is "%s", and %i skipped', (source, rule, names, count) => {
  const jobData = withFiles(['d/_a', 'd/_SUCCESS', 'd/.git/a', 'd/.git/b', 'd/s/b.log', 'd/s/c']);
  const { files, skips } = jobData.expand(source, undefined, { ...RULE, ...rule });
  expect([files.map(({ name }) => name).join(' '), countSkips(skips)]).toEqual([names, count]);
});

test('what matches nothing, or is the keys of a maple, is refused', () => {
  const jobData = withFiles([...LOGS, 'a'.repeat(1000)]);
  jobData.publishKeyed('job', 'log2/wc', { metadata: null, parts: [] }, { nowMs: 0 });

  for (const source of ['x', 'log2/i/', '*.csv', 'x[', `${'*a'.repeat(400)}b`])
    expect(() => jobData.expand(source)).toThrow(/Nothing in SDFS matches/);
  expect(() => jobData.expand('lo', ['file', 'folder', 'glob'])).toThrow(/Nothing in SDFS matches/);
  expect(() => jobData.expand('{a,b}'.repeat(100))).toThrow(/more than 256 patterns/);
  for (const source of ['log2/wc', 'log2/w', 'log2/w*'])
    expect(() => jobData.expand(source)).toThrow(/Read them with juice/);
  for (const source of ['log2/wc_the', 'log2/wc_', 'log2/wc_*'])
    expect(() => jobData.expand(source)).toThrow(/cannot read single keys of "log2.wc"/);
  expect(jobData.expand('log2').files).toHaveLength(2);
});
