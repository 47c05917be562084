// A node sets the same records aside as a local run does, and names a failed executable's line as well.

import { globSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';
import { lines } from './shell.ts';

const TEXT = lines(3000, (index) => (index % 1400 === 900 ? 'BAD' : `w${index % 3}`));
const FILES = {
  'in/a': TEXT,
  'in/b.gz': gzipSync(TEXT).subarray(0, -5),
  'in/c.gz': gzipSync('w0\nBAD\n'),
  'map.awk': '#!/usr/bin/awk -f\n/BAD/ { exit 3 } { print $0 "\\t1" }',
  'map.mjs': `export function maple(line, emit) { emit(line, 1); if (line === 'BAD') throw new Error('no'); }`,
};
const { cluster, shell, ok } = sharedCluster(2, FILES, 'maplejuice putdir in in');

test.each(['map.awk', 'map.mjs'])('%s has its bad records and a damaged file set aside', async (maple) => {
  const run = `maplejuice run --maple ${maple} --juice sum sdfs:in --maples 3 --skip-bad 4 --rejects ${maple}.jsonl`;
  const { stdout, stderr } = await ok(`${run} -o ${maple}.out --json`);
  expect(JSON.parse(stdout), stderr).toMatchObject({ rejected: 3, skippedFiles: 1 });
  expect((await ok(`cat ${maple}.out`)).stdout).toBe('w0\t1000\nw1\t1000\nw2\t999\n');
  const listed = (await ok(`cat ${maple}.jsonl`)).stdout.trimEnd().split('\n');
  expect(listed.map((line) => JSON.parse(line) as unknown)).toMatchObject([
    { file: 'sdfs:in/a', line: 901, record: 'BAD' },
    { file: 'sdfs:in/a', line: 2301, record: 'BAD' },
    { file: 'sdfs:in/b.gz', error: expect.stringMatching(/^damaged/) as string },
    { file: 'sdfs:in/c.gz', line: 2, record: 'BAD' },
  ]);
});

test('a maple that passes no record fails the job', async () => {
  const { stderr } = await shell(
    'seq 11 | sed s/^/BAD/ >few && maplejuice put few few && maplejuice run --maple map.awk sdfs:few --maples 2 --skip-bad 20',
  );
  expect(stderr).toContain('The maple has failed on 11 records and passed none');
});

test('a resumed job lists the rejects of the tasks that it reuses', async () => {
  const run =
    'maplejuice run --maple map.awk sdfs:in --maples 3 --skip-bad 4 --rejects resumed.jsonl -o resumed --json';
  const { stdout } = await ok(
    `! ${run} --juice 'exit 1' --attempts 1 >/dev/null && ${run} --juice cat --attempts 1 --resume`,
  );
  expect(JSON.parse(stdout)).toMatchObject({ reusedTasks: 3, rejected: 3, skippedFiles: 1 });
  expect((await ok('wc -l <resumed.jsonl')).stdout).toBe('4\n');
});

test('a task whose rejects are too large to report fails, and says how to go on', async () => {
  // JSON takes six bytes for each of these characters.
  const make = `mkdir large; for n in 1 2 3 4 5 6; do perl -e 'print "w\\n", ("BAD" . "\\1" x 60000 . "\\n") x 3' >large/$n; done`;
  const { stderr } = await shell(
    `${make}; maplejuice putdir large large && maplejuice run --maple map.awk sdfs:large --maples 1 --skip-bad 20`,
  );
  expect(stderr).toMatch(/can set aside only .* 6\.0 MiB of them.*Use more --maples/);
});

test("without --skip-bad, the report names the executable's line", async () => {
  const { stdout } = await shell('maplejuice run --maple map.awk sdfs:in/a --attempts 2 -o never --json');
  expect(JSON.parse(stdout)).toMatchObject({ attempts: 2, line: { number: 901, text: 'BAD' } });
});

test('a file whose replicas are lost is not set aside', async () => {
  const replicas = () =>
    cluster.nodes.flatMap(({ dataFolder }) => globSync(join(dataFolder, 'blocks/files/*/*')));
  const before = new Set(replicas());
  await ok('seq 500000 | gzip -1 | maplejuice put - lost.gz');
  for (const path of replicas()) if (!before.has(path)) rmSync(path);
  const { status, stderr } = await shell(
    'maplejuice run --maple map.awk sdfs:in/c.gz sdfs:lost.gz --skip-bad 9 --attempts 1',
  );
  expect(status, stderr).toBe(1);
  expect(stderr).toMatch(/^error: Cannot read "lost\.gz"\. No node holds block/m);
});
