// CSV, lone CRs, binary files, changing files and compressed results fare on a cluster as they do on one machine.

import { createHash } from 'node:crypto';
import { expect, test } from 'vitest';
import { bytes, lines } from './shell.ts';
import { sharedCluster } from './shared-cluster.ts';

const PNG = bytes(`\x89PNG\r\n\x1a\n\0\0\0\rIHDR${'\xfe\r\n\0\r'.repeat(400_000)}`);
const ZIP = bytes('PK\x03\x04\x14\0\r\n\xff');
const SORTED = lines(3000, (index) => 10_000 + index);

const FILES = {
  'count.py':
    '#!/usr/bin/env python3\nimport csv, sys\nfor row in csv.reader(sys.stdin): print(f"{len(row)}\\t1")\n',
  'data/q.csv': `id,item,note\n${lines(20_000, (index) => `${index},5" nail,"line one\nline two"`)}`,
  'data/other.csv': 'item,id,note\nnail,1,\n',
  'data/log': 'job1 10%\r100% ERROR\njob2 ok\r\n',
  'data/mac': 'job1\rERROR\r',
  'data/a.png': PNG,
  'data/a.xlsx': ZIP,
  'data/numbers': SORTED,
};
const { shell, ok, expectNoScratch } = sharedCluster(2, FILES, 'maplejuice putdir data data');

const digestOf = (content: Buffer) => `${createHash('sha256').update(content).digest('hex')}  -\n`;

test.each(['data', 'sdfs:data'])(
  'CSV in %s is cut between rows, and headers that differ are named',
  async (data) => {
    const { stdout, stderr } = await ok(
      `maplejuice run --maple count.py --juice sum ${data}/q.csv ${data}/other.csv --header --maples 7`,
    );
    expect(stdout).toBe('3\t20001\n');
    expect(stderr).toContain(`The headers of ${data}/q.csv and ${data}/other.csv differ`);
  },
);

test('maple cuts CSV between rows too', async () => {
  await ok('maplejuice maple count.py 7 rows data/q.csv --header; maplejuice juice sum 1 rows counted 1');
  expect((await ok('maplejuice cat counted')).stdout).toBe('3\t20000\n');
});

test('a lone CR is data, but in a file whose lines end that way', async () => {
  const line = 'maplejuice run grep sdfs:data/log sdfs:data/mac --env "PATTERN=^job1" --maples 9';
  expect((await ok(line)).stdout).toBe('job1 10%\r100% ERROR\njob1\n');
});

test('binary files arrive byte for byte', async () => {
  const whole = "maplejuice run --maple 'sha256sum <' --no-split --call file --juices 0";
  expect((await ok(`${whole} sdfs:data/a.png sdfs:data/a.xlsx data/a.xlsx`)).stdout).toBe(
    [PNG, ZIP, ZIP].map(digestOf).join(''),
  );
  expect((await ok('maplejuice run --maple sha256sum sdfs:data/a.png --maples 4')).stdout).toBe(
    digestOf(PNG),
  );
});

test('a file that is replaced before it is uploaded fails the job by name', async () => {
  // The upload reads the pipe first, and the write into it outlasts the pipe's buffer.
  const outcome = await shell(`echo monday > one; echo sunday > two
    { seq 100000; mv two one; } | maplejuice run sort - one`);
  expect(outcome).toMatchObject({ status: 1, stdout: '' });
  expect(outcome.stderr).toContain('one was replaced by another file while the job ran');
});

test('outputs named .gz are compressed, here and in SDFS, even with no lines', async () => {
  await ok(`maplejuice run sort data/numbers --juices 3 -o here.gz
    maplejuice run sort sdfs:data/numbers --juices 3 -o sdfs:stored.gz
    maplejuice maple cat 2 keys data/numbers; maplejuice juice cat 3 keys juiced.gz 1
    maplejuice run --maple true sdfs:data/numbers -o sdfs:none.gz`);
  const { stdout } = await ok(`gzip -dc here.gz
    for name in stored juiced none; do maplejuice get $name.gz .; test -s $name.gz; gzip -dc $name.gz; done`);
  expect(stdout).toBe(SORTED.repeat(3));
});

test.each([
  ['', 'a.gz', 'gzip -dc'],
  ['-o first.gz', 'b.txt', 'cat'],
  ['-o first.zst', 'c.gz', 'gzip -dc'],
])('wait writes the result of a job with %j as the name %s says', async (option, name, reader) => {
  const { stdout } = await ok(`id=$(maplejuice run sort sdfs:data/numbers --juices 3 --detach ${option})
    maplejuice wait $id -o ${name}; ${reader} ${name}`);
  expect(stdout).toBe(SORTED);
  await expectNoScratch();
});
