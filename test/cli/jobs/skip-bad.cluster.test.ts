// A node sets the same records aside as a local run does, and names a failed executable's line as well.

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
const { shell, ok } = sharedCluster(2, FILES, 'maplejuice putdir in in');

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

test("without --skip-bad, the report names the executable's line", async () => {
  const { stdout } = await shell('maplejuice run --maple map.awk sdfs:in/a --attempts 2 -o never --json');
  expect(JSON.parse(stdout)).toMatchObject({ attempts: 2, line: { number: 901, text: 'BAD' } });
});
