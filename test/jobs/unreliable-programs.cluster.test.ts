// Real programs that crash, stall or fail on one node, and jobs that fail or are cancelled.

import { mkdtempSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { isRunning, waitFor } from '../support/waiting.ts';
import { Gate, JobCluster, ONE_THREAD } from './gated-jobs.ts';
import { expectClearingToFreeAll, keptOn } from './kept-cluster.ts';

const cluster = new JobCluster();

beforeAll(async () => {
  await cluster.open(2);
  await cluster.grow(1, { env: { ...ONE_THREAD.env, BROKEN: 'yes' } });
});
afterAll(() => cluster.close());

function run(maple: string, juice: string, ...flags: string[]) {
  return cluster.ok(['run', '--maple', maple, '--juice', juice, 'sdfs:in', ...flags]);
}

test('programs that crash or stall at random, halfway through their output, change nothing', async () => {
  // Attempts draw lots in the order in which they start, so any task may get any fate, and every fate comes up.
  const lots = mkdtempSync(join(cluster.folder, 'lots-'));
  const flaky =
    `lot=0; until mkdir ${lots}/$lot 2>/dev/null; do lot=$((lot + 1)); done; ` +
    'echo reporter:counter:test,runs,1 >&2; ' +
    'case $((lot * 5 % 11)) in 0|4) head -n 5; exit 1;; 7) head -n 5; kill -9 $$;; 9) head -n 5; sleep 600;; *) cat;; esac';
  const flags = ['--maples', '9', '--juices', '6', '--attempts', '40', '--task-timeout', '3'];
  expect((await run(flaky, flaky, ...flags)).stdout).toBe(cluster.expected);
  const { counters, retries } = (await cluster.job()).totals!;
  expect(counters).toEqual([['test.runs', 9 + 6]]);
  expect(retries).toBeGreaterThan(0);
});

test.each([
  ['past its time-out', ['--maples', '1', '--no-speculation', '--task-timeout', '2']],
  ['behind the others', ['--maples', '3']],
])('a task that keeps logging %s is given to another node, and the loser is killed', async (name, flags) => {
  const folder = join(cluster.folder, name.replaceAll(' ', '-'));
  const maple = `if mkdir ${folder} 2>/dev/null; then echo $$ > ${folder}/pid; while sleep 0.1; do echo busy >&2; done; fi; cat`;
  expect((await run(maple, 'cat', ...flags)).stdout).toBe(cluster.expected);
  const attempts = await cluster.attempts();
  const loser = attempts.find(({ state, number }) => state === 'killed' && number === 1)!;
  expect(attempts.find(({ task, state }) => task === loser.task && state === 'succeeded')?.node).not.toBe(
    loser.node,
  );
  await waitFor(() => !isRunning(Number(readFileSync(join(folder, 'pid'), 'utf8'))));
});

test('a node on which the program always fails is avoided', async () => {
  const program = '[ -z "$BROKEN" ] && cat';
  const flags = ['--maples', '12', '--juices', '4', '--attempts', '2', '--no-speculation'];
  expect((await run(program, program, ...flags)).stdout).toBe(cluster.expected);
  const failed = (await cluster.attempts()).filter(({ state }) => state === 'failed');
  expect(new Set(failed.map(({ node }) => node))).toEqual(new Set([cluster.nodes[2].address]));
  expect(failed.length).toBeLessThanOrEqual(3);
});

test('a juice that fails or is cancelled leaves its input, and nothing else but kept work', async () => {
  const juice = (program: string) => ['juice', program, '6', 'keys', 'out', 'delete_input=1'];
  await cluster.ok(['maple', 'cat', '3', 'keys', 'in']);
  expect(await cluster.run(juice("awk '/^key99/ { exit 3 } 1'"))).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('status 3'),
  });
  const gate = new Gate(cluster);
  const id = (await cluster.ok([...juice(gate.program), '--detach'])).stdout.trim();
  await gate.holds(3);
  await cluster.ok(['cancel', id]);
  expect((await cluster.job(id)).state).toBe('cancelled');
  await waitFor(() => cluster.hasNoScratch());
  expect((await keptOn(cluster)).sizeBytes).toBeGreaterThan(0);
  await expectClearingToFreeAll(cluster);
  await cluster.ok(juice('cat'));
  expect((await cluster.ok(['cat', 'out'])).stdout).toBe(cluster.expected);
});

test('the logs follow a job from its receipt to its completion', async () => {
  await run('cat', 'cat');
  const { id } = await cluster.job();
  const { stdout } = await cluster.ok(['grep', id]);
  for (const event of [/received/, /assigned maple-1/, /maple-1 started/, /juice-1 .*succeeded/, /completed/])
    expect(stdout).toMatch(event);
});
