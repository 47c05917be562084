// The limits, guards and errors that every client-facing HTTP port shares.

import { afterAll, expect, test, vi } from 'vitest';
import { HttpError, createHttpApp, listenHttp } from '../../src/net/http-app.ts';

vi.stubEnv('MAPLEJUICE_HTTP_HOSTS', 'one.example, Two.Example');
const app = await createHttpApp({ bodyLimitBytes: 1024, hostNames: ['own.example'] });
app.all('/', async () => 'done');
app.get('/busy', () => Promise.reject(new HttpError(503, 'Try later.')));
afterAll(() => app.close());

test.each([
  ['localhost:80', 200],
  ['127.0.0.1:7401', 200],
  ['[::1]:7401', 200],
  ['vm1', 200],
  ['OWN.example.:1', 200],
  ['two.example', 200],
  ['other.example', 403],
  ['localhost.other.example', 403],
  ['127.0.0.1.other.example', 403],
  ['a b', 403],
])('Host %s gets %d', async (host, status) => {
  expect((await app.inject({ url: '/', headers: { host } })).statusCode).toBe(status);
});

test.each([
  [{}, 200],
  [{ origin: 'http://vm1:80' }, 403],
  [{ origin: 'http://vm1:7401' }, 200],
  [{ origin: 'null' }, 403],
  [{ 'sec-fetch-site': 'same-site' }, 403],
  [{ 'sec-fetch-site': 'cross-site' }, 403],
  [{ 'sec-fetch-site': 'same-origin', origin: 'https://proxy.example' }, 200],
])('a change with %j gets %d', async (headers, status) => {
  const reply = await app.inject({ method: 'POST', url: '/', headers: { host: 'vm1:7401', ...headers } });
  expect(reply.statusCode).toBe(status);
});

test.each([
  [{ url: '/busy' }, 503, 'Try later.'],
  [{ url: '/nothing?token=x' }, 404, /^Nothing answers GET .\/nothing. here/],
  [{ url: '/%zz' }, 400, /not a valid url/],
  [{ url: '/', method: 'POST', body: ['x'.repeat(1024)] }, 413, /1\.0 KiB at most/],
])('error %# is a sentence, with the security headers', async (request, status, sentence) => {
  const reply = await app.inject(request);
  expect([reply.statusCode, reply.headers['x-content-type-options']]).toEqual([status, 'nosniff']);
  expect(reply.json().error).toMatch(sentence);
});

test('a port that is taken names the option to change', async () => {
  const port = await listenHttp(app, { host: '127.0.0.1', port: 0 });
  const second = listenHttp(await createHttpApp(), { host: '127.0.0.1', port });
  await expect(second).rejects.toThrow(/already in use\. Choose another port with --http-port/);
});
