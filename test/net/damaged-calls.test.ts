// Both ends of a call, when the other end has the secret and yet sends rubbish.

import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { connect, createServer } from 'node:tls';
import * as fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import * as z from 'zod';
import { RpcError, defineMethod, defineStream } from '../../src/net/method.ts';
import {
  PROTOCOL_VERSION,
  PSK_IDENTITY,
  STREAM_REQUEST_HEADER,
  TLS_SETTINGS,
} from '../../src/net/protocol.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { Router, listen } from '../../src/net/rpc-server.ts';
import { deriveKeys } from '../../src/net/secret.ts';
import { messageSchema } from '../../src/raft/messages.ts';
import { damages, runs, spoil } from '../support/damage.ts';

const keys = deriveKeys('secret');
const request = z.object({ count: z.int().max(100) });
const count = defineMethod<number>()('count', request);
const stream = defineStream('stream', request);

function framed(head: string, body: string): Buffer {
  return Buffer.from(`${head}\r\nhost: a\r\ncontent-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
}

function newClient(): RpcClient {
  const client = new RpcClient(keys);
  onTestFinished(() => client.close());
  return client;
}

test('a server passes no damaged request to a handler, lets go of its connection, and goes on', async () => {
  const heard: unknown[] = [];
  const router = new Router();
  router.handle(count, (asked) => (heard.push(asked), asked.count));
  router.handleStream(stream, (asked, body) => (heard.push(asked), body));
  const listener = await listen({ host: '127.0.0.1', port: 0, keys, router });
  onTestFinished(() => listener.close());
  const requests = fc.constantFrom(
    framed(`POST /v${PROTOCOL_VERSION}/count HTTP/1.1`, '{"count":10}'),
    framed(
      `POST /v${PROTOCOL_VERSION}/stream HTTP/1.1\r\n${STREAM_REQUEST_HEADER}: ${btoa('{"count":10}')}`,
      'bytes',
    ),
  );
  const property = fc.asyncProperty(requests, damages, async (bytes, damage) => {
    const socket = connect(listener.port, '127.0.0.1', {
      ...TLS_SETTINGS,
      pskCallback: () => ({ psk: keys.tls, identity: PSK_IDENTITY }),
      checkServerIdentity: () => undefined,
    });
    await once(socket, 'secureConnect');
    socket.on('error', () => undefined).end(spoil(bytes, damage));
    await new Promise((resolve) => socket.resume().on('close', resolve));
  });
  await fc.assert(property, runs(100));
  expect(heard.length).toBeGreaterThan(0);
  expect(z.array(request).parse(heard)).toEqual(heard);
  expect(await newClient().call({ address: `127.0.0.1:${listener.port}` }, count, { count: 3 })).toBe(3);
});

test('a caller turns any damaged refusal into an error with a code, a sentence and an exit status', async () => {
  let reply: Buffer;
  const server = createServer({ ...TLS_SETTINGS, pskCallback: () => keys.tls }, (socket) =>
    socket.on('error', () => undefined).once('data', () => socket.end(reply)),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const peer = { address: `127.0.0.1:${(server.address() as AddressInfo).port}` };
  const client = newClient();
  const refusal = (json: string) => framed('HTTP/1.1 500 No\r\nconnection: close', json);
  const replies = fc.oneof(
    damages.map((damage) => spoil(refusal('{"code":"failed","message":"No.","exitStatus":1}'), damage)),
    fc.oneof(fc.constant('null'), fc.json()).map(refusal),
  );
  const property = fc.asyncProperty(replies, async (bytes) => {
    reply = bytes;
    const error = await client.call(peer, count, { count: 1 }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(RpcError);
    expect(error).toMatchObject({ code: expect.any(String), message: expect.stringMatching(/./) });
    expect(error.exitStatus).toBeGreaterThan(0);
  });
  await fc.assert(property, runs(100));
});

test("a damaged message of the log's is a bad request, or is whole", async () => {
  const entries = [{ kind: 'command', term: 3, json: '{}', requestId: 'r' }];
  const body = {
    type: 'append',
    serial: 1,
    previousIndex: 9,
    previousTerm: 2,
    commitIndex: 9,
    wantsReply: true,
    entries,
  };
  const json = JSON.stringify({ lineage: { group: 'g', epoch: 1, nonce: 'n' }, term: 3, body });
  const router = new Router();
  router.handle(defineMethod()('deliver', messageSchema), (message) => message);
  const deliver = (text: string) =>
    router.dispatch('deliver', text, { signal: new AbortController().signal });
  expect(JSON.parse((await deliver(json)).json)).toEqual(JSON.parse(json));
  const property = fc.asyncProperty(damages, async (damage) => {
    const reply = await deliver(spoil(Buffer.from(json), damage).toString());
    if (reply.isError) expect(JSON.parse(reply.json).code).toBe('bad-request');
    else expect(Object.keys(JSON.parse(reply.json).body).sort()).toEqual(Object.keys(body).sort());
  });
  await fc.assert(property, runs(500));
});
