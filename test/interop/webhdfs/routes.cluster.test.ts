// WebHDFS over plain HTTP: its tokens, its refusals, and transfers that break. test/interop tries real clients.

import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { request as startRequest } from 'node:http';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { BLOCK_BYTES } from '../../../src/sdfs/blocks/methods.ts';
import { blockFiles, sharedCluster } from '../../cli/files/shared-cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';

const cluster = sharedCluster(1);
const urlOf = (rest: string) => `${cluster.nodes[0].httpUrl}/webhdfs/v1${rest}`;

function send(method: string, rest: string, init: RequestInit = {}, token = cluster.tokens.write) {
  return fetch(urlOf(rest), {
    method,
    ...init,
    headers: { authorization: `Bearer ${token}`, ...init.headers },
  });
}

const create = (path: string, body: string | Buffer) => send('PUT', `${path}?op=CREATE`, { body });
const read = async (path: string, more = '') => (await send('GET', `${path}?op=OPEN${more}`)).text();

async function list(path: string): Promise<string[]> {
  const { FileStatuses } = await (await send('GET', `${path}?op=LISTSTATUS`)).json();
  return FileStatuses.FileStatus.map(({ pathSuffix }) => pathSuffix);
}

async function statusOf(path: string) {
  return (await (await send('GET', `${path}?op=GETFILESTATUS`)).json()).FileStatus;
}

/** The statuses that a client hears, in order, if it sends its body only when it is invited to. */
async function statusesExpecting(method: string, rest: string, token = cluster.tokens.write) {
  const headers = { expect: '100-continue', 'content-length': 1 };
  const request = startRequest(urlOf(`${rest}&delegation=${token}`), { method, headers });
  const statuses: number[] = [];
  request.on('continue', () => statuses.push(100) && request.end('x'));
  const [{ statusCode }] = await once(request, 'response');
  request.destroy();
  return [...statuses, statusCode];
}

async function refusalOf(sent: Promise<Response>): Promise<string> {
  const response = await sent;
  return `${response.status} ${(await response.json()).RemoteException.exception}`;
}

test('no token reads nothing, the read token changes nothing, and nor does another site', async () => {
  await create('/guarded', 'x');
  const { read: reader } = cluster.tokens;
  expect(await refusalOf(fetch(urlOf('/guarded?op=OPEN')))).toBe('401 SecurityException');
  expect(await refusalOf(send('GET', '/guarded?op=OPEN', {}, cluster.secret))).toBe('401 SecurityException');
  for (const [method, op] of [
    ['PUT', 'CREATE&overwrite=true&data=true'],
    ['POST', 'APPEND&data=true'],
    ['PUT', 'MKDIRS'],
    ['PUT', 'RENAME&destination=/moved'],
    ['PUT', 'SETPERMISSION&permission=777'],
    ['PUT', 'SETTIMES&accesstime=1'],
    ['PUT', 'SETREPLICATION&replication=1'],
    ['DELETE', 'DELETE'],
  ]) {
    const rest = `/guarded?op=${op}`;
    expect(await refusalOf(send(method, rest, {}, reader))).toBe('403 AccessControlException');
    expect(await refusalOf(send('GET', rest, {}, reader))).toBe('400 IllegalArgumentException');
    const headers = { origin: 'http://example.org' };
    expect(await refusalOf(send(method, rest, { headers }))).toBe('403 AccessControlException');
  }
  expect(await (await fetch(urlOf(`/guarded?op=OPEN&delegation=${reader}`))).text()).toBe('x');
});

