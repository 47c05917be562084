// Maps a method's name to its handler, and checks each request before the handler sees it.

import type { Readable } from 'node:stream';
import type { ZodType } from 'zod';
import { quote } from '../base/index.ts';
import { RpcError, toWireError, type Method, type StreamMethod, type WireError } from './method.ts';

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

/** Plain data, so that it can pass between threads. */
export interface Reply {
  isError: boolean;
  json: string;
}

export type Dispatch = (name: string, json: string, context: CallContext) => Promise<Reply>;

export function errorReply(error: unknown): Reply {
  return { isError: true, json: JSON.stringify(toWireError(error)) };
}

/** It throws what the handler threw. */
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
