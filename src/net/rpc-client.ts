// Calls methods on other processes, over kept-alive TLS connections.

import type { ClientRequest, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { Agent, request as startRequest, type AgentOptions } from 'node:https';
import type { SocketConstructorOpts } from 'node:net';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { createSecureContext, type ConnectionOptions } from 'node:tls';
import { causeOf, formatDuration } from '../base/index.ts';
import { parseAddress } from './address.ts';
import { readIntoOneBuffer } from './buffers.ts';
import {
  NoAnswerError,
  RpcError,
  type Method,
  type Peer,
  type StreamMethod,
  type WireError,
} from './method.ts';
import {
  CALLER_IDLE_MS,
  PATH_PREFIX,
  PSK_IDENTITY,
  RECIPIENT_HEADER,
  STREAM_REQUEST_HEADER,
  TLS_SETTINGS,
  explainRefusal,
  type Release,
} from './protocol.ts';
import type { ClusterKeys } from './secret.ts';

const DEFAULT_TIMEOUT_MS = 30_000;

export interface CallOptions {
  signal?: AbortSignal | undefined;
  /** How long the peer may be silent while it is waited for; 0 is for ever. */
  timeoutMs?: number | undefined;
}

export interface StreamOptions extends CallOptions {
  body?: Uint8Array | Readable | AsyncIterable<Uint8Array> | Iterable<Uint8Array> | undefined;
  /** A body of known length is sent without chunk frames, which saves a copy of every byte. */
  bodyBytes?: number | undefined;
}

/** The peer could not check our proof of the key, and says so with one of these alerts. */
const WRONG_KEY_ALERT = /alert (decrypt error|illegal parameter)/;
/** The peer's first bytes were not TLS. */
const NOT_TLS = /wrong version number/;

function connectionError({ address }: Peer, error: unknown): RpcError {
  if (error instanceof Error && WRONG_KEY_ALERT.test(error.message)) {
    return new RpcError(
      'wrong-secret',
      `The node at ${address} has a different secret. Give every machine the same one, ` +
        'in ~/.maplejuice/secret, --secret-file or MAPLEJUICE_SECRET.',
    );
  }
  const cause =
    error instanceof Error && NOT_TLS.test(error.message)
      ? "something else listens there, such as a node's HTTP port"
      : causeOf(error);
  return new NoAnswerError(address, cause);
}

function isWireError(value: unknown): value is WireError {
  const { code, message, exitStatus } = (value ?? {}) as Partial<WireError>;
  return typeof code === 'string' && typeof message === 'string' && Number(exitStatus) > 0;
}

/**
 * Fails a request whose peer is silent for too long. Time in which the reply waits for its own reader does not count.
 */
function limitSilence(request: ClientRequest, timeoutMs: number): void {
  let response: IncomingMessage | undefined;
  request.once('response', (incoming) => {
    response = incoming;
  });
  request.once('socket', (socket) => {
    const giveUp = (): void => {
      (response ?? request).destroy(new Error(`it was silent for ${formatDuration(timeoutMs)}`));
    };
    const onSilence = (): void => {
      if (response && (response.readableLength > 0 || response.complete)) socket.setTimeout(timeoutMs);
      else giveUp();
    };
    socket.setTimeout(timeoutMs).on('timeout', onSilence);
    request.once('close', () => socket.off('timeout', onSilence));
    if (request.reusedSocket || timeoutMs === 0) return;
    // Node lets a socket's first time-out pass if a write is queued, as the request is until the handshake ends.
    const handshake = setTimeout(giveUp, timeoutMs);
    socket.once('secureConnect', () => clearTimeout(handshake));
    request.once('close', () => clearTimeout(handshake));
  });
}

export class RpcClient {
  readonly #agent: Agent;

  constructor(keys: Pick<ClusterKeys, 'tls'>) {
    const options: AgentOptions & ConnectionOptions & Pick<SocketConstructorOpts, 'onread'> = {
      keepAlive: true,
      timeout: CALLER_IDLE_MS,
      maxCachedSessions: 0,
      onread: readIntoOneBuffer(),
      // Trusting no authority leaves the pre-shared key as a server's only way to prove itself.
      secureContext: createSecureContext({ ...TLS_SETTINGS, ca: [] }),
      rejectUnauthorized: true,
      checkServerIdentity: () => undefined,
      pskCallback: () => ({ psk: keys.tls, identity: PSK_IDENTITY }),
    };
    this.#agent = new Agent(options);
  }

  async call<Request, Response>(
    peer: Peer,
    method: Method<Request, Response>,
    request: Request,
    options: CallOptions = {},
  ): Promise<Response> {
    const body = Buffer.from(JSON.stringify(request));
    const response = await this.#send(peer, method.name, {}, { ...options, body });
    return (await this.#readJson(peer, response, options)) as Response;
  }

  /** Resolves when the reply begins. Read the reply to its end, or destroy it. */
  open<Request>(
    peer: Peer,
    method: StreamMethod<Request>,
    request: Request,
    options: StreamOptions = {},
  ): Promise<Readable> {
    const head = Buffer.from(JSON.stringify(request)).toString('base64');
    const length = options.bodyBytes === undefined ? {} : { 'content-length': options.bodyBytes };
    return this.#send(peer, method.name, { [STREAM_REQUEST_HEADER]: head, ...length }, options);
  }

  close(): void {
    this.#agent.destroy();
  }

  async #readJson(peer: Peer, response: IncomingMessage, { signal }: CallOptions): Promise<unknown> {
    try {
      return JSON.parse(await text(response));
    } catch (error) {
      signal?.throwIfAborted();
      throw connectionError(peer, error);
    }
  }

  async #send(
    peer: Peer,
    name: string,
    headers: OutgoingHttpHeaders,
    options: StreamOptions,
  ): Promise<IncomingMessage> {
    const { signal, body, timeoutMs = DEFAULT_TIMEOUT_MS } = options;
    signal?.throwIfAborted();
    const request = startRequest({
      ...parseAddress(peer.address),
      method: 'POST',
      path: PATH_PREFIX + name,
      headers: peer.id === undefined ? headers : { ...headers, [RECIPIENT_HEADER]: peer.id },
      agent: this.#agent,
      signal,
    });
    limitSilence(request, timeoutMs);
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request.on('response', resolve);
      request.on('error', (error) =>
        reject(signal?.aborted ? (signal.reason as Error) : connectionError(peer, error)),
      );
      if (body === undefined || body instanceof Uint8Array) {
        request.end(body);
        return;
      }
      const source = body instanceof Readable ? body : Readable.from(body);
      // A failure of the body is passed to the caller as it is, since the peer is not at fault.
      source.on('error', (error) => {
        reject(error);
        request.destroy();
      });
      source.pipe(request.on('close', () => source.destroy()));
    });
    if (response.statusCode === 200) return response;
    const refusal = await this.#readJson(peer, response, options);
    if (!request.writableFinished) request.destroy();
    if (!isWireError(refusal)) throw connectionError(peer, 'its answer makes no sense');
    const { code, message, ...details } = refusal;
    // Without data, the refusal is one that the peer met in a call of its own, and its message explains it already.
    if (code === 'wrong-protocol' && details.data)
      throw explainRefusal(peer.address, details.data as Release);
    throw new RpcError(code, code === 'wrong-node' ? `${peer.address}: ${message}` : message, details);
  }
}
