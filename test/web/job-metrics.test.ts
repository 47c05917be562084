// The metrics of jobs that share a node.

import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { hostname, userInfo } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../build/paths.ts';
import { MAX_RUNNING_JOBS } from '../../src/jobs/master/queue.ts';
import { cancelJob, submitJob } from '../../src/jobs/methods.ts';
import { watchedCluster } from './watched-cluster.ts';

const { cluster, get, metrics, submit } = watchedCluster(1, { 'words.txt': 'a b\nc d\n' });

const positive = expect.toSatisfy((value) => value > 0);
const jobSeries = async () =>
  Object.keys(await metrics()).filter((name) => name.startsWith('maplejuice_job_'));

async function cancel(ids: string[]): Promise<void> {
  for (const id of ids.toReversed()) await cluster.nodes[0].call(cancelJob, { id });
}

test('each job has series of its own until it ends, and the manual names them all', async () => {
  const flags = ['--name', 'a "b" \\ {c}', '--priority', 'high', '--detach'];
  const first = (
    await cluster.ok(['maple', 'sleep 600', '1', 'keys', 'data/words.txt', ...flags])
  ).stdout.trim();
  const second = await submit('sleep 600', 'data/words.txt', 2);
  const reader = (
    await cluster.ok(['juice', 'cat', '1', 'keys', 'out', 'delete_input=0', '--detach'])
  ).stdout.trim();
  const follower = await submit('cat', 'data/words.txt', 1, ['--after', second]);
  const submitter = `user="${userInfo().username}",host="${hostname()}"`;
  await expect
    .poll(() => metrics())
    .toMatchObject({
      [`maplejuice_job_info{job_id="${first}",name="a \\"b\\" \\\\ {c}",${submitter},priority="high"}`]: 1,
      [`maplejuice_job_info{job_id="${reader}",name="",${submitter},priority="normal"}`]: 1,
      [`maplejuice_job_slots{job_id="${first}"}`]: 1,
      [`maplejuice_job_slots{job_id="${second}"}`]: 1,
      [`maplejuice_job_tasks{job_id="${first}",phase="maple"}`]: 1,
      [`maplejuice_job_tasks{job_id="${second}",phase="maple"}`]: 2,
      [`maplejuice_job_running_seconds{job_id="${second}"}`]: positive,
      [`maplejuice_job_queued_seconds{job_id="${reader}",reason="name",waits_for="${first}",sdfs_name="keys"}`]:
        positive,
      [`maplejuice_job_queued_seconds{job_id="${follower}",reason="after",waits_for="${second}",sdfs_name=""}`]:
        positive,
      'maplejuice_cluster_jobs{state="running"}': 2,
      'maplejuice_cluster_jobs{state="queued"}': 2,
      'maplejuice_cluster_queued_jobs{reason="name"}': 1,
      'maplejuice_cluster_queued_jobs{reason="after"}': 1,
      'maplejuice_cluster_longest_queued_seconds{reason="name"}': positive,
      'maplejuice_cluster_longest_queued_seconds{reason="limit"}': 0,
      maplejuice_used_slots: 2,
    });
  const manual = readFileSync(join(ROOT, 'docs/dashboard.md'), 'utf8');
  const names = (await jobSeries()).map((name) => name.replace(/^maplejuice_|\{.*/g, ''));
  expect(names.filter((name) => !manual.includes(`\`${name}`))).toEqual([]);

  await cancel([first, second, reader, follower]);
  expect(await jobSeries()).toEqual([]);
});

test('a job beyond the limit of running jobs is said to wait for that, and those without a slot hold 0', async () => {
  const spec = {
    description: 'sleep',
    inputs: { kind: 'files', sources: [{ source: 'data/words.txt' }] },
    stages: [{ maple: { kind: 'command', command: 'sleep 600' }, options: { maples: 1 } }],
    output: { kind: 'result' },
    uploadIds: [],
  };
  const ids: string[] = [];
  while (ids.length <= MAX_RUNNING_JOBS)
    ids.push((await cluster.nodes[0].call(submitJob, { requestId: randomUUID(), spec })).id);
  const last = ids.at(-1);
  const during = await metrics();
  expect(during).toMatchObject({
    'maplejuice_cluster_jobs{state="running"}': MAX_RUNNING_JOBS,
    'maplejuice_cluster_queued_jobs{reason="limit"}': 1,
    [`maplejuice_job_queued_seconds{job_id="${last}",reason="limit",waits_for="",sdfs_name=""}`]: positive,
  });
  const slots = ids.slice(0, -1).map((id) => during[`maplejuice_job_slots{job_id="${id}"}`]);
  expect(slots.filter((count) => count === 0).length).toBeGreaterThanOrEqual(MAX_RUNNING_JOBS - 2);
  const { jobs } = await (await get('/dashboard/jobs')).json();
  expect(jobs.at(-1)).toMatchObject({ id: last, state: 'queued', runningLimit: MAX_RUNNING_JOBS });
  await cancel(ids);
});
