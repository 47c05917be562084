// A cluster's result that is a folder: in SDFS, and fetched to this machine.

import { expect, test } from 'vitest';
import { gatedMaple, sharedCluster } from './shared-cluster.ts';
import { lines, resumeOf } from './shell.ts';

const SORTED = lines(3000, (index) => 10_000 + index);
const FILES = {
  in: SORTED,
  empty: '',
  days: lines(40_000, (index) => `${index % 8 === 0 ? index % 500 : 'most'}\t${index} ${'x'.repeat(30)}`),
};
const { cluster, shell, ok, expectNoScratch } = sharedCluster(3, FILES, 'maplejuice put in in');
const COPY = 'run --maple cat sdfs:in --juices 0';

async function outputOf(line) {
  return (await ok(line)).stdout;
}

async function namesIn(folder) {
  return (await cluster.json(['ls', folder])).map(({ name }) => name.slice(folder.length + 1));
}

async function refusalOf(line) {
  const { status, stderr } = await shell(line);
  expect(status, stderr).toBe(2);
  return stderr;
}

test('files by key are the same here, fetched and in SDFS', async () => {
  const run = 'run --maple cat days --juices 3 -o';
  await ok(`here ${run} 'here/{key}/x.tsv'; maplejuice ${run} 'fetched/{key}/x.tsv'`);
  await ok(`maplejuice ${run} 'sdfs:keys/{key}/x.tsv'; maplejuice getdir keys stored`);
  expect(await outputOf('diff -r here fetched; diff -r here stored; ls here | wc -l')).toBe('127\n');
  await expectNoScratch();
});

test('--force replaces a result whole, and its files go to the trash together', async () => {
  await ok(`maplejuice ${COPY} --maples 3 -o sdfs:a/out/`);
  expect(await outputOf('maplejuice run sort sdfs:a/out')).toBe(SORTED);
  expect(await refusalOf(`maplejuice ${COPY} -o sdfs:a/out/`)).toContain('pass --force');
  const { id } = JSON.parse(await outputOf('maplejuice run sort empty -o sdfs:a/out/ --force --json'));
  expect(await namesIn('a/out')).toEqual(['_SUCCESS', 'part-00000']);
  expect(await outputOf('maplejuice run sort sdfs:a/out')).toBe('');
  expect(await outputOf(`maplejuice job ${id}`)).toMatch(/Wrote +0 B in 1 file/);
  expect(await outputOf(`maplejuice restore a/out --change ${id} >&2; maplejuice run sort sdfs:a/out`)).toBe(
    SORTED,
  );
});

test('restoring a result takes away the parts that only the newer one has, and keeps a file that was put', async () => {
  await ok('maplejuice run sort empty -o sdfs:r/');
  const { id } = JSON.parse(await outputOf(`maplejuice ${COPY} --maples 3 -o sdfs:r/ --force --json`));
  await ok(`maplejuice put empty r/mine; maplejuice restore r --change ${id}`);
  expect(await namesIn('r')).toEqual(['_SUCCESS', 'mine', 'part-00000']);
  expect(await outputOf('maplejuice run sort sdfs:r')).toBe('');
  expect(await outputOf('maplejuice trash r')).toContain('r/part-00002');
  await ok(`maplejuice delete r/mine; maplejuice ${COPY} -o sdfs:r/ --force`);
});

test('--force replaces parts that have gone through getdir and putdir', async () => {
  await ok(`maplejuice ${COPY} -o sdfs:s/; maplejuice getdir s s; maplejuice putdir s t`);
  await ok('maplejuice run sort empty -o s/ --force; maplejuice run sort empty -o sdfs:t/ --force');
  expect(await outputOf('cat s/*; maplejuice run sort sdfs:t')).toBe('');
});