test('a write is redirected to this node, and its body is bytes whatever its type', async () => {
  const first = await send('PUT', '/a%20b+%25?OP=create&Overwrite=True&x=y', { redirect: 'manual' });
  const location = first.headers.get('location');
  expect([first.status, location]).toEqual([307, urlOf('/a%20b+%25?op=create&overwrite=True&x=y&data=true')]);
  const body = `{${'x'.repeat(2 * MIB)}`;
  const headers = { 'content-type': 'application/json' };
  expect((await send('PUT', location.slice(urlOf('').length), { body, headers })).status).toBe(201);
  expect((await cluster.ok(['cat', 'a b+%'])).stdout).toBe(body);
  const proxied = await send('POST', '/a%20b+%25?op=APPEND&noredirect=true', {
    headers: { 'x-forwarded-proto': 'https' },
  });
  expect((await proxied.json()).Location).toMatch(/^https:.*\?op=APPEND&data=true$/);
});

test('a redirect or a refusal comes before 100 Continue', async () => {
  expect(await statusesExpecting('PUT', '/asked?op=CREATE')).toEqual([307]);
  expect(await statusesExpecting('PUT', '/asked?op=CREATE&data=true')).toEqual([100, 201]);
  expect(await statusesExpecting('POST', '/asked?op=APPEND')).toEqual([307]);
  expect(await statusesExpecting('POST', '/asked?op=APPEND&data=true', 'wrong')).toEqual([401]);
  expect(await statusesExpecting('POST', '/unasked?op=APPEND&data=true')).toEqual([404]);
  for (const rest of ['/asked?op=CREATE', '/asked/in?op=CREATE', '/asked/in?op=CREATE&data=true'])
    expect(await statusesExpecting('PUT', rest), rest).toEqual([403]);
  expect(await read('/asked')).toBe('x');
});

test('curl creates and appends from a pipe, whether or not it waits for 100 Continue', async () => {
  const curl = `curl -sS --fail --noproxy '*' -L -T - -H 'Authorization: Bearer ${cluster.tokens.write}'`;
  const script = `seq 1 400000 | ${curl} '${urlOf('/piped?op=CREATE')}' &&
    echo a | ${curl} -X POST '${urlOf('/piped?op=APPEND')}' &&
    (sleep 0.2; echo b) | ${curl} -H Expect: -X POST '${urlOf('/piped?op=APPEND')}'`;
  const { status, stderr } = await cluster.spawn(['sh', '-c', script]).outcome;
  expect(status, stderr).toBe(0);
  const numbers = Array.from({ length: 400_000 }, (_, at) => `${at + 1}\n`).join('');
  expect((await read('/piped')) === `${numbers}a\nb\n`).toBe(true);
});

test('a first request is redirected if its chunked body turns out empty, and stored if not', async () => {
  for (const [body, expected] of [
    ['', 307],
    ['data', 201],
  ] as const) {
    const headers = { 'transfer-encoding': 'chunked', authorization: `Bearer ${cluster.tokens.write}` };
    const request = startRequest(urlOf('/chunked?op=CREATE'), { method: 'PUT', headers });
    const answered = once(request, 'response');
    request.flushHeaders();
    await statusOf('/');
    request.end(body);
    expect((await answered)[0].resume().statusCode).toBe(expected);
  }
  expect(await read('/chunked')).toBe('data');
});

test('permissions, times and replication are shown as set, also after a rename and a restart', async () => {
  await send('PUT', '/set/file?op=CREATE&permission=600', { body: 'x' });
  await send('PUT', '/set/empty?op=MKDIRS&permission=700');
  expect(await statusOf('/set/file')).toMatchObject({ permission: '600', accessTime: 0 });
  const [{ modified }] = await cluster.json(['ls', 'set/file']);
  for (const rest of ['/set', '/set/file']) {
    await send('PUT', `${rest}?op=SETPERMISSION&permission=1750`);
    await send('PUT', `${rest}?op=SETTIMES&modificationtime=1000&accesstime=5`);
    await send('PUT', `${rest}?op=SETTIMES&modificationtime=-1&accesstime=2000`);
    const answer = await send('PUT', `${rest}?op=SETREPLICATION&replication=2`);
    expect(await answer.json()).toEqual({ boolean: rest === '/set/file' });
  }
  await send('PUT', '/set?op=RENAME&destination=/kept');
  await cluster.nodes[0].stop();
  await cluster.nodes[0].start();
  await cluster.settled();
  const set = { permission: '1750', modificationTime: 1000, accessTime: 2000 };
  expect(await statusOf('/kept')).toMatchObject(set);
  expect(await statusOf('/kept/file')).toMatchObject({ ...set, replication: 2 });
  expect(await statusOf('/kept/empty')).toMatchObject({ permission: '700' });
  expect(await cluster.json(['ls', 'kept/file'])).toMatchObject([{ modified }]);
  expect(await (await send('DELETE', '/kept/empty?op=DELETE')).json()).toEqual({ boolean: true });
  expect(await list('/kept')).toEqual(['file']);
});

