// Typed calls between two threads. Each end of a link serves the methods of one object, and calls those of the other.
//
// Calls start in the order in which they were made. They have no time limit, because the other thread cannot be cut
// off: it either answers or ends, and its end rejects the calls that still wait.

import type { Transferable } from 'node:worker_threads';
import { OperationError, UnavailableError, UsageError, causeOf, errorCode } from './errors.ts';

/** A `Worker` or a `MessagePort`. */
interface Endpoint {
  postMessage(message: unknown, transfer?: readonly Transferable[]): void;
  on(event: string, listener: (value: unknown) => void): unknown;
}

type ArgumentsOf<Method> = Method extends (...args: infer Arguments) => unknown ? Arguments : never;
type ResultOf<Method> = Method extends (...args: never[]) => infer Result ? Awaited<Result> : never;

/** A request with no id wants no reply. */
type Request = { id?: number; name: string; args: unknown[] };
type Reply = { id: number; result?: unknown; error?: SentError };

/** Subclasses come first, since an error is sent as the first class that it is an instance of. */
const ERROR_CLASSES = [UnavailableError, UsageError, OperationError, Error];

/** Cloning an error would lose its class, which decides the exit status, and its code. */
interface SentError {
  classIndex: number;
  message: string;
  code: string | undefined;
}

function toSentError(error: unknown): SentError {
  const classIndex = ERROR_CLASSES.findIndex((ErrorClass) => error instanceof ErrorClass);
  return { classIndex, message: causeOf(error), code: errorCode(error) };
}

function fromSentError({ classIndex, message, code }: SentError): Error {
  const ErrorClass = ERROR_CLASSES[classIndex] ?? Error;
  return Object.assign(new ErrorClass(message), { code });
}

export interface ThreadLinkOptions {
  /** The object whose methods the other end may call. */
  serve?: object;
  /** With true, an error of a served method is left uncaught, so it ends this thread and no later call runs. */
  isFailureFatal?: boolean;
  /** The message for calls that find the other end gone, unless an error of its own ended it. */
  closedMessage?: string;
}

/** `Remote` is the type of the object that the other end serves. */
export class ThreadLink<Remote = object> {
  /** Resolves when the other thread has exited, or the port is closed. */
  readonly closed: Promise<void>;
  readonly #endpoint: Endpoint;
  readonly #options: ThreadLinkOptions;
  readonly #pending = new Map<number, PromiseWithResolvers<unknown>>();
  #lastId = 0;
  #closeReason: unknown;

  constructor(endpoint: Endpoint, options: ThreadLinkOptions = {}) {
    this.#endpoint = endpoint;
    this.#options = options;
    endpoint.on('message', (value) => {
      const message = value as Request | Reply;
      if ('name' in message) this.#answer(message);
      else this.#settle(message);
    });
    this.closed = new Promise((resolve) => {
      let threadError: unknown;
      const close = (): void => {
        this.#closeReason = threadError ?? new Error(options.closedMessage ?? 'the other thread has ended');
        for (const call of this.#pending.values()) call.reject(this.#closeReason);
        this.#pending.clear();
        resolve();
      };
      endpoint.on('error', (error) => {
        threadError = error;
      });
      endpoint.on('exit', close);
      endpoint.on('close', close);
    });
  }

  /** The arguments are cloned, except for those in `transfer`, which move to the other thread. */
  call<Name extends keyof Remote & string>(
    name: Name,
    args: ArgumentsOf<Remote[Name]>,
    transfer?: readonly Transferable[],
  ): Promise<ResultOf<Remote[Name]>> {
    if (this.#closeReason) return Promise.reject(this.#closeReason);
    const id = ++this.#lastId;
    const call = Promise.withResolvers<unknown>();
    this.#endpoint.postMessage({ id, name, args } satisfies Request, transfer);
    this.#pending.set(id, call);
    return call.promise as Promise<ResultOf<Remote[Name]>>;
  }

  /** Calls a method and wants no reply. Nobody could hear of its failure, so that is left uncaught over there. */
  notify<Name extends keyof Remote & string>(name: Name, args: ArgumentsOf<Remote[Name]>): void {
    this.#endpoint.postMessage({ name, args } satisfies Request);
  }

  #answer({ id, name, args }: Request): void {
    const served = this.#options.serve as Record<string, (...args: unknown[]) => unknown>;
    const succeed = (result: unknown): void => {
      if (id !== undefined) this.#endpoint.postMessage({ id, result } satisfies Reply);
    };
    const fail = (error: unknown): void => {
      if (id === undefined || this.#options.isFailureFatal) throw error;
      this.#endpoint.postMessage({ id, error: toSentError(error) } satisfies Reply);
    };
    try {
      const result = served[name]!(...args);
      if (result instanceof Promise) result.then(succeed).catch(fail);
      else succeed(result);
    } catch (error) {
      fail(error);
    }
  }

  #settle({ id, result, error }: Reply): void {
    const call = this.#pending.get(id);
    this.#pending.delete(id);
    if (error) call?.reject(fromSentError(error));
    else call?.resolve(result);
  }
}
