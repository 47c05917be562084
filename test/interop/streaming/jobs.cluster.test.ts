import { join } from 'node:path';
import { expect, test } from 'vitest';
import { gatedMaple, sharedCluster } from '../../cli/jobs/shared-cluster.ts';
import { lines, rerunOf } from '../../cli/jobs/shell.ts';
import { SECONDARY_SORT, SIDE_FILE_JOB, readFolder, readTree } from './parts.ts';

const FILES = {
  'in/a': lines(3000, (index) => `LongValueSum:${index % 3}.x.${index % 101}.y.${index}`),
  'in/b': 'LongValueSum:1.x.5.y.1\n',
  'in/empty': '',
  ...SIDE_FILE_JOB.files,
};

const { cluster, shell, ok, expectNoScratch } = sharedCluster(2, FILES, 'maplejuice putdir in in');

function folder(name: string) {
  return readFolder(join(cluster.folder, name));
}

test('a folder in SDFS has the same parts as a local one, and is not written twice', async () => {
  const job = `streaming ${SECONDARY_SORT} -mapper cat -reducer aggregate -numReduceTasks 5`;
  await ok(
    `here ${job} -input in -output local; maplejuice ${job} -input sdfs:in -output sdfs:out/1; maplejuice getdir out/1 got`,
  );
  expect(Object.keys(folder('local'))).toHaveLength(6);
  expect(Object.values(folder('local')).join('')).toContain('1.x.5.y\t');
  expect(folder('got')).toEqual(folder('local'));
  expect((await shell(`maplejuice ${job} -input sdfs:in -output sdfs:out`)).status).toBe(4);
  expect((await shell(`maplejuice ${job} -input sdfs:absent -output sdfs:other`)).status).toBe(5);
});

test('a job with no reducers has the same splits on a cluster, and its folder can be local', async () => {
  const job = 'streaming -D mapreduce.job.maps=3 -mapper cat -reducer NONE';
  await ok(
    `here ${job} -input in -output split-here; maplejuice ${job} -input 'sdfs:in/*' -output split-there`,
  );
  expect(Object.keys(folder('split-here'))).toHaveLength(6);
  expect(folder('split-there')).toEqual(folder('split-here'));
  await expectNoScratch();
});

test.each([
  [
    'sdfs:in',
    `-D mapreduce.job.maps=3 -mapper 'sh -c "echo $(basename $map_input_file) $map_input_start $(wc -l)"'`,
    'empty 0 0',
  ],
  ['in', `-mapper 'wc -l'`, '0\t\n'],
  [
    'sdfs:in',
    `-inputformat NLineInputFormat -D mapreduce.input.lineinputformat.linespermap=1100 -mapper 'wc -l'`,
    '1100\t\n800\t\n',
  ],
])('the mappers of %s with %s are the same on a cluster', async (input, args, sample) => {
  await ok(
    `rm -rf here there; here streaming ${args} -input in -output here; maplejuice streaming ${args} -input ${input} -output there`,
  );
  expect(folder('here')['part-00000']).toContain(sample);
  expect(folder('there')).toEqual(folder('here'));
});

test('side files land in a stored or a local output, and two that differ fail the job', async () => {
  const job = `maplejuice streaming ${SIDE_FILE_JOB.args} -input sides`;
  await ok(`${job} -output sdfs:sided; maplejuice getdir sided stored; rmdir mark; ${job} -output fetched`);
  for (const name of ['stored', 'fetched'])
    expect(readTree(join(cluster.folder, name))).toEqual(SIDE_FILE_JOB.output);
  const clashing = `-mapper 'sh -c "cat >$mapreduce_task_output_dir/same"' -input sides -output sdfs:clash`;
  expect(await shell(`maplejuice streaming ${clashing}`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('different side files named "same"'),
  });
  expect((await ok('maplejuice ls')).stdout).not.toContain('clash');
  await expectNoScratch();
});

test('a failed job publishes nothing, and its task reruns here', async () => {
  const job =
    "streaming -D mapred.map.max.attempts=1 -D mapred.map.tasks=1 -files sdfs:in/b#data -mapper 'cat data absent'";
  const { status, stderr } = await shell(`maplejuice ${job} -input sdfs:in/b -output sdfs:failed`);
  expect(status).toBe(1);
  expect(stderr).toContain('cat: absent: No such file');
  expect((await ok(`${rerunOf(stderr)} --print-input`)).stdout).toBe(FILES['in/b']);
  expect((await ok('maplejuice ls')).stdout).not.toContain('failed');
});

test('wait -o fetches the folder of a job whose command was killed', async () => {
  const mapper = `sh -c "${gatedMaple(join(cluster.folder, 'gate'))}"`;
  const job = ['-input', 'sdfs:in/b', '-output', 'lost/out', '-mapper', mapper, '-numReduceTasks', '2'];
  const run = cluster.begin(['streaming', ...job]);
  const lastJob = async () => (await cluster.json<{ id: string; state: string }[]>(['jobs'])).at(-1);
  await expect.poll(lastJob).toMatchObject({ state: 'running' });
  const id = (await lastJob())?.id;
  run.child.kill('SIGKILL');
  expect(await shell(`maplejuice wait ${id} -o in --force`)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('in already exists'),
  });
  await ok(`touch gate; maplejuice wait ${id} -o found`);
  const { _SUCCESS, ...parts } = folder('found');
  expect([_SUCCESS, Object.keys(parts)]).toEqual(['', ['part-00000', 'part-00001']]);
  expect(Object.values(parts).join('')).toBe('LongValueSum:1.x.5.y.1\t\n');
});

test('a job in the background, with nothing to read, still publishes every part', async () => {
  const job = 'streaming -background -input sdfs:in/empty -output sdfs:none -mapper cat -numReduceTasks 2';
  await ok(`maplejuice wait $(maplejuice ${job}); maplejuice getdir none none`);
  expect(folder('none')).toEqual({ _SUCCESS: '', 'part-00000': '', 'part-00001': '' });
});
