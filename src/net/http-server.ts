// The sockets of an HTTP port: their limits, and a way to hold the port before its routes are loaded.

import { once } from 'node:events';
import {
  createServer,
  type IncomingMessage,
  type RequestListener,
  type Server,
  type ServerResponse,
} from 'node:http';
import type { Duplex } from 'node:stream';
import { errorCode } from '../base/index.ts';
import { portError, type HostAndPort, type PortOptions } from './address.ts';

const MAX_CONNECTIONS = 4096;
const HEADERS_TIMEOUT_MS = 30_000;
/** It is longer than a proxy keeps an unused connection, so that none is closed just as a request is sent. */
const KEEP_ALIVE_MS = 72_000;
/** A connection on which nothing moves for this long is closed. */
const IDLE_TIMEOUT_MS = 300_000;

export const HTTP_PORT_OPTIONS: PortOptions = { port: '--http-port', bind: '--http-bind' };

export function limitServer(server: Server, requestTimeoutMs: number): void {
  server.maxConnections = MAX_CONNECTIONS;
  server.requestTimeout = requestTimeoutMs;
  server.headersTimeout = Math.min(HEADERS_TIMEOUT_MS, requestTimeoutMs || Infinity);
  server.keepAliveTimeout = KEEP_ALIVE_MS;
  server.setTimeout(IDLE_TIMEOUT_MS);
}

/** Node would send `100 Continue` at once, and so invite a body that a redirect or a refusal makes useless. */
function continueOnFirstRead(request: IncomingMessage, response: ServerResponse): void {
  request.once('resume', () => {
    if (!response.headersSent) response.writeContinue();
  });
}

/** Hadoop's client leaves letters outside ASCII unencoded, which Node refuses, and it shows only the status line. */
const UNPARSED_STATUS: Record<string, string> = {
  HPE_INVALID_URL: '400 The URL must be ASCII: percent-encode the name, or use a client that does',
  HPE_HEADER_OVERFLOW: '431 Request Header Fields Too Large',
  ERR_HTTP_REQUEST_TIMEOUT: '408 Request Timeout',
};

function refuseUnparsed(error: Error, socket: Duplex): void {
  const status = UNPARSED_STATUS[errorCode(error) ?? ''] ?? '400 Bad Request';
  if (socket.writable) socket.write(`HTTP/1.1 ${status}\r\nconnection: close\r\n\r\n`);
  socket.destroy();
}

/** The first request calls `load`, so an unused port costs next to nothing. A body may take any time to arrive. */
export async function listenLazily(
  where: HostAndPort,
  load: () => Promise<RequestListener>,
): Promise<Server> {
  let loaded: Promise<RequestListener> | undefined;
  const server = createServer((request, response) => {
    loaded ??= load();
    void loaded.then((answer) => answer(request, response));
  });
  server.on('checkContinue', (request, response) => {
    continueOnFirstRead(request, response);
    server.emit('request', request, response);
  });
  server.on('clientError', refuseUnparsed);
  limitServer(server, 0);
  await once(server.listen(where.port, where.host), 'listening').catch((error: unknown) => {
    throw portError('TCP', where, error, HTTP_PORT_OPTIONS);
  });
  return server;
}
