// Jobs that share the slots of a cluster, and what the commands show of them.

import { hostname, userInfo } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { cancelJob, describeJob, hasEnded, listJobs } from '../../../src/jobs/methods.ts';
import { clusterForFile } from '../../support/cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { gatedMaple } from './shared-cluster.ts';
import { lines } from './shell.ts';

const SLOTS = 5;
const SUBMITTER = `${userInfo().username}@${hostname()}`;
const INPUT = lines(40, (index) => index + 100);

const cluster = clusterForFile(1, { args: ['--introducer', '--threads', String(SLOTS)] });

const view = (id: string) => cluster.nodes[0].call(describeJob, { id });
const heldBy = async (id: string) => (await view(id)).progress?.slots.held;
const open = (gate: string) => writeFiles(cluster.folder, { [gate]: '' });
const gated = (gate: string) => ['run', '--maple', gatedMaple(join(cluster.folder, gate)), 'sdfs:in'];
const detach = async (...args: string[]) => (await cluster.ok([...args, '--detach'])).stdout.trim();
const textOf = async (...args: string[]) => (await cluster.ok(args)).stdout;

/** Resolves once the job holds that many slots. */
async function hold(slots: number, gate: string, ...options: string[]): Promise<string> {
  const id = await detach(...gated(gate), '--no-speculation', ...options);
  await expect.poll(() => heldBy(id)).toBe(slots);
  return id;
}

beforeAll(() => cluster.ok(['put', '-', 'in'], { input: INPUT }));

afterEach(async () => {
  const [node] = cluster.nodes;
  for (const job of await node.call(listJobs, {}))
    if (!hasEnded(job)) await node.call(cancelJob, { id: job.id });
});

test('a job runs to its end while two others hold slots, and the lists show both', async () => {
  const first = await hold(1, 'never', '--name', 'nightly <report>', '--priority', 'low');
  const second = await hold(2, 'never', '--maples', '2');
  expect(await textOf('run', 'sort', 'sdfs:in')).toBe(INPUT);

  for (const command of ['status', 'jobs']) {
    const text = (await textOf(command)).replace(/ +/g, ' ');
    expect(text).toContain(
      `1/5 maple, 0/1 tasks done low nightly <report> ${SUBMITTER} maplejuice run --maple`,
    );
    expect(text).toContain(`2/5 maple, 0/2 tasks done normal - ${SUBMITTER} maplejuice run --maple`);
  }
  expect((await textOf('job', first)).replace(/ +/g, ' ')).toMatch(
    /Name nightly <report>\nCommand maplejuice run .* --priority low --detach\nUser .+@.+\nPriority low\n.*\nSlots 1 of 5\n/,
  );
  const jobs = [
    { id: first, name: 'nightly <report>', priority: 'low', progress: { slots: { held: 1, total: SLOTS } } },
    { id: second, user: userInfo().username, host: hostname(), progress: { slots: { held: 2 } } },
  ];
  expect(await cluster.json(['status'])).toMatchObject({ jobs });
  expect((await cluster.json<object[]>(['jobs'])).slice(-3, -1)).toMatchObject(jobs);
  expect(cluster.nodes[0].log()).toContain(`${first}: received the job from ${SUBMITTER}: run --maple`);
});

test('no view of a job prints a character of its label that would turn a line round', async () => {
  const id = await hold(1, 'never', '--name', 'a\u202eb');
  for (const words of [['status'], ['jobs'], ['job', id]]) {
    const text = await textOf(...words);
    expect(text).toContain('a\\u202eb');
    expect(text).not.toContain('\u202e');
  }
});

test('slots that come free are shared by priority', async () => {
  const blocker = await hold(SLOTS, 'release', '--maples', String(SLOTS));
  const [low, normal] = await Promise.all(
    ['low', 'normal'].map((priority) => detach(...gated('never'), '--maples', '10', '--priority', priority)),
  );
  for (const id of [low, normal]) await waitFor(async () => (await view(id)).progress);
  await cluster.ok(['cancel', blocker]);
  await expect.poll(() => Promise.all([low, normal].map(heldBy))).toEqual([1, 4]);
});