test("an input, a user's file and a file in the way are refused", async () => {
  // This is how WebHDFS leaves an empty folder.
  await ok(`maplejuice put empty b/.maplejuice-folder; maplejuice ${COPY} -o sdfs:b/`);
  for (const args of ['sdfs:/b/', "'sdfs:[b]/part-*'", 'in --file sdfs:b/part-00000'])
    expect(await refusalOf(`maplejuice run sort ${args} -o sdfs:b/ --force`)).toContain('which is an input');
  await ok('maplejuice put empty b/part-00001');
  for (const input of ['in', 'sdfs:in'])
    expect(await refusalOf(`maplejuice run sort ${input} -o sdfs:b/ --force`)).toContain(
      'holds "part-00001"',
    );
  expect(await refusalOf(`maplejuice ${COPY} -o sdfs:b/part-00001/x/`)).toContain('a file has that name');
});

test('juice writes a folder, and consumes its PREFIX', async () => {
  await ok("maplejuice maple cat 2 keyed in; maplejuice juice cat 1 keyed 'c/{n}.gz' delete_input=1");
  expect(await outputOf('maplejuice cat c/00000.gz | gzip -dc')).toBe(SORTED);
  expect((await shell('maplejuice ls keyed')).stdout).not.toContain('keyed');
});

test('wait fetches a folder as a folder, and a file as its one part', async () => {
  const id = (await outputOf(`maplejuice ${COPY} --maples 2 -o 'd/{n}.gz' --detach`)).trim();
  for (const output of ['d.gz', "'d/{n}.zst'"])
    expect(await refusalOf(`maplejuice wait ${id} -o ${output}`)).toContain('as in -o d/');
  expect(await outputOf(`maplejuice wait ${id} -o d/; gzip -dc d/0000[01].gz`)).toBe(SORTED);
  const line = `maplejuice wait $(maplejuice ${COPY} --detach) -o 'd/p{n}.gz' --force; ls d/*.gz; gzip -dc d/*.gz`;
  expect(await outputOf(line)).toBe(`d/p00000.gz\n${SORTED}`);
  await expectNoScratch();
});

test('the rejects lie beside the folder, in SDFS and here', async () => {
  const run = `maplejuice run --maple "awk '/10007/ { exit 3 } 1'" sdfs:in --skip-bad 1 --maples 1 -o`;
  const line = `${run} sdfs:e/out/; ${run} e/out/; maplejuice cat e/.out.rejects.jsonl | cmp - e/.out.rejects.jsonl`;
  expect(await outputOf(`${line}; cat e/.out.rejects.jsonl`)).toContain('"record":"10007"');
});

test('a job that could not publish its files by key is resumed without running a task', async () => {
  const gate = `${cluster.folder}/put-gate`;
  const run = `maplejuice run --maple '${gatedMaple(gate)}' days -o 'sdfs:f/{key}.tsv'`;
  const id = (await outputOf(`${run} --detach`)).trim();
  const { stderr } = await shell(`maplejuice put in f/mine; touch ${gate}; maplejuice wait ${id}`);
  expect(stderr).toContain('holds "mine"');
  const summary = JSON.parse(
    await outputOf(
      `maplejuice delete f/mine >&2; ${resumeOf(stderr)} >/dev/null; maplejuice wait $((10#${id.slice(4)} + 1)) --json`,
    ),
  );
  expect(summary.reusedTasks).toBe(summary.maples + summary.juices);
  expect(await outputOf('maplejuice cat f/most.tsv | wc -l')).toBe('35000\n');
});

test('a job waits for the folder that it reads, also through a change of master', async () => {
  const gate = `${cluster.folder}/gate`;
  await ok(`maplejuice run --maple '${gatedMaple(gate)}' sdfs:in -o 'sdfs:g/{key}.txt' --detach`);
  const id = (await outputOf("maplejuice run sort 'sdfs:g/1000*.txt' -o sdfs:h/ --detach")).trim();
  expect(await cluster.json(['job', id])).toMatchObject({ state: 'queued', jobsAhead: 1 });
  const master = await cluster.settled();
  await master.kill();
  await master.start();
  await cluster.settled();
  expect(await outputOf(`touch ${gate}; maplejuice wait ${id}; maplejuice cat h/part-00000`)).toBe(
    lines(10, (index) => 10_000 + index),
  );
});
