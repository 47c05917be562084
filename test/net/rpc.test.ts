import { once } from 'node:events';
import { createServer as createTcpServer, connect, type AddressInfo } from 'node:net';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import * as z from 'zod';
import { MIB, UsageError } from '../../src/base/index.ts';
import { RpcError, defineMethod, defineStream } from '../../src/net/method.ts';
import { PROTOCOL_VERSION } from '../../src/net/protocol.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { Router, listen } from '../../src/net/rpc-server.ts';
import { deriveKeys } from '../../src/net/secret.ts';
import { waitFor } from '../support/waiting.ts';

const echo = defineMethod<string>()('echo', z.object({ text: z.string() }));
const pipe = defineStream('pipe', z.object({ label: z.string() }));

function clientWith(secret: string) {
  const client = new RpcClient(deriveKeys(secret));
  onTestFinished(() => client.close());
  return client;
}

async function serve() {
  const router = new Router();
  const heard: string[] = [];
  const logged: string[] = [];
  const record = (message: string) => void logged.push(message);
  router.handle(echo, ({ text }) => (heard.push(text), text));
  const log = { info: record, warn: record, error: record };
  const listener = await listen({
    host: '127.0.0.1',
    port: 0,
    keys: deriveKeys('right'),
    router,
    log,
    id: () => 'me',
  });
  onTestFinished(() => listener.close());
  const { port } = listener;
  return { router, heard, logged, port, peer: { address: `127.0.0.1:${port}` }, client: clientWith('right') };
}

test('a call and a stream carry any text and bytes', async () => {
  const { router, peer, client } = await serve();
  const text = 'żółw\r\n\0🍕';
  router.handleStream(pipe, async ({ label }, body) =>
    Buffer.concat([Buffer.from(label), await buffer(body)]),
  );
  const bytes = Buffer.alloc(3 * MIB, 'abc\xff', 'latin1');
  const reply = await client.open(peer, pipe, { label: text }, { body: [bytes, bytes] });
  expect((await buffer(reply)).equals(Buffer.concat([Buffer.from(text), bytes, bytes]))).toBe(true);
  expect(await client.call(peer, echo, { text })).toBe(text);
});

test('an error crosses with its code, data and exit status', async () => {
  const { router, peer, client } = await serve();
  router.handle(echo, ({ text }) => {
    throw text === 'usage' ? new UsageError('Wrong.') : new RpcError('mine', 'No.', { data: [1] });
  });
  await expect(client.call(peer, echo, { text: 'usage' })).rejects.toMatchObject({
    message: 'Wrong.',
    exitStatus: 2,
  });
  await expect(client.call(peer, echo, { text: '' })).rejects.toMatchObject({
    code: 'mine',
    data: [1],
    exitStatus: 1,
  });
});

test('a wrong secret is named, runs nothing, and is logged once however often it is tried', async () => {
  const { peer, heard, logged, client } = await serve();
  const stranger = clientWith('wrong');
  for (let attempt = 0; attempt < 20; attempt++) {
    await expect(stranger.call(peer, echo, { text: 'in' })).rejects.toMatchObject({ code: 'wrong-secret' });
  }
  await client.call(peer, echo, { text: 'member' });
  expect(heard).toEqual(['member']);
  expect(logged).toEqual([expect.stringContaining('wrong secret')]);
});

test('plain HTTP gets no answer', async () => {
  const { port, heard } = await serve();
  const socket = connect(port, '127.0.0.1').on('error', () => undefined);
  const received: Buffer[] = [];
  socket.on('data', (chunk: Buffer) => received.push(chunk));
  socket.write(
    `POST /v${PROTOCOL_VERSION}/echo HTTP/1.1\r\nhost: x\r\ncontent-length: 12\r\n\r\n{"text":"x"}`,
  );
  await new Promise((closed) => socket.on('close', closed));
  expect(Buffer.concat(received).includes('HTTP')).toBe(false);
  expect(heard).toEqual([]);
});

test('oversized, malformed and unknown requests are refused, and the server goes on', async () => {
  const { peer, heard, client } = await serve();
  const loose = (name: string) => defineMethod<unknown>()(name, z.unknown());
  await expect(client.call(peer, echo, { text: 'x'.repeat(17 * MIB) })).rejects.toThrow('16.0 MiB at most');
  await expect(client.call(peer, loose('echo'), { text: 7 })).rejects.toThrow(/malformed.*"text"/);
  await expect(client.call(peer, loose('__proto__'), {})).rejects.toThrow('does not know');
  await client.call(peer, echo, { text: 'fine' });
  expect(heard).toEqual(['fine']);
});

test('a call meant for another node is refused', async () => {
  const { peer, heard, client } = await serve();
  await expect(client.call({ ...peer, id: 'you' }, echo, { text: 'a' })).rejects.toMatchObject({
    code: 'wrong-node',
  });
  await client.call({ ...peer, id: 'me' }, echo, { text: 'b' });
  expect(heard).toEqual(['b']);
});

test('a refusal reaches a caller that is still sending', async () => {
  const { router, peer, client } = await serve();
  router.handleStream(pipe, () => {
    throw new RpcError('disk-full', 'Full.');
  });
  function* endless() {
    for (;;) yield Buffer.alloc(MIB);
  }
  await expect(client.open(peer, pipe, { label: '' }, { body: endless() })).rejects.toMatchObject({
    code: 'disk-full',
  });
});

test("a body's own failure is not blamed on the peer", async () => {
  const { router, peer, client } = await serve();
  router.handleStream(pipe, (_, body) => buffer(body));
  const body = new Readable({ read: () => void body.destroy(new Error('my disk')) });
  await expect(client.open(peer, pipe, { label: '' }, { body })).rejects.toThrow(/^my disk$/);
});

test('a handler learns that its caller has gone', async () => {
  const { router, peer, client } = await serve();
  const signals: AbortSignal[] = [];
  router.handle(echo, (_, { signal }) => (signals.push(signal), once(signal, 'abort').then(String)));
  const caller = new AbortController();
  const call = client.call(peer, echo, { text: '' }, { signal: caller.signal });
  const signal = await waitFor(() => signals[0]);
  caller.abort(new Error('enough'));
  await expect(call).rejects.toThrow('enough');
  expect(await waitFor(() => signal.aborted)).toBe(true);
});

test('a peer that accepts and says nothing is given up', async () => {
  const server = createTcpServer((socket) => socket.resume()).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const peer = { address: `127.0.0.1:${(server.address() as AddressInfo).port}` };
  await expect(clientWith('right').call(peer, echo, { text: '' }, { timeoutMs: 50 })).rejects.toThrow(
    'silent',
  );
});

test('a peer that is silent from the handshake on is given up after one time-out, not two', async () => {
  const silent = createTcpServer((socket) => socket.resume()).listen(0, '127.0.0.1');
  onTestFinished(() => void silent.close());
  await once(silent, 'listening');
  const address = `127.0.0.1:${(silent.address() as AddressInfo).port}`;
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const timeoutMs = 3_600_000;
  const call = clientWith('right').call({ address }, echo, { text: '' }, { timeoutMs });
  await once(silent, 'connection');
  vi.advanceTimersByTime(timeoutMs);
  await expect(call).rejects.toThrow('it was silent for');
});
