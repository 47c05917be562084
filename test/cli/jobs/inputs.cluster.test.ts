// Which files a job on a cluster leaves out, of local folders and of SDFS.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';

const FILES = { 'd/_a': 'a\n', 'd/b.tmp': 'b\n', 'd/_SUCCESS': 'c\n', 'd/.git/d': 'd\n', 'd/e': 'e\n' };
const { shell, ok } = sharedCluster(1, FILES, 'maplejuice putdir d d');

test.each(['d', 'sdfs:d', `'sdfs:d/*'`])(
  '%s is read by the same rule, and the skips are counted',
  async (input) => {
    const { stdout, stderr } = await ok(`maplejuice run sort ${input} --exclude '*.tmp' --json`);
    expect(stdout).toBe('a\ne\n');
    expect(JSON.parse(stderr)).toMatchObject({ inputFiles: 2, skippedFiles: 3 });
  },
);

test('maple takes --exclude, and --rerun reads what the job read', async () => {
  await ok(`maplejuice maple cat 1 p d/ --exclude '_*'; maplejuice juice cat 1 p kept 1`);
  expect((await ok('maplejuice cat kept')).stdout).toBe('b\ne\n');
  const job = `maplejuice run --maple cat --juice false --attempts 1 sdfs:d --exclude e`;
  const { id } = JSON.parse((await shell(`${job} --json`)).stderr);
  expect((await ok(`${job} --rerun ${id} --print-input`)).stdout).toBe('a\nb\n');
});

test("streaming keeps Hadoop's rule", async () => {
  for (const input of ['d', 'sdfs:d']) {
    const job = `maplejuice streaming -input ${input} -output parts -mapper cat -reducer 'cut -f1'`;
    expect((await ok(`${job}; cut -f1 parts/part-*; rm -r parts`)).stdout).toBe('b\ne\n');
  }
});

test("a folder leaves out the job's own output, stored or local", async () => {
  const twice = (line: string) => `${line} --force; ${line} --force`;
  await ok('mkdir own; echo fig >own/a; maplejuice putdir own own');
  const stored = `${twice('maplejuice run wordcount sdfs:own -o sdfs:/own/out')}; maplejuice cat own/out`;
  expect((await ok(stored)).stdout).toBe('fig\t1\n');
  expect((await ok(`${twice('maplejuice run wordcount own -o own/out')}; cat own/out`)).stdout).toBe(
    'fig\t1\n',
  );
  const indexing = 'maplejuice search index sdfs:own -o sdfs:own/index --exclude out --force';
  expect(JSON.parse((await ok(`${indexing}; ${indexing} --json`)).stdout)).toMatchObject({ documents: 1 });
});

test('put and putdir say that a name is not UTF-8', async () => {
  for (const command of ['put l*/* x', 'putdir l* x']) {
    const line = `mkdir $'l\\xe9'; echo x >$'l\\xe9/a'; trap 'rm -r l*' EXIT; maplejuice ${command}`;
    expect((await shell(line)).stderr).toContain('its name is not UTF-8');
  }
});

test('a local file whose name is not UTF-8 is uploaded', async () => {
  const line = `mkdir old; echo x >old/$'caf\\xe9'; maplejuice run sort old; rm -r old`;
  expect((await ok(line)).stdout).toBe('x\n');
});
