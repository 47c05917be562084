// What a caller and a server share: the definition of a method, and the error that it may end in.

import type { ZodType } from 'zod';
import { NO_CLUSTER_STATUS, OperationError, USAGE_STATUS, causeOf } from '../base/index.ts';

export interface Peer {
  address: string;
  /** When an id is given, any other node at that address refuses the call. */
  id?: string | undefined;
}

/** A method whose request and response are JSON. */
export interface Method<Request, Response> {
  readonly kind: 'call';
  readonly name: string;
  readonly request: ZodType<Request>;
  /** It is never set, and only carries the type. */
  readonly response?: Response;
}

/** A method that takes JSON and a stream of bytes, and answers with a stream of bytes. */
export interface StreamMethod<Request> {
  readonly kind: 'stream';
  readonly name: string;
  readonly request: ZodType<Request>;
}

/** It takes two calls, so that the response's type can be named while the request's is inferred. */
export function defineMethod<Response>(): <Request>(
  name: string,
  request: ZodType<Request>,
) => Method<Request, Response> {
  return (name, request) => ({ kind: 'call', name, request });
}

export function defineStream<Request>(name: string, request: ZodType<Request>): StreamMethod<Request> {
  return { kind: 'stream', name, request };
}

export interface WireError {
  code: string;
  message: string;
  exitStatus: number;
  data?: unknown;
}

const EXIT_STATUSES = new Map([
  ['wrong-secret', USAGE_STATUS],
  ['wrong-protocol', USAGE_STATUS],
  ['unreachable', NO_CLUSTER_STATUS],
  ['wrong-node', NO_CLUSTER_STATUS],
  ['no-master', NO_CLUSTER_STATUS],
]);

/**
 * An error that reaches the caller with its code, data and exit status. This layer's codes are `unreachable` (the
 * call may or may not have run), `wrong-secret`, `wrong-protocol`, `wrong-node`, `bad-request` and `failed`. Methods
 * add their own.
 */
export class RpcError extends OperationError {
  readonly code: string;
  readonly data: unknown;
  override readonly exitStatus: number;

  constructor(code: string, message: string, details: { data?: unknown; exitStatus?: number } = {}) {
    super(message);
    this.code = code;
    this.data = details.data;
    this.exitStatus = details.exitStatus ?? EXIT_STATUSES.get(code) ?? 1;
  }
}

/** This process's own call got no answer. A peer's failure to reach a third arrives as a plain `RpcError`. */
export class NoAnswerError extends RpcError {
  readonly address: string;

  constructor(address: string, cause: string) {
    super('unreachable', `No node answers at ${address}: ${cause}.`);
    this.address = address;
  }
}

export function isRpcError(error: unknown, ...codes: string[]): error is RpcError {
  return error instanceof RpcError && codes.includes(error.code);
}

export function toWireError(error: unknown): WireError {
  if (!(error instanceof OperationError)) {
    return { code: 'failed', message: `${causeOf(error)}.`, exitStatus: 1 };
  }
  const { code, data } = error instanceof RpcError ? error : { code: 'failed', data: undefined };
  return { code, message: error.message, exitStatus: error.exitStatus, data };
}
