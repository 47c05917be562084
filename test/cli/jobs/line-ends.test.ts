// A lone CR ends lines only in a file whose lines end that way.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { errorOf, outputOf, succeed } from './shell.ts';

const LOG = 'job1 10%\r100% ERROR\njob2 ok\r\n';

test('a lone CR in a log is data, unless --newline any is given', async () => {
  const line = 'maplejuice run grep log --env "PATTERN=job1.*ERROR"';
  expect(await outputOf(line, { log: LOG })).toBe('job1 10%\r100% ERROR\n');
  expect(await outputOf(`${line} --newline any`, { log: LOG })).toBe('');
});

test('each file has its own line ends, however it is cut, compressed or encoded', async () => {
  const mac = 'a\rb\rc\r';
  const files = {
    'in/1': mac,
    'in/2': LOG,
    'in/3.gz': gzipSync(mac),
    'in/4.gz': gzipSync(LOG),
    'in/5': Buffer.from(`\ufeff${mac}`, 'utf16le'),
    'in/6': 'twice\r\r\nconverted\r\r\n',
  };
  const both = 'a\nb\nc\njob1 10%\r100% ERROR\njob2 ok\n';
  expect(await outputOf('maplejuice run grep in --env PATTERN=. --maples 2000', files)).toBe(
    `${both}${both}a\nb\nc\ntwice\nconverted\n`,
  );
});

test('a log may start with a progress bar of megabytes', async () => {
  const files = { log: `job1 ${'10%\r'.repeat(500_000)}ERROR\njob2\n` };
  expect(await outputOf("maplejuice run --maple 'cut -c1-4' log --juices 0 --maples 3", files)).toBe(
    'job1\njob2\n',
  );
});

test('a file of CRs with one LF at its end gets a warning that names --newline any', async () => {
  const { stderr } = await succeed('maplejuice run sort in', { in: `${'fig\r'.repeat(20)}yam\n` });
  expect(stderr).toMatch(/warning: Most of in is one line, with 20 CRs.*--newline any/);
});

test('a lone CR is data in what programs and modules write, and between stages', async () => {
  const files = {
    in: 'x\n',
    'two.mjs': `export const stages = [
      { maple: (line, emit) => emit('a\\rb', 'c\\r') },
      { maple: (line, emit) => emit(JSON.stringify(line)) },
    ];`,
  };
  expect(await outputOf(`maplejuice run --maple "printf 'k\\t1\\r2\\r\\n'" --juice cat in`, files)).toBe(
    'k\t1\r2\n',
  );
  expect(await outputOf('maplejuice run two.mjs in', files)).toBe('"a\\rb\\tc\\r"\n');
});

test("streaming keeps Hadoop's rule", async () => {
  const line =
    'maplejuice streaming -D mapreduce.job.maps=1 -mapper cat -reducer NONE -input log -output out; cat out/part-*';
  expect(await outputOf(line, { log: LOG })).toBe('job1 10%\t\n100% ERROR\t\njob2 ok\t\n');
});

test('a log that starts with a hole of NULs is refused for that, with a way out that works', async () => {
  const make = 'truncate -s 70M log; echo a b >> log;';
  const message = await errorOf(`${make} maplejuice run wordcount log`);
  expect(message).toMatch(/log has a line longer than 64.0 MiB, at byte 0\. It is a run of NUL bytes/);
  const wayOut = /<\(.*\)/.exec(message)![0].replace('FILE', 'log');
  expect(await outputOf(`${make} maplejuice run wordcount ${wayOut}`)).toBe('a\t1\nb\t1\n');
});
