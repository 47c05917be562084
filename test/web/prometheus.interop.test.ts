// /metrics, and the manual's examples for it, as Prometheus's own tool judges them.

import { readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { expect, test } from 'vitest';
import { OUT, ROOT } from '../../build/paths.ts';
import { start } from '../support/command.ts';
import { temporaryFolder } from '../support/folders.ts';
import { watchedCluster } from './watched-cluster.ts';

const { cluster, get, metrics, submit } = watchedCluster(3, { 'words.txt': 'a b\nc d\n' });

async function promtool(args: string[], options = {}) {
  const env = { PATH: `${join(OUT, 'promtool')}${delimiter}${process.env.PATH}` };
  const { status, stdout, stderr } = await start(['promtool', ...args], { ...options, env }).outcome.catch(
    () => {
      throw new Error('These tests need promtool. Run .ci/install-promtool, or put it on PATH yourself.');
    },
  );
  return { status, output: stdout + stderr };
}

test('promtool finds no fault with a busy master, a worker, or a node in no cluster', async () => {
  const master = await cluster.settled();
  const id = await submit('sleep 600', 'data/words.txt', 1, ['--name', 'a "b" \\ é']);
  await submit('cat', 'data/words.txt', 1, ['--after', id]);
  await expect
    .poll(() => metrics(master))
    .toMatchObject({ [`maplejuice_job_tasks{job_id="${id}",phase="maple"}`]: 1 });
  const lone = await cluster.addNode({ args: [] });
  for (const node of cluster.nodes) {
    const response = await get('/metrics', {}, node);
    expect(response.headers.get('content-type')).toMatch(/^text\/plain; version=0\.0\.4/);
    const input = await response.text();
    expect(input).toContain('maplejuice_ready');
    expect(await promtool(['check', 'metrics'], { input })).toEqual({ status: 0, output: '' });
  }
  expect((await promtool(['check', 'metrics'], { input: '# TYPE made counter\nmade 1\n' })).status).not.toBe(
    0,
  );
  await Promise.all([lone.stop(), cluster.ok(['cancel', id])]);
});

test('the manual’s configuration and alerts are valid, and name metrics that exist', async () => {
  const manual = readFileSync(join(ROOT, 'docs/dashboard.md'), 'utf8');
  const [config, rules] = [...manual.matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => text);
  const cwd = temporaryFolder({
    'prometheus.yml': config,
    'maplejuice.rules.yml': rules,
    'maplejuice.token': 'x',
  });
  const checked = await promtool(['check', 'config', 'prometheus.yml'], { cwd });
  expect(checked).toEqual({ status: 0, output: expect.stringMatching(/SUCCESS: \d rules found/) });
  const master = await cluster.settled();
  const id = await submit('sleep 600', 'data/words.txt');
  const names = Object.keys(await metrics(master)).map((name) => name.replace(/\{.*/, ''));
  expect(names).toEqual(expect.arrayContaining(rules.match(/maplejuice_\w+/g)));
  await cluster.ok(['cancel', id]);
});

test('the master’s death shows as an election, and a second death as a cluster that is not ready', async () => {
  const master = await cluster.settled();
  const [survivor, other] = cluster.running.filter((node) => node !== master);
  const before = await metrics(survivor);
  await master.kill();
  const above = (name) => ({ [name]: expect.toSatisfy((value) => value > before[name]) });
  await expect
    .poll(() => metrics(survivor))
    .toMatchObject({
      ...above('maplejuice_master_changes_total'),
      ...above('maplejuice_cluster_election_term'),
      'maplejuice_cluster_members{state="failed"}': 1,
      maplejuice_ready: 1,
    });
  await other.kill();
  await expect
    .poll(() => metrics(survivor))
    .toMatchObject({ maplejuice_cluster_has_master: 0, maplejuice_ready: 0 });
  const statuses = await Promise.all(
    ['/healthz', '/readyz'].map(async (path) => (await get(path, {}, survivor)).status),
  );
  expect(statuses).toEqual([200, 503]);
});

test('a pause shows as a delay of the event loop', async () => {
  const [node] = cluster.running;
  const name = 'maplejuice_event_loop_delay_seconds_total';
  const before = (await metrics(node))[name];
  node.pause();
  await expect(get('/healthz', { signal: AbortSignal.timeout(1500) }, node)).rejects.toThrow();
  node.resume();
  await expect.poll(async () => (await metrics(node))[name] - before).toBeGreaterThan(1);
  expect((await metrics(node)).maplejuice_event_loop_delay_max_seconds).toBeGreaterThan(1);
});
