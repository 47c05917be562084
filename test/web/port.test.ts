// A node's HTTP port, and the commands that give access to it.

import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { accessOf } from '../../src/net/http-app.ts';
import { clusterForFile } from '../support/cluster.ts';

const cluster = clusterForFile(1);

test('the link leads to the port, and holds the token that only reads', async () => {
  const { httpUrl } = cluster.nodes[0];
  const { read, write } = cluster.tokens;
  expect((await cluster.ok(['dashboard'])).stdout).toBe(`${httpUrl}/#token=${read}\n`);
  expect((await cluster.ok(['token'])).stdout).toBe(`${read}\n`);
  expect(await cluster.json(['token', '--write'])).toEqual({ token: write, access: 'write' });
  expect(await (await fetch(`${httpUrl}/healthz`)).text()).toBe('ok\n');
});

test('a token is taken from the header or the query, and the secret is none', () => {
  const { read, write } = cluster.tokens;
  const access = (authorization, url = '/') => accessOf(cluster.tokens, { headers: { authorization }, url });
  expect([access(`Bearer ${read}`), access(`bearer  ${write}`)]).toEqual(['read', 'write']);
  expect(access(undefined, `/a?op=OPEN&delegation=${write}`)).toBe('write');
  for (const wrong of [undefined, 'Bearer ', `Bearer ${cluster.secret}`, `Bearer ${read}0`, `Basic ${read}`])
    expect(access(wrong, '/?delegation=')).toBeUndefined();
});

test('a node whose HTTP port is taken says which option to change', async () => {
  const port = await cluster.freePort();
  const other = createServer().listen(port + 1, '127.0.0.1');
  onTestFinished(() => void other.close());
  expect(await cluster.run(['node', '--port', String(port)])).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/in use.*--http-port/),
  });
});
