// `run` gives the same bytes on a cluster as on one machine, whatever the programs, options and paths.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { BOOKS, sharedCluster } from './shared-cluster.ts';

const FILES = {
  ...BOOKS,
  urls: 'GET /a\nGET /b\nGET /a\n',
  links: 'a b\nc b\na c\n',
  'sales.csv': 'item,price\nfig,3\nyam,1\nfig,10\nfig,2\n',
  'log.gz': gzipSync('zipped the\n'),
  latin: Buffer.from('caf\xe9\ra\n', 'latin1'),
  'data.zip': Buffer.from('PK\x03\x04'),
  'first.sh': '#!/bin/sh\r\ncut -d" " -f1\r\n',
  'lib/tag.mjs': 'export const tag = (line) => `<${line.length}>`;',
  'lib/job.ts': `import { tag } from './tag.mjs';
    export function maple(line: string, emit, context) { emit(tag(line), 1); context.count('lines'); }
    export const juice = 'sum';`,
};
const { cluster, shell, ok, expectNoScratch } = sharedCluster(
  2,
  FILES,
  'maplejuice putdir books books; maplejuice putdir lib lib; maplejuice put first.sh bin/first.sh',
);

test.each([
  'wordcount books log.gz --maples 4 --juices 3 --partitioner hash',
  'url-share urls --env FIELD=2',
  'reverse-links links --no-speculation --attempts 2 --task-timeout 100',
  'grep books --env PATTERN=cat --maples 3',
  'sort latin --encoding latin1 --newline lf',
  'lib/job.ts books --file lib --juices 2',
  '--maple first.sh --juice "uniq -c" books --maples 2',
  `--maple 'sed "s|^|$MAPLEJUICE_INPUT |"' ./books/a.txt books/more/ - <(echo piped) --juices 0 <links`,
  `--maple cat --juice 'echo $MAPLEJUICE_HEADER; cat' sales.csv --header --separator , --sort-values --juices 1`,
  '--maple cat --combine max --juice sum sales.csv --header --separator , --no-split --maples 3',
  `--maple cat --juice 'wc -l <' --call file links`,
])('run %s', async (args) => {
  const local = await ok(`here run ${args}`);
  expect(local.stdout).not.toBe('');
  const { bytes, stderr } = await ok(`maplejuice run ${args}`);
  expect(bytes.toString('latin1')).toBe(local.bytes.toString('latin1'));
  expect(stderr).toMatch(/^Done in .* \d nodes?/);
});

test('inputs, programs, shipped folders and the output may be in SDFS', async () => {
  const local = await ok('here run lib/job.ts books/*.txt urls books/more --file lib');
  const { stderr } = await ok(
    "maplejuice run sdfs:lib/job.ts 'sdfs:books/*.txt' urls sdfs:books/more --file sdfs:lib -o sdfs:out/tags",
  );
  expect(stderr).toMatch(/to out\/tags\..*\n {2}lines: 507\n/);
  expect((await ok('maplejuice cat out/tags')).stdout).toBe(local.stdout);
  expect((await ok('maplejuice run --maple sdfs:bin/first.sh sdfs:books/a.txt')).stdout).toBe('the\nthe\n');
});

test('a local OUTPUT is whole or absent, and one that exists is refused before any work', async () => {
  const { stdout } = await ok('maplejuice run sort links -o sorted --json');
  const { id, ...summary } = JSON.parse(stdout);
  expect(summary).toMatchObject({ state: 'succeeded', inputFiles: 1, outputBytes: 12, retries: 0 });
  expect(await shell('maplejuice run sort urls -o sorted')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('sorted already exists'),
  });
  expect((await cluster.json<{ id: string }[]>(['jobs'])).at(-1)?.id).toBe(id);
  expect((await shell('maplejuice run --maple false urls -o sorted --force --attempts 1')).status).toBe(1);
  expect((await ok('cat sorted')).stdout).toBe('a b\na c\nc b\n');
});

test('an empty input gives an empty result', async () => {
  expect((await ok('maplejuice run sort books/empty.txt - -o none </dev/null; wc -c <none')).stdout).toBe(
    '0\n',
  );
});

test("--log-dir keeps the programs' stderr", async () => {
  const line = "maplejuice run --maple 'echo noted >&2' links --log-dir logs; cat logs/maple-1.1.log";
  expect((await ok(line)).stdout).toBe('noted\n');
});

test("--threads caps each node's tasks, and so does a module's option", async () => {
  const module = 'export const options = { threads: 1 }; export function maple(line, emit) { emit(line); }';
  await ok(`echo '${module}' >one-thread.mjs`);
  for (const program of ['sort --threads 1', 'one-thread.mjs']) {
    const { nodes, threads } = JSON.parse((await ok(`maplejuice run ${program} links --json`)).stderr);
    expect(threads).toBe(nodes);
  }
});

test.each([
  ['sort absent', 2, 'Cannot read absent'],
  ['sort sdfs:absent', 2, 'absent'],
  ['sort data.zip', 1, 'data.zip is a zip archive'],
  ['sort links -o sdfs:books/a.txt', 2, '--force'],
  ['--maple sdfs:absent links', 2, 'There is no file sdfs:absent'],
  ['sort links --file sdfs:absent', 2, 'There is no file or folder sdfs:absent'],
  ['sort links --detach -o links', 2, 'links already exists'],
  ['sort links -o sdfs:books/', 2, 'sdfs:books/ already exists, and holds'],
])('run %s is refused', async (args, status, message) => {
  expect(await shell(`maplejuice run ${args}`)).toMatchObject({
    status,
    stderr: expect.stringContaining(message),
  });
});

test('bench counts words on the cluster', async () => {
  const before = await cluster.json(['ls']);
  expect(await cluster.json(['bench', '--size', '300K'])).toMatchObject({
    nodes: 2,
    words: expect.any(Number),
  });
  expect(await cluster.json(['ls'])).toEqual(before);
});

test('these jobs have left nothing behind', expectNoScratch);
