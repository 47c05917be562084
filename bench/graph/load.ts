// Closed-loop clients on bare sockets, for HTTP and for Redis, so that making the load takes little of the machine.

import { once } from 'node:events';
import { connect } from 'node:net';

export interface Protocol {
  addEdge(a: number, b: number): string;
  getNeighbors(id: number): string;
  /** Whether `reply` is whole. It throws if the request failed. */
  isWhole(reply: string): boolean;
  isNewEdge(reply: string): boolean;
}

function post(name: string, body: string): string {
  return `POST /api/v1/${name} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
}

export const HTTP: Protocol = {
  addEdge: (a, b) => post('add_edge', `{"node_a_id":${a},"node_b_id":${b}}`),
  getNeighbors: (id) => post('get_neighbors', `{"node_id":${id}}`),
  isWhole(reply) {
    if (reply.startsWith('HTTP/1.1 204')) return reply.endsWith('\r\n\r\n');
    if (!reply.endsWith('}')) return false;
    if (reply.startsWith('HTTP/1.1 200')) return true;
    throw new Error(`A request failed: ${reply.split('\r\n').at(-1)}`);
  },
  isNewEdge: (reply) => reply.startsWith('HTTP/1.1 200'),
};

export function redisCommand(...words: (string | number)[]): string {
  return `*${words.length}\r\n${words.map((word) => `$${String(word).length}\r\n${word}\r\n`).join('')}`;
}

/** A set for each node. An edge is one transaction, sent in one piece, and nothing checks that its nodes exist. */
export const REDIS: Protocol = {
  addEdge: (a, b) =>
    redisCommand('MULTI') + redisCommand('SADD', a, b) + redisCommand('SADD', b, a) + redisCommand('EXEC'),
  getNeighbors: (id) => redisCommand('SMEMBERS', id),
  isWhole(reply) {
    if (reply.includes('-')) throw new Error(`Redis answered ${reply}`);
    if (reply.startsWith('+')) return /\*2\r\n:\d\r\n:\d\r\n$/.test(reply);
    let lineCount = 0;
    for (let at = -1; (at = reply.indexOf('\n', at + 1)) >= 0;) lineCount++;
    return lineCount === 1 + 2 * parseInt(reply.slice(1));
  },
  isNewEdge: (reply) => reply.endsWith(':1\r\n'),
};

export interface Load {
  protocol: Protocol;
  /** Clients are spread evenly over them. */
  ports: number[];
  clientCount: number;
  durationMs: number;
  nextRequest(): string;
  onReply?(reply: string): void;
}

export interface Rate {
  perSecond: number;
  p99Seconds: number;
}

export async function runLoad(load: Load): Promise<Rate> {
  const { protocol, ports, clientCount, durationMs } = load;
  const sockets = Array.from({ length: clientCount }, (_, index) =>
    connect({ host: '127.0.0.1', port: ports[index % ports.length]!, noDelay: true }).setEncoding('latin1'),
  );
  await Promise.all(sockets.map((socket) => once(socket, 'connect')));
  const latenciesMs: number[] = [];
  const startMs = performance.now();
  const clients = sockets.map(async (socket) => {
    let sentMs = performance.now();
    let reply = '';
    socket.write(load.nextRequest());
    for await (const text of socket as AsyncIterable<string>) {
      if (!protocol.isWhole((reply += text))) continue;
      latenciesMs.push(performance.now() - sentMs);
      load.onReply?.(reply);
      reply = '';
      if ((sentMs = performance.now()) - startMs >= durationMs) return;
      socket.write(load.nextRequest());
    }
    throw new Error('A server closed its connection.');
  });
  await Promise.all(clients);
  const seconds = (performance.now() - startMs) / 1000;
  const sorted = Float64Array.from(latenciesMs).sort();
  return { perSecond: sorted.length / seconds, p99Seconds: sorted[Math.floor(0.99 * sorted.length)]! / 1000 };
}