test('batches list each child once, in order, even if the last one is deleted between them', async () => {
  // SDFS lists the folder `b` after all of the files `b.N`, and so two pages later.
  const files = Array.from({ length: 2000 }, (_, at) => `b.${1000 + at}`);
  const early = Array.from({ length: 999 }, (_, at) => `a${1000 + at}`);
  const names = [...early, 'b/in', ...files].map((name) => [`batched/${name}`, '']);
  writeFiles(cluster.folder, Object.fromEntries(names));
  await cluster.ok(['putdir', 'batched', 'batched']);
  const batches: string[][] = [];
  for (let startAfter = '', remaining = 1; remaining > 0;) {
    const answer = await send('GET', `/batched?op=LISTSTATUS_BATCH&startAfter=${startAfter}`);
    const { partialListing, remainingEntries } = (await answer.json()).DirectoryListing;
    batches.push(partialListing.FileStatuses.FileStatus.map(({ pathSuffix }) => pathSuffix));
    [startAfter, remaining] = [batches.at(-1)!.at(-1)!, remainingEntries];
    await send('DELETE', `/batched/${startAfter}?op=DELETE&recursive=true`);
  }
  expect(batches).toEqual([[...early, 'b'], files.slice(0, 1000), files.slice(1000)]);
});

test("Hadoop's OAuth 2 login gets back the token that it gives, and no other", async () => {
  const logIn = (secret: string) =>
    fetch(`${cluster.nodes[0].httpUrl}/webhdfs/token`, {
      method: 'POST',
      body: new URLSearchParams({ grant_type: 'client_credentials', client_secret: secret }),
    });
  expect(await (await logIn(cluster.tokens.read)).json()).toMatchObject({
    access_token: cluster.tokens.read,
  });
  for (const secret of ['', 'wrong', cluster.secret]) expect((await logIn(secret)).status).toBe(400);
});

