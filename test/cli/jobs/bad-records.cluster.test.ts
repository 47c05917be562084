// `--skip-bad`, `--rejects` and `--sample` on a cluster.

import { expect, test } from 'vitest';
import { DAMAGED, PICKY, SHARDS, placesIn } from './bad-inputs.ts';
import { gatedMaple, sharedCluster } from './shared-cluster.ts';
import { lines } from './shell.ts';

const { cluster, shell, ok } = sharedCluster(
  2,
  {
    ...PICKY,
    ...SHARDS,
    'in/a.txt': 'a\nbad 1\n',
    'in/b.gz': DAMAGED,
    'in/c.txt': 'bad 2\nc\n',
    'long.txt': lines(200_000, (at) => at),
  },
  'maplejuice putdir in in; maplejuice put long.txt long.txt',
);

const placesUnder = (folder: string) => [
  `${folder}/a.txt:2:bad 1`,
  `${folder}/b.gz`,
  `${folder}/c.txt:1:bad 2`,
];
const jsonOf = async (line: string) => JSON.parse((await shell(line)).stdout) as Record<string, unknown>;

test('a detached job lists its rejects beside its output in SDFS, and the next run removes them', async () => {
  const job = await jsonOf(`id=$(maplejuice run picky.mjs sdfs:in --skip-bad 3 -o sdfs:out/x --detach)
    maplejuice wait $id -q; maplejuice job $id --json`);
  expect(job).toMatchObject({ rejected: 2, skippedFiles: 1, rejectsFile: 'sdfs:out/.x.rejects.jsonl' });
  expect(placesIn((await ok('maplejuice cat out/.x.rejects.jsonl')).stdout)).toEqual(placesUnder('sdfs:in'));
  await ok('maplejuice run sort in/a.txt -o sdfs:out/x --force');
  expect((await shell('maplejuice cat out/.x.rejects.jsonl')).status).not.toBe(0);
});

test('a list waits in SDFS until it is fetched with the result, and has the bytes of a local run', async () => {
  const id = (await ok('maplejuice run picky.mjs in --skip-bad 3 --maples 3 --detach')).stdout.trim();
  expect((await ok(`maplejuice wait ${id}`)).stderr).toContain(`listed in sdfs:.rejects-${id}.jsonl`);
  const { stdout, stderr } = await ok(`maplejuice wait ${id} -o far
    here run picky.mjs in --skip-bad 3 -o near -q; cmp .far.rejects.jsonl .near.rejects.jsonl; cat .far.rejects.jsonl`);
  expect(stderr).toContain('listed in .far.rejects.jsonl');
  expect(placesIn(stdout)).toEqual(placesUnder('in'));
  expect((await shell(`maplejuice cat .rejects-${id}.jsonl`)).status).not.toBe(0);
});

test('a job that reads a named list waits for it, and the list is no input of its own job', async () => {
  const gate = `${cluster.folder}/gate`;
  const run = `maplejuice run --maple '${gatedMaple(gate)}' sdfs:own --skip-bad 1 --rejects sdfs:own/list -o sdfs:own.out`;
  const { stdout } = await ok(`maplejuice put in/a.txt own/a.txt; maplejuice put in/b.gz own/b.gz
    ${run} --detach >&2; id=$(maplejuice run sort sdfs:own/list --detach); touch gate; maplejuice wait $id -o -`);
  expect(placesIn(stdout)).toEqual(['sdfs:own/b.gz']);
  expect((await ok(`${run} --force; maplejuice cat own.out`)).stdout).toBe('a\nbad 1\n');
  expect(await shell(`${run}2`)).toMatchObject({ status: 2, stderr: expect.stringContaining('own/list') });
});

test('maple holds no damaged file as a source, and writes a local list', async () => {
  const { stdout } = await ok('maplejuice maple picky.mjs 2 p in --skip-bad 3 --rejects list; cat list');
  expect(placesIn(stdout)).toEqual(placesUnder('in'));
  const again = await jsonOf('maplejuice maple picky.mjs 2 p in --skip-bad 3 --append --json');
  expect(again).toMatchObject({ rejected: 0, skips: { held: { count: 2 }, damaged: { count: 1 } } });
  expect(again.rejectsFile).toBe(`sdfs:.p.rejects-${again.id as string}.jsonl`);
});

test('a list that is named is written even if it is empty', async () => {
  const { stdout } = await ok(`maplejuice put in/a.txt clean.list
    maplejuice run sort in/a.txt --skip-bad 1 --rejects sdfs:clean.list --force >&2; maplejuice cat clean.list`);
  expect(stdout).toBe('');
});

test('one reject too many fails the job', async () => {
  expect(await shell('maplejuice run picky.mjs sdfs:in --skip-bad 2 --maples 3')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('more than --skip-bad 2 allows'),
  });
});

test('a failure names the damaged files of every task, which --skip-bad then sets aside', async () => {
  const run = 'maplejuice run sort shards --maples 6 --max-tasks 1';
  expect(await jsonOf(`${run} -o none --json`)).toMatchObject({
    error: expect.stringContaining('--skip-bad 3'),
    damagedFiles: [{ file: 'shards/2.gz' }, { file: 'shards/4.gz' }, { file: 'shards/6.gz' }],
  });
  expect((await ok(`${run} --skip-bad 3`)).stdout).toBe('five\none\nthree\n');
});

test('a sample spans SDFS and local inputs, and uploads only what it reads', async () => {
  const summary = await jsonOf(
    'maplejuice run --maple cat --juices 0 sdfs:in/a.txt long.txt --sample 4 -o few --json',
  );
  expect(summary.sample).toBe(4);
  expect(summary.inputBytes).toBeLessThan(100);
  expect((await ok('cat few')).stdout).toBe('a\nbad 1\n0\n1\n');
  expect((await ok('maplejuice run sort - --sample 2 < <(yes)')).stdout).toBe('y\ny\n');
});

test('maple takes a sample, but does not append one', async () => {
  const { stdout } = await ok(`maplejuice maple wordcount 2 s long.txt --sample 2
    maplejuice juice sum 1 s s.out 0; maplejuice cat s.out`);
  expect(stdout).toBe('0\t1\n1\t1\n');
  expect(await shell('maplejuice maple wordcount 2 s long.txt --sample 2 --append')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('--append would mark them as held'),
  });
});

test('a sample is taken after the job that writes its input', async () => {
  const { stdout } =
    await ok(`maplejuice run --maple '${gatedMaple(`${cluster.folder}/gate2`)}' in/a.txt -o sdfs:later --detach >&2
    maplejuice run sort 'sdfs:lat*' --sample 1 2> >(read -r; touch gate2; cat >&2)`);
  expect(stdout).toBe('a\n');
});
