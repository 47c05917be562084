import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { MAPLEJUICE, start } from '../support/command.ts';
import { temporaryFolder } from '../support/folders.ts';

test('a server with a trusted certificate but no secret is sent nothing', async () => {
  const folder = temporaryFolder();
  const request = 'req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem';
  execFileSync('openssl', request.split(' '), { cwd: folder, stdio: 'ignore' });
  const [key, cert] = ['key.pem', 'cert.pem'].map((name) => readFileSync(join(folder, name)));
  const paths: unknown[] = [];
  const server = createServer({ key, cert }, ({ url }, response) => (paths.push(url), response.end('[]')));
  onTestFinished(() => void server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const env = {
    MAPLEJUICE_SECRET: 'ours',
    NODE_EXTRA_CA_CERTS: join(folder, 'cert.pem'),
    NODE_TLS_REJECT_UNAUTHORIZED: '0',
  };
  const { status } = await start([...MAPLEJUICE, 'ml', '--node', address], { env }).outcome;
  expect({ status, paths }).toEqual({ status: 3, paths: [] });
});
