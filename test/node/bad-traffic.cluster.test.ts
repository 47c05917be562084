import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect } from 'node:net';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { join, leave } from '../../src/client/cluster-methods.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { deriveKeys } from '../../src/net/secret.ts';
import { startCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';

const ROUNDS = 30;

/** What the others send to a port while its node is down. */
async function overhear(port: number): Promise<Buffer[]> {
  const socket = createSocket('udp4').bind(port, '127.0.0.1');
  const datagrams: Buffer[] = [];
  socket.on('message', (datagram) => datagrams.push(datagram));
  await waitFor(() => datagrams.length >= 2);
  await once(socket.close(), 'close');
  return datagrams;
}

test('replayed and damaged datagrams, a wrong secret and oversized requests change nothing, and log little', async () => {
  const cluster = await startCluster(2);
  const [, node] = cluster.nodes;
  await node.kill();
  const overheard = await overhear(node.port);
  await node.start();
  await cluster.settled();
  const before = await node.members();
  const logLength = node.log().length;

  const socket = createSocket('udp4');
  const stranger = new RpcClient(deriveKeys('another'));
  onTestFinished(() => void [socket.close(), stranger.close()]);
  const send = promisify<Buffer, number, string>(socket.send.bind(socket));
  for (let round = 0; round < ROUNDS; round++) {
    const damaged = overheard.map((bytes) => Buffer.from(bytes.with(round, bytes[round] ^ 1)));
    for (const datagram of [...overheard, ...damaged, Buffer.alloc(round * 2000)])
      await send(datagram, node.port, '127.0.0.1');
    await expect(stranger.call(node, leave, {})).rejects.toThrow('different secret');
    const plain = connect(node.port, '127.0.0.1').on('error', () => undefined);
    await new Promise((resolve) => plain.end('GET / HTTP/1.1\r\n\r\n').resume().on('close', resolve));
  }
  await expect(node.call(join, { address: 'x'.repeat(17 * MIB) })).rejects.toThrow('16.0 MiB at most');

  await cluster.settled();
  expect(await node.members()).toEqual(before);
  const news = await waitFor(() => /damaged/.test(node.log()) && node.log().slice(logLength));
  expect(news.match(/ WARN (Dropped|Refused)/g).length).toBeLessThan(10);
  expect(node.log()).not.toContain(cluster.secret);
});
