// `maple` and `juice`, from the shell and at the console.

import { expect, test } from 'vitest';
import { PROMPT, onTerminal } from '../terminal.ts';
import { BOOKS, sharedCluster } from './shared-cluster.ts';

// The juices of these two give another result unless their combiners have run.
const MEAN = `let joint;
  export function setup() { joint = '/'; }
  export function maple(line, emit) { emit(line, line.length); }
  export function combine(key, values, emit) { const all = [...values]; emit(key, all.join('+') + joint + all.length); }
  export function juice(key, values, emit) { emit(key, [...values].join(' ')); }
  export function finish(emit, { phase }) { if (phase === 'juice') emit('end', 1); }`;
const LISTED = `export const maple = (line, emit) => emit(line, 0.1), combine = 'sum';
  export function juice(key, values, emit) { emit(key, [...values].join(' ')); }`;
const FILES = {
  ...BOOKS,
  urls: '/a\n/b\n/a\n',
  'upper.sh': '#!/bin/sh\ntr a-z A-Z\n',
  'mean.mjs': MEAN,
  'listed.mjs': LISTED,
};
const { cluster, shell, ok, expectNoScratch } = sharedCluster(
  2,
  FILES,
  `maplejuice putdir books books; maplejuice put urls urls; maplejuice put upper.sh shout
   here run wordcount books -o expected.tsv`,
);

test('from the shell, they count words as run does', async () => {
  const maple = await ok('maplejuice maple wordcount 8 wc books');
  expect(maple.stderr).toMatch(/^Using the built-in application wordcount\.\nDone in /);
  expect((await ok(`maplejuice cat wc_the | awk '{ total += $2 } END { print total }'`)).stdout).toBe(
    '504\n',
  );
  const juice = await ok('maplejuice juice wordcount 4 wc counts delete_input=1 partitioner=hash');
  expect(juice.stderr).toMatch(/^Using .*\nDone in .* to counts\./);
  await ok('maplejuice get counts counts.tsv; cmp counts.tsv expected.tsv');
  expect((await shell('maplejuice cat wc_the')).status).toBe(1);
});

test('at the console, they do the same', async () => {
  const terminal = onTerminal(cluster, ['console']);
  for (const [line, answer] of [
    ['maple wordcount 8 typed books', 'Done in'],
    ['cat typed_café', /café\s+1/],
    ['juice wordcount 4 typed totals 1 hash', 'to totals.'],
    ['get totals totals.tsv', 'totals.tsv'],
  ] as const) {
    await terminal.see(PROMPT);
    terminal.type(`${line}\r`);
    await terminal.see(line, answer);
  }
  await terminal.see(PROMPT);
  terminal.type('exit\r');
  await terminal.outcome;
  await ok('cmp totals.tsv expected.tsv');
});

test('juice runs the later stages of a module', async () => {
  await ok('maplejuice maple url-share 2 hits urls; maplejuice juice url-share 2 hits shares 1');
  expect((await ok('maplejuice cat shares')).stdout).toBe('/a\t66.67\n/b\t33.33\n');
});

test.each(['', 'partitioner=hash', '--sort-values'])(
  'any juice gets every pair that maple emitted, given %j',
  async (words) => {
    await ok('maplejuice maple wordcount 3 all books --force');
    const juice = await ok(`maplejuice juice "cut -f1 | uniq -c" 2 all lines 0 ${words} --force`);
    expect(juice.stderr).not.toContain('warning');
    expect((await ok('maplejuice cat lines')).stdout).toMatch(/ 504 the\n/);
  },
);

test('a key reads as every pair, and --no-combine changes nothing', async () => {
  await ok(
    'maplejuice maple wordcount 1 one books/a.txt --no-combine; maplejuice maple wordcount 1 two books/a.txt',
  );
  expect((await ok('maplejuice cat one_the two_the')).stdout).toBe('the\t1\n'.repeat(6));
});

test('--combine merges the pairs, and a juice that may need them all is warned', async () => {
  await ok('maplejuice maple wordcount 1 merged books/a.txt --combine sum');
  expect((await ok('maplejuice cat merged_the')).stdout).toBe('the\t3\n');
  expect((await ok('maplejuice juice "wc -l" 1 merged few 1')).stderr).toMatch(
    /warning: .* with sum\. .* no --combine/,
  );
});

