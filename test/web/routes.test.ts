// What the HTTP port answers, and to whom.

import { readFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../build/paths.ts';
import { watchedCluster } from './watched-cluster.ts';

const LARGE = Buffer.alloc(3_000_000, 'é line\n');
const ODD_NAME = `data/"o'dd"; é <b>.html`;
const { cluster, get, metrics, submit } = watchedCluster(1, {
  'large.txt': LARGE,
  binary: Buffer.from([1, 0, 2]),
  empty: '',
  'words.txt': 'a b\nc d\n',
  [ODD_NAME.slice('data/'.length)]: '<script>alert(1)</script>',
  ...Object.fromEntries(
    Array.from({ length: 130 }, (_, index) => [`many/${100 + index}${index % 2 ? '' : '/inner'}`, '']),
  ),
});

const json = async (path, parameters = {}) =>
  (await get(`/dashboard/${path}?${new URLSearchParams(parameters)}`)).json();
const download = (fields, headers = {}) =>
  get('/dashboard/download', { method: 'POST', body: new URLSearchParams(fields), headers });

test('only the page itself and the two probes need no token', async () => {
  const statusOf = async (path, method = 'GET') =>
    (await get(path, { method, headers: { authorization: 'Bearer wrong' } })).status;
  for (const path of ['/', '/dashboard.js', '/dashboard.css', '/healthz', '/readyz'])
    expect(await statusOf(path), path).toBe(200);
  for (const what of ['node', 'cluster', 'jobs', 'job', 'task', 'files', 'preview', 'logs'])
    expect(await statusOf(`/dashboard/${what}`), what).toBe(401);
  expect(await statusOf('/metrics')).toBe(401);
  expect(await statusOf('/dashboard/cancel?id=1', 'POST')).toBe(401);
  expect((await download({ name: 'data/words.txt', token: cluster.secret })).status).toBe(401);
});

test('without a token, no more of a body is held than the form for the longest name', async () => {
  expect((await download({ name: 'é'.repeat(512), token: cluster.tokens.read })).status).toBe(404);
  expect((await download({ name: 'a'.repeat(10_000) })).status).toBe(413);
  const headers = { authorization: '', 'content-type': 'application/json' };
  const body = JSON.stringify('a'.repeat(10_000));
  expect((await get('/nothing', { method: 'POST', headers, body })).status).toBe(413);
});

test('even with the token, another site gets nowhere', async () => {
  const headers = { origin: 'http://other.test', 'sec-fetch-site': 'cross-site' };
  expect((await get('/dashboard/cancel?id=1', { method: 'POST', headers })).status).toBe(403);
  expect((await download({ name: 'data/words.txt', token: cluster.tokens.read }, headers)).status).toBe(403);
  expect((await get('/dashboard/jobs', { headers })).headers.has('access-control-allow-origin')).toBe(false);
  const url = `${cluster.nodes[0].httpUrl}/metrics?delegation=${cluster.tokens.read}`;
  const rebound = await new Promise((resolve) =>
    request(url, { headers: { host: 'other.test' } }, resolve).end(),
  );
  expect(rebound.resume().statusCode).toBe(403);
});

test.each([
  ['job?id=77', 404, /no job "77"/],
  ['job', 400, /parameter id/],
  ['files?name=a&name=b', 400, /parameter name/],
  ['files?name=nothing', 404, /nothing named/],
  ['files?name=%01', 400, /name/],
  ['files?show=all', 400, /parameter show/],
  ['files?name=nothing&show=trash', 404, /nothing named/],
  ['preview?name=data/empty&version=0', 400, /parameter version/],
  ['preview?name=data/empty&version=2', 404, /no version 2/],
  ['preview?name=data', 404, /is a folder/],
  ['logs?text=(&regex=1', 400, /Unmatched/],
  ['logs?text=%00', 400, /malformed/],
])('%s gets %d and a sentence', async (path, status, sentence) => {
  const response = await get(`/dashboard/${path}`);
  expect([response.status, (await response.json()).error]).toEqual([status, expect.stringMatching(sentence)]);
});

test('a folder comes in pages, which hold every entry once', async () => {
  const first = await json('files', { name: 'data/many' });
  const second = await json('files', { name: 'data/many', from: first.next });
  expect([first.entries.length, second.next]).toEqual([100, undefined]);
  expect([...first.entries, ...second.entries].map(({ name, kind }) => `${name} ${kind}`)).toEqual(
    Array.from({ length: 130 }, (_, index) => `data/many/${100 + index} ${index % 2 ? 'file' : 'folder'}`),
  );
  expect((await json('files', { name: 'data/many/', start: '21' })).entries).toHaveLength(10);
});

test('a preview is the beginning of a text, in whole characters', async () => {
  const { text, isWhole } = await json('preview', { name: 'data/large.txt' });
  expect([text, isWhole]).toEqual([LARGE.toString('utf8', 0, 32 * 1024), false]);
  expect(await json('preview', { name: 'data/binary' })).toEqual({ text: null, isWhole: true });
  expect(await json('preview', { name: 'data/empty' })).toEqual({ text: '', isWhole: true });
});

test('a download has the same bytes, and is never shown as a page', async () => {
  const { read: token } = cluster.tokens;
  expect(LARGE.equals(await (await download({ name: 'data/large.txt', token })).bytes())).toBe(true);
  expect(await (await download({ name: 'data/empty', token })).text()).toBe('');
  expect(Object.fromEntries((await download({ name: ODD_NAME, token })).headers)).toMatchObject({
    'content-type': 'application/octet-stream',
    'content-disposition': `attachment; filename*=UTF-8''%22o%27dd%22%3B%20%C3%A9%20%3Cb%3E.html`,
    'x-content-type-options': 'nosniff',
  });
});

test('a stuck job shows its progress, counters and status, also in the metrics, and can be cancelled', async () => {
  const program =
    'read word _; echo reporter:counter:words,$word,2 >&2; [ $word = a ] || { echo reporter:status:stuck >&2; sleep 600; }';
  const id = await submit(program, 'data/words.txt', 2);
  await expect
    .poll(() => json('job', { id }))
    .toMatchObject({
      counters: [[expect.stringMatching(/words.a/), 2]],
      tasks: [{ attempts: [{ state: 'succeeded', inputBytes: 4 }] }, { attempts: [{ status: 'stuck' }] }],
    });
  const during = await metrics();
  expect(during).toMatchObject({
    maplejuice_running_attempts: 1,
    'maplejuice_attempts_total{phase="maple",state="succeeded"}': 1,
    'maplejuice_input_bytes_total{source="local"}': expect.toSatisfy((bytes) => bytes >= 4),
    [`maplejuice_job_tasks{job_id="${id}",phase="maple"}`]: 2,
    [`maplejuice_job_done_tasks{job_id="${id}",phase="maple"}`]: 1,
    'maplejuice_cluster_jobs{state="running"}': 1,
    maplejuice_cluster_files: 135,
  });
  const manual = readFileSync(join(ROOT, 'docs/dashboard.md'), 'utf8');
  const names = Object.keys(during).map((name) => name.replace(/^maplejuice_|\{.*/g, ''));
  expect(names.filter((name) => !manual.includes(`\`${name}`))).toEqual([]);

  expect(await (await get(`/dashboard/cancel?id=${id}`, { method: 'POST' })).json()).toMatchObject({
    state: 'cancelled',
  });
  expect((await json('job', { id })).counters).toHaveLength(1);
  await expect
    .poll(() => metrics())
    .toMatchObject({ 'maplejuice_attempts_total{phase="maple",state="killed"}': 1 });
});

test('the keys of a maple read as their lines', async () => {
  await cluster.ok(['maple', 'cat', '1', 'keys', 'data/words.txt']);
  expect(await json('files', { name: 'keys' })).toMatchObject({ isKeyed: true, fewestReplicas: 1 });
  expect(await json('preview', { name: 'keys' })).toEqual({ text: 'a b\nc d\n', isWhole: true });
  expect(await (await download({ name: 'keys', token: cluster.tokens.read })).text()).toBe('a b\nc d\n');
});

test('deleted keys read as their lines too', async () => {
  await cluster.ok(['maple', 'cat', '1', 'old-keys', 'data/words.txt']);
  await cluster.ok(['delete', 'old-keys']);
  const fields = { name: 'old-keys', version: '1', token: cluster.tokens.read };
  expect(await (await download(fields)).text()).toBe('a b\nc d\n');
});

test('a folder’s trash comes in pages, which hold every entry once, and counts in the metrics', async () => {
  const before = await metrics();
  await cluster.ok(['deletedir', 'data/many']);
  await cluster.ok(['delete', 'data/binary']);
  const first = await json('files', { name: 'data/many' });
  const second = await json('files', { name: 'data/many', from: first.next });
  expect(first).toMatchObject({ kind: 'trash', total: { fileCount: 130 }, hasFiles: false });
  expect([first.entries.length, second.next]).toEqual([100, undefined]);
  expect([...first.entries, ...second.entries].map(({ name, kind }) => `${name} ${kind}`)).toEqual(
    Array.from({ length: 130 }, (_, index) => `data/many/${100 + index} ${index % 2 ? 'file' : 'folder'}`),
  );
  expect(await metrics()).toMatchObject({
    maplejuice_cluster_trash_files: before.maplejuice_cluster_trash_files + 131,
    maplejuice_cluster_trash_bytes: before.maplejuice_cluster_trash_bytes + 3,
  });
});

test('a name that has been both a file and a folder shows as either', async () => {
  await cluster.ok(['put', 'data/words.txt', 'both/name']);
  await cluster.ok(['delete', 'both/name']);
  for (const name of ['gone', 'here']) await cluster.ok(['put', 'data/binary', `both/name/${name}`]);
  await cluster.ok(['delete', 'both/name/gone']);
  expect(await json('files', { name: 'both', show: 'trash' })).toMatchObject({
    entries: [{ kind: 'file', versionCount: 1 }, { kind: 'folder' }],
  });
  const view = (show?: string) => json('files', { name: 'both/name', ...(show && { show }) });
  expect(await view()).toMatchObject({
    kind: 'folder',
    hasTrash: true,
    entries: [{ name: 'both/name/here' }],
  });
  expect(await view('versions')).toMatchObject({ kind: 'deleted', versions: [{ sizeBytes: 8 }] });
  expect(await view('trash')).toMatchObject({
    total: { fileCount: 1, sizeBytes: 3 },
    entries: [{ name: 'both/name/gone' }],
  });
});

test('a node in no cluster is healthy but not ready', async () => {
  const lone = await cluster.addNode({ args: [] });
  expect((await get('/healthz', {}, lone)).status).toBe(200);
  const ready = await get('/readyz', {}, lone);
  expect([ready.status, await ready.text()]).toEqual([503, 'This node is in no cluster.\n']);
  expect(await metrics(lone)).toMatchObject({ maplejuice_ready: 0 });
});
