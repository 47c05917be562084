// Finds ports on loopback that nobody has, for the nodes of tests and benchmarks.

import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

// Below the ports that the system hands to outgoing connections.
const LOWEST_PORT = 10_000;
const HIGHEST_PORT = 32_000;
export const BLOCK_PORTS = 32;

export async function isFree(port: number): Promise<boolean> {
  const tcp = createServer().listen(port, '127.0.0.1');
  const udp = createSocket('udp4').bind(port, '127.0.0.1');
  const results = await Promise.allSettled([once(tcp, 'listening'), once(udp, 'listening')]);
  await Promise.all([new Promise((done) => tcp.close(done)), new Promise<void>((done) => udp.close(done))]);
  return results.every(({ status }) => status === 'fulfilled');
}

/**
 * The first of 30 free ports in a row. They stay this process's while it lives: it holds the last port of
 * their block, so that a test beside it cannot take the port of a node that is down for a while.
 */
export async function freePorts(): Promise<number> {
  for (;;) {
    const first =
      LOWEST_PORT + BLOCK_PORTS * randomInt(Math.floor((HIGHEST_PORT - LOWEST_PORT) / BLOCK_PORTS));
    const claim = createServer()
      .listen(first + BLOCK_PORTS - 1, '127.0.0.1')
      .unref();
    const isClaimed = await once(claim, 'listening').catch(() => false);
    if (!isClaimed) continue;
    const ports = Array.from({ length: BLOCK_PORTS - 1 }, (_, index) => first + index);
    if ((await Promise.all(ports.map(isFree))).every(Boolean)) return first;
    claim.close();
  }
}
