// The serving side of calls. A `Router` maps a method's name to its handler, and checks each request before the
// handler sees it. `listen` puts a router on a TLS port.

import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import type { ZodType } from 'zod';
import { causeOf, errorCode, formatSize, quote, rateLimited, type Log } from '../base/index.ts';
import { portError, type PortOptions } from './address.ts';
import {
  RpcError,
  isRpcError,
  toWireError,
  type Method,
  type StreamMethod,
  type WireError,
} from './method.ts';
import {
  MAX_CALL_BYTES,
  MAX_HEADER_BYTES,
  PATH_PREFIX,
  PROTOCOL_VERSION,
  RECIPIENT_HEADER,
  SERVER_IDLE_MS,
  STREAM_REQUEST_HEADER,
  TLS_SETTINGS,
  refuseProtocol,
} from './protocol.ts';
import type { ClusterKeys } from './secret.ts';

export interface CallContext {
  /** Aborts when the caller has gone. */
  signal: AbortSignal;
  /** The IP address that the call came from. Only the listener's own thread knows it. */
  callerHost?: string | undefined;
}

export type Handler<Request, Response> = (
  request: Request,
  context: CallContext,
) => Response | Promise<Response>;

export type StreamReply = Readable | AsyncIterable<Uint8Array> | Uint8Array | undefined | void;

export type StreamHandler<Request> = (
  request: Request,
  body: Readable,
  context: CallContext,
) => StreamReply | Promise<StreamReply>;

/** A reply is plain data, so that it can pass between threads. */
export interface Reply {
  isError: boolean;
  json: string;
}

export type Dispatch = (name: string, json: string, context: CallContext) => Promise<Reply>;

export function errorReply(error: unknown): Reply {
  return { isError: true, json: JSON.stringify(toWireError(error)) };
}

/** Returns what the handler returned, or throws what it threw. */
export function responseOf<Response>({ isError, json }: Reply): Response {
  if (!isError) return JSON.parse(json) as Response;
  const { code, message, ...details } = JSON.parse(json) as WireError;
  throw new RpcError(code, message, details);
}

function unknownMethod(name: string): RpcError {
  return new RpcError('bad-request', `This node does not know ${quote(name)}. It may run an older release.`);
}

function parseRequest<Request>(name: string, schema: ZodType<Request>, json: string): Request {
  const malformed = (cause: string): RpcError =>
    new RpcError('bad-request', `The request for ${name} is malformed: ${cause}.`);
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch {
    throw malformed('it is not JSON');
  }
  const { data, error } = schema.safeParse(value);
  const issue = error?.issues[0];
  if (issue) throw malformed(`${issue.message} at ${quote(issue.path.join('.'))}`);
  return data as Request;
}

export class Router {
  readonly #calls = new Map<string, Handler<string, unknown>>();
  readonly #streams = new Map<string, StreamHandler<string>>();
  readonly #fallback: Dispatch | undefined;

  /** `fallback` takes the calls that have no handler here. */
  constructor(fallback?: Dispatch) {
    this.#fallback = fallback;
  }

  handle<Request, Response>(method: Method<Request, Response>, handler: Handler<Request, Response>): void {
    const { name, request } = method;
    this.#calls.set(name, (json, context) => handler(parseRequest(name, request, json), context));
  }

  handleStream<Request>({ name, request }: StreamMethod<Request>, handler: StreamHandler<Request>): void {
    this.#streams.set(name, (json, body, context) =>
      handler(parseRequest(name, request, json), body, context),
    );
  }

  readonly dispatch: Dispatch = async (name, json, context) => {
    const handler = this.#calls.get(name);
    try {
      if (handler) return { isError: false, json: JSON.stringify((await handler(json, context)) ?? null) };
      return this.#fallback ? await this.#fallback(name, json, context) : errorReply(unknownMethod(name));
    } catch (error) {
      return errorReply(error);
    }
  };

  async dispatchStream(
    name: string,
    json: string,
    body: Readable,
    context: CallContext,
  ): Promise<StreamReply> {
    const handler = this.#streams.get(name);
    if (!handler) throw unknownMethod(name);
    return handler(json, body, context);
  }
}

// The listener. Nothing is parsed until the caller has proved that it holds the secret.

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
  /** The flags that the error names if the port cannot be opened. By default they are those of a node. */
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
  const name = (request.url ?? '').replace(PATH_PREFIX, '');
  const { [RECIPIENT_HEADER]: recipient, [STREAM_REQUEST_HEADER]: head } = request.headers;
  if (recipient !== undefined && options.id && recipient !== options.id()) {
    throw new RpcError('wrong-node', 'Another node has taken over that address.');
  }
  if (typeof head === 'string') {
    const json = Buffer.from(head, 'base64').toString();
    const reply = await options.router.dispatchStream(name, json, request, context);
    if (reply === undefined || reply instanceof Uint8Array) response.end(reply);
    else await pipeline(reply, response);
  } else if (Number(request.headers['content-length']) <= MAX_CALL_BYTES) {
    sendReply(response, await options.router.dispatch(name, await text(request), context));
  } else {
    const limit = formatSize(MAX_CALL_BYTES);
    throw new RpcError('bad-request', `A request must state its length, which may be ${limit} at most.`);
  }
}

export async function listen(options: ListenOptions): Promise<Listener> {
  const server = createServer({
    ...TLS_SETTINGS,
    pskCallback: () => options.keys.tls,
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    maxHeaderSize: MAX_HEADER_BYTES,
    keepAliveTimeout: SERVER_IDLE_MS,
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
      if (response.headersSent) {
        response.destroy();
        return;
      }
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
