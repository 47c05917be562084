// WebHDFS over plain HTTP: its tokens, its refusals, and transfers that break. test/interop tries real clients.

import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { request as startRequest } from 'node:http';
import { expect, test } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { BLOCK_BYTES } from '../../src/sdfs/index.ts';
import { blockFiles, sharedCluster } from '../files/shared-cluster.ts';
import { waitFor } from '../support/waiting.ts';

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
