// Jobs that are queued, watched and cancelled, and a command that waits while the cluster restarts.

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { waitForJob } from '../../../src/client/jobs/wait.ts';
import { listJobs } from '../../../src/jobs/methods.ts';
import { RpcError } from '../../../src/net/method.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { CTRL_C, onTerminal } from '../terminal.ts';
import { gatedMaple, sharedCluster } from './shared-cluster.ts';

const { cluster, ok, expectNoScratch } = sharedCluster(1, { in: 'b\na\n' }, 'maplejuice put in in');

const behind = (gate: string) => gatedMaple(join(cluster.folder, gate));
const detach = async (...args: string[]) => (await cluster.ok([...args, '--detach'])).stdout.trim();
const lastJob = async () => (await cluster.nodes[0].call(listJobs, {})).at(-1);
const runningJob = () => waitFor(async () => [await lastJob()].find((job) => job?.state === 'running'));

test('a juice queues behind its maple, and both can be looked at meanwhile', async () => {
  const maple = await detach('maple', behind('first'), '1', 'p', 'in');
  const juice = await detach('juice', 'cat', '1', 'p', 'out', '1');
  const { address } = cluster.nodes[0];
  await expect
    .poll(async () => (await cluster.ok(['logs', maple])).stdout)
    .toBe(`==> maple-1, attempt 1 on ${address}: running <==\nwaiting\n`);
  expect(await cluster.json(['jobs'])).toMatchObject([
    {
      id: maple,
      state: 'running',
      tasks: [{ id: 'maple-1', phase: 'maple', attempts: [{ node: address, state: 'running' }] }],
    },
    { id: juice, state: 'queued', tasks: [] },
  ]);
  expect((await cluster.ok(['jobs'])).stdout).toMatch(/queued .* juice cat 1 p out 1 --detach\n$/);
  expect((await cluster.ok(['job', maple])).stdout).toMatch(/running maple, 0\/1 tasks done[^]*maple-1 +1 /);
  expect((await cluster.ok(['status'])).stdout).toMatch(new RegExp(`Jobs +${maple} is running .*, 1 queued`));

  const waiting = cluster.begin(['wait', juice]);
  await waitFor(() => waiting.stderrSoFar().includes(`${juice} is queued behind 1 job.`));
  writeFiles(cluster.folder, { first: '' });
  expect(await waiting.outcome).toMatchObject({ status: 0, stderr: expect.stringContaining('Done in') });
  expect((await ok('maplejuice cat out')).stdout).toBe('a\nb\n');
  expect(await cluster.json(['logs', maple, 'maple-1'])).toMatchObject([
    { task: 'maple-1', log: 'waiting\n' },
  ]);
  expect(await cluster.run(['cancel', maple])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('has succeeded already'),
  });
});

test('Ctrl-C ends only a wait, and cancel ends the job and fails the juice behind it', async () => {
  const maple = await detach('maple', behind('never'), '1', 'q', 'in');
  const juice = await detach('juice', 'cat', '1', 'q', 'lost', '1');
  const waiting = cluster.begin(['wait', juice]);
  await waitFor(() => waiting.stderrSoFar().includes('is queued'));
  waiting.child.kill('SIGINT');
  expect(await waiting.outcome).toMatchObject({ signal: 'SIGINT' });
  expect(await cluster.json(['cancel', maple])).toMatchObject({ id: maple, state: 'cancelled' });
  expect(await cluster.run(['wait', maple])).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(`^error: ${maple} was cancelled\\.\nTo resume .*\n.* --resume\n$`),
  });
  const { status, stdout } = await cluster.run(['wait', juice, '--json']);
  expect(status).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({ id: juice, state: 'failed', error: expect.any(String) });
});

test('a terminal shows the progress, and Ctrl-C cancels the job and leaves no output', async () => {
  const terminal = onTerminal(cluster, ['run', '--maple', behind('never'), 'in', '-o', 'absent']);
  await terminal.see('maple', '0/1 tasks');
  terminal.type(CTRL_C);
  await terminal.see('Cancelled.');
  await terminal.outcome;
  expect(await lastJob()).toMatchObject({ state: 'cancelled' });
  expect(existsSync(join(cluster.folder, 'absent'))).toBe(false);
  await expectNoScratch();
});

test('wait -o fetches the result of a run whose command was killed', async () => {
  const run = cluster.begin(['run', '--maple', behind('second'), 'in']);
  const { id } = await runningJob();
  run.child.kill('SIGKILL');
  writeFiles(cluster.folder, { second: '' });
  expect((await cluster.ok(['wait', id, '-o', '-'])).stdout).toBe('a\nb\n');
  expect(await cluster.run(['wait', id, '-o', '-'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('has no result'),
  });
});

test('a waiting run outlasts a restart of the cluster', async () => {
  const run = cluster.begin(['run', '--maple', behind('third'), 'in', '-o', 'restarted']);
  const { id } = await runningJob();
  await waitFor(async () => (await cluster.ok(['logs', id])).stdout.includes('waiting'));
  await cluster.nodes[0].kill();
  writeFiles(cluster.folder, { third: '' });
  await cluster.nodes[0].start();
  expect(await run.outcome).toMatchObject({ status: 0 });
  expect(readFileSync(join(cluster.folder, 'restarted'), 'utf8')).toBe('a\nb\n');
});

test('waiting for a job outlasts an outage, but only for so long', async () => {
  const silent = { rpc: cluster.rpc, call: () => Promise.reject(new RpcError('unreachable', 'Gone.')) };
  let outages = 0;
  const listeners = { onView: () => undefined, onRetry: () => undefined, onOutage: () => void outages++ };
  const options = { signal: new AbortController().signal, intervalMs: 1, maxWaitMs: 100, ...listeners };
  await expect(waitForJob(silent, '1', { ...options, isReached: false })).rejects.toThrow('Gone.');
  expect(outages).toBe(0);
  await expect(waitForJob(silent, '1', { ...options, isReached: true })).rejects.toThrow('Gone.');
  expect(outages).toBe(1);
});

test.each(['job', 'wait', 'cancel', 'logs'])('%s of a job that is not known says so', async (command) => {
  const { status, stderr } = await cluster.run([command, '999']);
  expect(status).not.toBe(0);
  expect(stderr).toMatch(/^error: .*999/);
});
