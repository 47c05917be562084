// The TLS listener. Nothing is parsed until the caller has proved that it holds the secret.

import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { causeOf, errorCode, formatSize, rateLimited, type Log } from '../base/index.ts';
import { RpcError, isRpcError } from './method.ts';
import { portError, type PortOptions } from './port-error.ts';
import { PROTOCOL_VERSION, refuseProtocol } from './protocol.ts';
import { errorReply, type CallContext, type Reply, type Router } from './router.ts';
import type { ClusterKeys } from './secret.ts';
import * as wire from './wire.ts';

const MAX_CONNECTIONS = 8192;
const HANDSHAKE_TIMEOUT_MS = 10_000;
const KEEP_ALIVE_PROBE_MS = 15_000;
const REFUSAL_LOG_INTERVAL_MS = 60_000;

export interface ListenOptions {
  host: string;
  port: number;
  keys: Pick<ClusterKeys, 'tls'>;
  router: Router;
  log?: Log;
  /** This node's id. A call that is meant for another is refused. */
  id?: () => string | undefined;
  /** For the message if the port cannot be had. By default, those of a node. */
  portOptions?: PortOptions;
}

export interface Listener {
  port: number;
  close(): Promise<void>;
}

function sendReply(response: ServerResponse, { isError, json }: Reply): void {
  response.statusCode = isError ? 500 : 200;
  response.end(json);
}

async function answer(
  options: ListenOptions,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const caller = new AbortController();
  response.on('close', () => response.writableFinished || caller.abort());
  const context: CallContext = { signal: caller.signal, callerHost: request.socket.remoteAddress };
  const protocol = Number(/^\/v(\d+)\//.exec(request.url ?? '')?.[1] ?? PROTOCOL_VERSION);
  if (protocol !== PROTOCOL_VERSION) throw refuseProtocol(protocol, request.socket.remoteAddress);
  const name = (request.url ?? '').replace(wire.PATH_PREFIX, '');
  const { [wire.RECIPIENT_HEADER]: recipient, [wire.STREAM_REQUEST_HEADER]: head } = request.headers;
  if (recipient !== undefined && options.id && recipient !== options.id()) {
    throw new RpcError('wrong-node', 'Another node has taken over that address.');
  }
  if (typeof head === 'string') {
    const json = Buffer.from(head, 'base64').toString();
    const reply = await options.router.dispatchStream(name, json, request, context);
    if (reply === undefined || reply instanceof Uint8Array) response.end(reply);
    else await pipeline(reply, response);
  } else if (Number(request.headers['content-length']) <= wire.MAX_CALL_BYTES) {
    sendReply(response, await options.router.dispatch(name, await text(request), context));
  } else {
    const limit = formatSize(wire.MAX_CALL_BYTES);
    throw new RpcError('bad-request', `A request must state its length, which may be ${limit} at most.`);
  }
}

export async function listen(options: ListenOptions): Promise<Listener> {
  const server = createServer({
    ...wire.TLS_SETTINGS,
    pskCallback: () => options.keys.tls,
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    maxHeaderSize: wire.MAX_HEADER_BYTES,
    keepAliveTimeout: wire.SERVER_IDLE_MS,
    // A stream may last for hours; TCP's own probes find a caller that has vanished.
    requestTimeout: 0,
    keepAlive: true,
    keepAliveInitialDelay: KEEP_ALIVE_PROBE_MS,
  });
  server.maxConnections = MAX_CONNECTIONS;
  const warn = rateLimited((message) => options.log?.warn(message), REFUSAL_LOG_INTERVAL_MS);
  server.on('request', (request, response) => {
    answer(options, request, response).catch((error: unknown) => {
      if (isRpcError(error, 'wrong-protocol')) warn(error.message);
      if (response.headersSent) return void response.destroy();
      // A caller that is still sending reads the reason only if its bytes keep being taken.
      request.resume();
      sendReply(response, errorReply(error));
    });
  });
  server.on('tlsClientError', (error, socket) => {
    const origin = socket.remoteAddress ? ` from ${socket.remoteAddress}` : '';
    if (errorCode(error)?.startsWith('ERR_SSL')) warn(`Refused a connection${origin}: wrong secret.`);
    socket.destroy();
  });
  const sockets = new Set<Socket>();
  server.on('connection', (socket: Socket) => {
    sockets.add(socket.on('close', () => sockets.delete(socket)));
  });
  await once(server.listen(options.port, options.host), 'listening').catch((error: unknown) => {
    throw portError('TCP', options, error, options.portOptions);
  });
  server.on('error', (error) => warn(`Could not accept a connection: ${causeOf(error)}.`));
  return {
    port: (server.address() as AddressInfo).port,
    close: async (): Promise<void> => {
      const closed = once(server.close(), 'close');
      for (const socket of sockets) socket.destroy();
      await closed;
    },
  };
}
