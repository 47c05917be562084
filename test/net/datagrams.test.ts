// Sealed datagrams between real sockets on loopback.

import { randomBytes } from 'node:crypto';
import { networkInterfaces } from 'node:os';
import { DgramAsPromised } from 'dgram-as-promised';
import { expect, onTestFinished, test } from 'vitest';
import { DatagramSocket, MAX_DATAGRAM_PAYLOAD_BYTES } from '../../src/net/datagrams.ts';
import { waitFor } from '../support/waiting.ts';

const KEY = randomBytes(32);
const hasIPv6 = Object.values(networkInterfaces()).some((list) => list.some((one) => one.address === '::1'));

async function bind({ host = '127.0.0.1', port = 0, key = KEY } = {}) {
  const lines = [];
  const received = [];
  const write = (line) => lines.push(line);
  const socket = await DatagramSocket.bind({
    host,
    port,
    key,
    log: { info: write, warn: write, error: write },
  });
  socket.onPayload = (payload) => received.push(payload.toString());
  onTestFinished(() => socket.close());
  return { socket, lines, received, port: socket.port };
}

async function bindPlain() {
  const socket = DgramAsPromised.createSocket('udp4');
  const { port } = await socket.bind({ address: '127.0.0.1', port: 0 });
  onTestFinished(() => socket.close());
  return { socket, port, send: (datagram, to) => socket.send(datagram, to.port, '127.0.0.1') };
}

async function deliver(from, to, text, address = `127.0.0.1:${to.port}`) {
  from.socket.send(address, Buffer.from(text));
  await waitFor(() => to.received.includes(text));
}

test.for([
  ['127.0.0.1', '127.0.0.1', '127.0.0.1'],
  ['127.0.0.1', '127.0.0.1', 'localhost'],
  ['localhost', 'localhost', 'localhost'],
  ['::1', '::1', '[::1]'],
  ['::1', '::1', '[0:0:0:0:0:0:0:1]'],
  ['::ffff:127.0.0.1', '127.0.0.1', '127.0.0.1'],
])('a socket on %s reaches one on %s as %s', async ([fromHost, toHost, name], { skip }) => {
  skip(fromHost.includes(':') && !hasIPv6, 'This machine has no IPv6.');
  const [a, b] = await Promise.all([bind({ host: fromHost }), bind({ host: toHost })]);
  const largest = 'x'.repeat(MAX_DATAGRAM_PAYLOAD_BYTES);
  await deliver(a, b, 'first', `${name}:${b.port}`);
  await deliver(a, b, largest, `${name}:${b.port}`);
  expect(b.received).toEqual(['first', largest]);
  expect(() => a.socket.send(`${name}:${b.port}`, Buffer.from(`${largest}x`))).toThrow(RangeError);
});

test('a port in use is named, with the option', async () => {
  const { port } = await bindPlain();
  await expect(bind({ port })).rejects.toThrow(
    `Cannot listen on UDP 127.0.0.1:${port}: address already in use. Choose another port with --port.`,
  );
});

test('wrong secrets and rubbish deliver nothing, and get one log line for each cause', async () => {
  const [a, b, stranger, plain] = await Promise.all([
    bind(),
    bind(),
    bind({ key: randomBytes(32) }),
    bindPlain(),
  ]);
  for (let i = 0; i < 20; i++) {
    stranger.socket.send(`127.0.0.1:${b.port}`, Buffer.from('let me in'));
    for (const size of [0, 3, 200, 9000]) await plain.send(Buffer.alloc(size, 9), b);
    await deliver(a, b, `real ${i}`);
  }
  expect(b.received).toHaveLength(20);
  expect(b.lines).toHaveLength(3);
  expect(b.lines).toContainEqual(expect.stringMatching(`127.0.0.1:${stranger.port}.*different secret`));
});

test('recorded traffic is refused, also by a restarted receiver', async () => {
  const [a, b, tap, replayer] = await Promise.all([bind(), bind(), bindPlain(), bindPlain()]);
  const recorded = [];
  tap.socket.socket.on('message', (datagram, { port }) => {
    if (port === a.port) recorded.push(datagram);
    void tap.send(datagram, port === a.port ? b : a);
  });
  await deliver(a, b, 'one', `127.0.0.1:${tap.port}`);
  await deliver(a, b, 'two', `127.0.0.1:${tap.port}`);
  const replayTo = async (receiver) => {
    for (const datagram of recorded) await replayer.send(datagram, receiver);
    await deliver(await bind(), receiver, 'end');
  };
  await replayTo(b);
  expect(b.received).toEqual(['one', 'two', 'end']);

  await b.socket.close();
  const restarted = await bind({ port: b.port });
  await replayTo(restarted);
  expect(restarted.received).toEqual(['end']);
});

test('an address that cannot be reached is logged once, and the socket goes on', async () => {
  const [a, b] = await Promise.all([bind(), bind()]);
  for (let i = 0; i < 5; i++) a.socket.send(`[::1]:${b.port}`, Buffer.from('wrong family'));
  await deliver(a, b, 'after');
  expect(a.lines).toEqual([expect.stringContaining(`Cannot send a datagram to [::1]:${b.port}`)]);
});
