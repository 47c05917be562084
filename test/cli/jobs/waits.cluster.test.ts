// Jobs that wait for earlier ones, because of the names that they use or because of --after.

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { describeJob } from '../../../src/jobs/methods.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { gatedMaple, sharedCluster } from './shared-cluster.ts';

const { cluster, ok, shell } = sharedCluster(1, { in: 'b\na\n' }, 'maplejuice put in in');

const behind = (gate: string) => gatedMaple(join(cluster.folder, gate));
const open = (gate: string) => writeFiles(cluster.folder, { [gate]: '' });
const detach = async (...args: string[]) => (await cluster.ok([...args, '--detach'])).stdout.trim();
const writer = (gate: string, name: string) =>
  detach('run', '--maple', behind(gate), 'sdfs:in', '-o', `sdfs:${name}`);
const view = (id: string) => cluster.nodes[0].call(describeJob, { id });
const resultOf = async (id: string) => (await cluster.ok(['wait', id, '-o', '-'])).stdout;

test('a job waits for the one that writes its file, a file of its folder or a match of its glob', async () => {
  const first = await writer('names', 'logs/a.txt');
  const sources = ['sdfs:logs/a.txt', 'sdfs:logs', 'sdfs:l*/*.txt'];
  const readers = await Promise.all(sources.map((source) => detach('run', 'sort', source)));
  const waitsFor = [{ job: first, name: 'logs/a.txt' }];
  for (const id of readers) expect(await view(id)).toMatchObject({ state: 'queued', waitsFor });
  expect((await cluster.ok(['status'])).stdout).toContain(`waits for ${first} (both use "logs/a.txt")`);
  expect((await cluster.ok(['run', 'sort', 'sdfs:in'])).stdout).toBe('a\nb\n');
  open('names');
  expect(await Promise.all(readers.map(resultOf))).toEqual(sources.map(() => 'a\nb\n'));
});

test('a maple that replaces a PREFIX waits for the juice that reads it', async () => {
  await cluster.ok(['maple', 'cat', '1', 'keys', 'in']);
  const juice = await detach('juice', behind('prefix'), '1', 'keys', 'old', '0');
  const maple = await detach('maple', 'tr ab xy', '1', 'keys', 'in', '--force');
  const again = await detach('juice', 'cat', '1', 'keys', 'new', '1');
  expect(await view(maple)).toMatchObject({ state: 'queued', waitsFor: [{ job: juice, name: 'keys' }] });
  open('prefix');
  expect((await ok(`maplejuice wait ${again}; maplejuice cat old new`)).stdout).toBe('a\nb\nx\ny\n');
});

test('--after holds a job until all that it names have succeeded', async () => {
  const effect = join(cluster.folder, 'effect');
  const done = await detach('run', 'sort', 'sdfs:in');
  const [one, two] = await Promise.all(
    ['1', '2'].map((text) =>
      detach('run', '--maple', `${behind('after')}; echo ${text} >>${effect}`, 'sdfs:in'),
    ),
  );
  await cluster.ok(['wait', done]);
  const after = ['--after', `${done},${Number(one.slice('job-'.length))}`, '--after', two];
  const id = await detach('run', '--maple', `cat ${effect}`, 'sdfs:in', ...after);
  const waitsFor = [one, two].sort().map((job) => ({ job }));
  expect(await cluster.json(['job', id])).toMatchObject({ state: 'queued', waitsFor });
  const waits = waitsFor.map(({ job }) => `${job} (--after)`).join(', ');
  expect((await cluster.ok(['job', id])).stdout.replace(/ +/g, ' ')).toContain(`Waits for ${waits}\n`);
  const waiting = cluster.begin(['wait', id, '-o', '-']);
  await waitFor(() =>
    waiting.stderrSoFar().includes(`${id} is queued behind 2 jobs. It waits for ${waits}.`),
  );
  open('after');
  expect(await waiting.outcome).toMatchObject({ status: 0, stdout: '1\n2\n' });
});

test('streaming and search index may read what the job in their --after has yet to write', async () => {
  const id = await writer('late', 'late/a');
  const words = ['-mapper', 'cat', '-input', 'sdfs:late', '-output', 'sdfs:parts', '-background'];
  const streaming = (await cluster.ok(['streaming', ...words, '--after', id])).stdout.trim();
  const indexing = cluster.begin(['search', 'index', 'sdfs:late', '-o', 'index', '--after', id]);
  await waitFor(() => indexing.stderrSoFar().includes(`Waiting for ${id} (--after).`));
  open('late');
  expect((await indexing.outcome).stderr).toContain('indexed 1 document');
  const { stdout } = await ok(`maplejuice wait ${streaming}; maplejuice cat parts/part-00000`);
  expect(stdout).toBe('a\t\nb\t\n');
});

test('a failure fails the jobs that read its output or run after it, and no other', async () => {
  await ok('maplejuice put in stale');
  const failing = ['--maple', `${behind('fail')}; exit 3`, '--attempts', '1'];
  const id = await detach('run', ...failing, 'sdfs:in', '-o', 'sdfs:stale', '--force');
  const reader = await detach('run', 'sort', 'sdfs:stale', '-o', 'sdfs:sorted');
  const follower = await detach('run', 'sort', 'sdfs:in', '--after', reader);
  const replacer = await detach('run', 'sort', 'sdfs:in', '-o', 'sdfs:stale', '--force');
  open('fail');
  expect(await cluster.run(['wait', reader])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`It reads "stale" from ${id}, which failed.`),
  });
  expect((await view(follower)).error).toContain(`It was to run after ${reader}, which failed.`);
  await cluster.ok(['wait', replacer]);
  for (const command of ['run sort sdfs:in', 'search index in -o never'])
    expect(await shell(`maplejuice ${command} --after ${id}`)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(`--after names ${id}, which failed.`),
    });
});

test.each([
  ['999', 'there is no such job'],
  ['nightly', '--after takes job ids such as job-0007 or 7, not "nightly"'],
  ["''", 'Is a shell variable not set?'],
])('--after %s is refused', async (ids, message) => {
  expect(await shell(`maplejuice run sort sdfs:in --after ${ids}`)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(message),
  });
});

test('the command that reruns a failed task has no --after', async () => {
  const id = await detach('run', 'sort', 'sdfs:in');
  const { stdout } = await shell(
    `maplejuice run --after ${id} --maple 'exit 3' sdfs:in --after=${id} --attempts 1 -o sdfs:none --json`,
  );
  expect(JSON.parse(stdout).rerun).toMatch(/ run --maple 'exit 3' sdfs:in --attempts 1 .* --rerun job-\d+$/);
  expect(stdout.replace(/"commandLine":"[^"]*"/, '')).not.toContain('--after');
});
