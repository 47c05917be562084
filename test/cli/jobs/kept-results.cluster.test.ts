// A result for a local output stays on the cluster until somebody fetches it.

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { listJobs } from '../../../src/jobs/methods.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { gatedMaple, sharedCluster } from './shared-cluster.ts';

const FILES = { in: 'b\na\n', 'docs/a': 'fig', 'docs/é.bin': '\0' };
const { cluster, shell, ok, expectNoScratch } = sharedCluster(1, FILES);

const behind = (gate: string) => gatedMaple(join(cluster.folder, gate));
const detach = async (job: string) => (await ok(`maplejuice run ${job} --detach`)).stdout.trim();
const lastJobWhen = (state: string) =>
  waitFor(async () =>
    (await cluster.nodes[0].call(listJobs, {})).slice(-1).find((job) => job.state === state),
  );

test('a detached result is shown as waiting, outlasts a restart and a failed download, and is fetched once', async () => {
  const id = await detach('sort in');
  expect((await ok(`maplejuice wait ${id}`)).stderr).toContain(`To fetch it: maplejuice wait ${id} -o`);
  await cluster.nodes[0].kill();
  await cluster.nodes[0].start();
  for (const command of ['jobs', `job ${id}`])
    expect((await ok(`maplejuice ${command}`)).stdout).toContain(`The result of ${id} (4 B) waits until`);
  const { keptResult, endedMs } = JSON.parse((await ok(`maplejuice job ${id} --json`)).stdout);
  expect(keptResult).toEqual({ sizeBytes: 4, expiresMs: endedMs + 7 * 24 * 3600_000 });
  expect(await shell(`maplejuice wait ${id} -o - >/dev/full`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('The result stays on the cluster'),
  });
  expect((await shell(`maplejuice wait ${id} -o sdfs:dir/`)).stderr).toContain('wait writes to this machine');
  expect((await shell(`maplejuice wait ${id} -o x.bz2`)).stderr).toMatch(/to compress it\.\n$/);
  expect((await ok(`maplejuice wait ${id} -o fetched; cat fetched`)).stdout).toBe('a\nb\n');
  await expectNoScratch();
});

test.each(['SIGHUP', 'SIGTERM'] as const)(
  '%s leaves the job running, and prints the way back',
  async (signal) => {
    const run = cluster.begin(['run', '--maple', behind(signal), 'in', '-o', `${signal}.out`]);
    await lastJobWhen('running');
    run.child.kill(signal);
    const outcome = await run.outcome;
    expect(outcome).toMatchObject({ signal, stderr: expect.not.stringContaining('Cancelled') });
    writeFiles(cluster.folder, { [signal]: '' });
    const wayBack = /maplejuice wait .*/.exec(outcome.stderr)?.[0];
    expect((await ok(`${wayBack}; cat ${signal}.out`)).stdout).toBe('a\nb\n');
  },
);

test('a look through head keeps a long result, and only cancel --drop drops it', async () => {
  await ok('seq 200000 >long');
  const id = await detach('--maple cat --juices 0 long');
  expect((await ok(`maplejuice wait ${id} -o - | head -1`)).stdout).toBe('1\n');
  expect(await shell(`maplejuice cancel ${id}`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('--drop'),
  });
  expect((await ok(`maplejuice cancel ${id} --drop`)).stderr).toBe(`Dropped the result of ${id}.\n`);
  await expectNoScratch();
});

test('wait makes the index that a lost search index would have made', async () => {
  const blocker = await detach(`--maple '${behind('index')}' in -o sdfs:blocker --cpus 1024`);
  await waitFor(async () => (await lastJobWhen('running')).progress?.slots.held);
  const indexing = cluster.begin(['search', 'index', 'docs', '-o', 'late', '--shards', '2']);
  const { id } = await waitFor(async () => [await lastJobWhen('running')].find((job) => job.id !== blocker));
  indexing.child.kill('SIGHUP');
  await indexing.outcome;
  expect(existsSync(join(cluster.folder, 'late'))).toBe(false);
  const { stderr } = await ok(`maplejuice cancel ${blocker}; maplejuice wait ${id} -o late`);
  expect(stderr).toContain('Skipped docs/é.bin: it is not text.');
  await ok('here search index docs -o direct --shards 2; diff -r direct late');
});