test.each([
  ['mean.mjs', '/a\t2+2/2\n/b\t2/1\nend\t1\n'],
  ['listed.mjs', '/a\t0.2\n/b\t0.1\n'],
])('juice runs the combiner of %s, as run does', async (module, expected) => {
  await ok(`maplejuice maple ${module} 1 pairs urls; maplejuice juice ${module} 1 pairs result 1 --force`);
  expect((await ok('maplejuice cat result')).stdout).toBe(expected);
  expect((await ok(`here run ${module} urls --maples 1 --juices 1`)).stdout).toBe(expected);
});

test('a value that is no number is named by maple with its line, or else by juice with its key', async () => {
  await ok(
    String.raw`printf 'name\tamount\nfig\t1\n' | maplejuice put - sales; maplejuice maple cat 1 s sales`,
  );
  expect((await shell('maplejuice maple cat 1 t sales --combine sum')).stderr).toMatch(
    /on line 1 of sales\. .* add --header/,
  );
  expect((await shell('maplejuice juice sum 1 s t 1')).stderr).toMatch(/the key "name" .* with --header/);
});

test('it says which EXE it took and what a prefix matched, and needs --append or --force for a PREFIX that exists', async () => {
  const first = await ok('maplejuice maple shout 1 p ur');
  expect(first.stderr).toMatch(/Using the SDFS file shout\.\n"ur" begins the names of 1 file: urls\./);
  expect(await shell('maplejuice maple cat 1 p urls')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('--append'),
  });
  expect((await ok('maplejuice maple cat 1 p urls --append')).stderr).toContain('Using the command cat.');
  expect((await ok('maplejuice juice uniq 2 p both 0 -q; maplejuice cat both')).stdout).toBe(
    '/A\n/B\n/a\n/b\n',
  );
  expect((await ok('maplejuice maple upper.sh 1 p urls --force')).stderr).toContain(
    'Using the local file upper.sh.',
  );
  expect(await shell('maplejuice juice uniq 1 p both 0')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('--force'),
  });
  expect((await ok('maplejuice juice sort 1 p both 1 --force; maplejuice cat both')).stdout).toBe(
    '/A\n/A\n/B\n',
  );
});

test('a PREFIX that is named like its application is not taken for the EXE', async () => {
  await ok('maplejuice maple wordcount 2 wordcount books; maplejuice juice wordcount 1 wordcount named 1');
  await ok('maplejuice cat named | cmp - expected.tsv');
});

test('a command need not be fit for a path', async () => {
  await ok(`maplejuice maple ': ${'x'.repeat(300)}; tr -d /' 1 bare urls`);
  expect((await ok('maplejuice cat bare')).stdout).toBe('a\na\nb\n');
});

test('a stored folder is shipped whole, though the EXE and another --file are inside it', async () => {
  await ok(`mkdir tools; printf '#!/bin/sh\ncat tools/x tools/y\n' >tools/show; echo x >tools/x; echo y >tools/y
    maplejuice putdir tools tools; rm -r tools
    maplejuice maple tools/show 1 shown urls --file sdfs:tools/x --file sdfs:tools`);
  expect((await ok('maplejuice cat shown')).stdout).toBe('x\ny\n');
});

test.each([
  ['maple wordcount 0 x books', 'NUM_MAPLES must be at least 1'],
  ['maple wordcount x books urls', 'NUM_MAPLES must be a whole number'],
  ['maple wordcount 1 x absent', 'absent'],
  ['maple wordcount 1 x books --force --append', 'Choose one'],
  ['maple "" 1 x books', 'EXE is empty'],
  ['juice sum 1 absent out 0', 'absent'],
  ['juice sum 1 x out', 'Say whether to delete PREFIX'],
  ['juice sum 1 x delete_input=1', 'An operand is missing'],
  ['juice sum 1 x out delete_input=yes', '"delete_input=yes" is not understood'],
  ['juice sum 1 x out 1 hash --partitioner range', 'both range and hash'],
])('%s is bad usage', async (args, message) => {
  expect(await shell(`maplejuice ${args}`)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(message),
  });
});

test("under --json, the parser's own errors are JSON too", async () => {
  const { status, stderr } = await shell('maplejuice maple wordcount 8 --json');
  expect(status).toBe(2);
  expect(JSON.parse(stderr)).toEqual({ state: 'failed', error: "missing required argument 'PREFIX'" });
});

test('these jobs have left nothing behind', expectNoScratch);