test('each bad request gets the exception that clients expect, and changes nothing', async () => {
  await Promise.all([create('/bad/file', 'abc'), create('/bad/other', '')]);
  for (const [method, rest, expected] of [
    ['GET', '/bad/none?op=GETFILESTATUS', '404 FileNotFoundException'],
    ['GET', '/bad?op=OPEN', '404 FileNotFoundException'],
    ['POST', '/bad/none?op=APPEND&data=true', '404 FileNotFoundException'],
    ['PUT', '/bad/none?op=RENAME&destination=/x', '404 FileNotFoundException'],
    ['PUT', '/bad/file?op=CREATE', '403 FileAlreadyExistsException'],
    ['PUT', '/bad?op=CREATE&overwrite=true', '403 FileAlreadyExistsException'],
    ['PUT', '/bad/file/x?op=CREATE', '403 FileAlreadyExistsException'],
    ['PUT', '/bad/file?op=MKDIRS', '403 FileAlreadyExistsException'],
    ['PUT', '/bad/other?op=RENAME&destination=/bad/file', '403 FileAlreadyExistsException'],
    ['DELETE', '/bad?op=DELETE', '403 PathIsNotEmptyDirectoryException'],
    ['DELETE', '/?op=DELETE&recursive=true', '400 IllegalArgumentException'],
    ['DELETE', '/bad?op=DELETE&recursive=yes', '400 IllegalArgumentException'],
    ['GET', '/bad/file?op=OPEN&offset=4', '400 IllegalArgumentException'],
    ['GET', '/bad/file?op=OPEN&length=-1', '400 IllegalArgumentException'],
    ['GET', '/bad/..%2Ffile?op=OPEN', '400 IllegalArgumentException'],
    ['PUT', '/bad/new?op=CREATE&replication=0', '400 IllegalArgumentException'],
    ['PUT', '/bad/new?op=CREATE&permission=8', '400 IllegalArgumentException'],
    ['PUT', '/bad/file?op=SETPERMISSION&permission=2000', '400 IllegalArgumentException'],
    ['PUT', '/bad/file?op=SETTIMES&modificationtime=-2', '400 IllegalArgumentException'],
    ['PUT', '/bad/file?op=SETREPLICATION&replication=65', '400 IllegalArgumentException'],
    ['PUT', '/bad/none?op=SETPERMISSION&permission=600', '404 FileNotFoundException'],
    ['GET', '/bad/none?op=LISTSTATUS_BATCH', '404 FileNotFoundException'],
    ['PUT', '/bad/file?op=SETOWNER', '400 UnsupportedOperationException'],
    ['GET', '', '400 UnsupportedOperationException'],
  ])
    expect(await refusalOf(send(method, rest)), rest).toBe(expected);
  expect(await list('/bad')).toEqual(['file', 'other']);
  const ranges = ['', '&offset=1&length=1', '&offset=1&length=9', '&offset=3', '&length=0'];
  expect(await Promise.all(ranges.map((range) => read('/bad/file', range)))).toEqual([
    'abc',
    'b',
    'bc',
    '',
    '',
  ]);
});

test('of several who create one name at once, exactly one succeeds', async () => {
  const statuses = await Promise.all([...'01234'].map(async (body) => (await create('/lock', body)).status));
  expect(statuses.toSorted()).toEqual([201, 403, 403, 403, 403]);
  expect(await read('/lock')).toBe(String(statuses.indexOf(201)));
});

test('an empty folder lasts, and has its marker only while it is empty', async () => {
  const stored = async () => (await cluster.json(['ls', 'made'])).map(({ name }) => name);
  await send('PUT', '/made/in?op=MKDIRS');
  expect([await list('/made'), await list('/made/in')]).toEqual([['in'], []]);
  await create('/loose', 'x');
  await send('PUT', '/loose?op=RENAME&destination=/made/in');
  expect(await stored()).toEqual(['made/in/loose']);
  await send('DELETE', '/made/in/loose?op=DELETE');
  expect(await list('/made/in')).toEqual([]);
  await send('DELETE', '/made/in?op=DELETE');
  expect(await stored()).toEqual(['made/.maplejuice-folder']);
});

test('an append that is cut off adds nothing, and gives its space back', async () => {
  await create('/cut', 'kept');
  const url = urlOf(`/cut?op=APPEND&data=true&delegation=${cluster.tokens.write}`);
  const before = blockFiles(cluster.nodes[0]).length;
  const request = startRequest(url, { method: 'POST' });
  request.write(Buffer.alloc(BLOCK_BYTES + 1));
  await waitFor(() => blockFiles(cluster.nodes[0]).length > before);
  await once(request.destroy(), 'error');
  await waitFor(() => blockFiles(cluster.nodes[0]).length === before);
  expect(await read('/cut')).toBe('kept');
});

test('a read that meets a lost block fails, and never looks like a short file', async () => {
  await create('/lost', 'the first block');
  const before = blockFiles(cluster.nodes[0]);
  await send('POST', '/lost?op=APPEND', { body: Buffer.alloc(MIB) });
  for (const path of blockFiles(cluster.nodes[0])) if (!before.includes(path)) rmSync(path);
  await expect(read('/lost')).rejects.toThrow();
  expect(await refusalOf(send('GET', '/lost?op=OPEN&offset=100'))).toBe('500 IOException');
});