test.each([
  ['--max-tasks', 2, 2],
  ['--cpus', 2, 4],
])('%s 2 runs %i tasks at once, in %i slots', async (flag, tasks, slots) => {
  const id = await hold(slots, flag, '--maples', '6', flag, '2');
  open(flag);
  expect(await textOf('wait', id, '-o', '-')).toBe(INPUT);
  const attempts = (await view(id)).tasks.flatMap((task) => task.attempts);
  const runningAt = (timeMs: number) =>
    attempts.filter(({ startedMs, endedMs = Infinity }) => startedMs <= timeMs && timeMs + 1 < endedMs)
      .length;
  expect(Math.max(...attempts.map(({ startedMs }) => runningAt(startedMs)))).toBe(tasks);
});

test('an attempt makes way for a job that has no slot, and both commands say so', async () => {
  const long = cluster.begin([...gated('way'), '--maples', String(SLOTS), '--attempts', '1']);
  const { id } = await waitFor(async () =>
    (await cluster.nodes[0].call(listJobs, {})).find(({ progress }) => progress?.slots.held === SLOTS),
  );
  const short = cluster.begin(['run', 'sort', 'sdfs:in']);
  await waitFor(() => short.stderrSoFar().includes('is waiting for a slot.'));
  expect(await textOf('status')).toMatch(/0\/5 +maple, 0\/1 tasks done, waiting for a slot/);
  expect(await short.outcome).toMatchObject({ status: 0, stdout: INPUT });

  open('way');
  expect(await long.outcome).toMatchObject({
    status: 0,
    stdout: INPUT,
    stderr: expect.stringMatching(/^Attempt 1 of maple-\d was stopped\. It made way for job-\d+\.\nDone/),
  });
  expect(await textOf('job', id)).toMatch(
    /Attempts +1 made way for other jobs\n[^]* killed .* It made way for/,
  );
  expect(await textOf('job', id, '--json')).toContain('"hasMadeWay":true');
});

test('a job whose one task leaves the slots idle is told the option, once', async () => {
  const maple = cluster.begin(['maple', gatedMaple(join(cluster.folder, 'idle')), '1', 'few', 'in']);
  const advice = '4 of 5 slots are idle, because there is only 1 maple task. Give 5 as NUM_MAPLES.\n';
  await waitFor(() => maple.stderrSoFar().includes(advice));
  open('idle');
  expect((await maple.outcome).stderr.split(advice)).toHaveLength(2);
});

test('no list and no node log shows the value of a variable, or a credential in a command', async () => {
  const program = 'API_TOKEN=hush1 cat # https://ann:hush2@example.com';
  await cluster.ok(['run', '--maple', program, 'sdfs:in', '--env', 'A=hush3', '--env=B=x A=hush3 hush4']);
  await cluster.ok([
    ...['streaming', '-mapper', 'cat', '-input', 'sdfs:in', '-output', 'sdfs:parts', '-cmdenv', 'C=hush5'],
    ...['-Dmapreduce.map.env=D=hush6', '-D', 'fs.s3a.key=hush7', '-jobconf', 'own=hush8'],
    ...['-D', 'mapreduce.job.name=daily', '-D', 'mapreduce.job.priority=VERY_HIGH'],
  ]);
  const [run, streaming] = (await cluster.json<object[]>(['jobs'])).slice(-2);
  expect(run).toMatchObject({
    commandLine: `maplejuice run --maple 'API_TOKEN=... cat # https://ann:...@example.com' sdfs:in --env A=... --env=B=...`,
  });
  expect(streaming).toMatchObject({
    name: 'daily',
    priority: 'high',
    commandLine: expect.stringContaining(
      '-cmdenv C=... -Dmapreduce.map.env=... -D fs.s3a.key=... -jobconf own=... -D mapreduce.job.name=daily',
    ),
  });
  expect((await textOf('jobs', '--json')) + cluster.nodes[0].log()).not.toContain('hush');
});
