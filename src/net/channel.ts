// Many calls at once over one RPC stream. All that one turn of the event loop sends shares a write, and each call is
// answered when it is ready, so one that waits for a lock holds up no other.
//
// A call is the line `NUMBER NAME JSON`, and its answer is `NUMBER ok JSON` or `NUMBER error JSON`. A call with the
// number 0 is a notification, which gets no answer. An answer with the number 0 only shows that bytes are arriving.

import { PassThrough, type Readable } from 'node:stream';
import { MIB, causeOf, formatDuration } from '../base/index.ts';
import { RpcError, type Method } from './method.ts';
import type { StreamOptions } from './rpc-client.ts';
import { responseOf, type CallContext, type Reply, type Router } from './rpc-server.ts';

const NO_ANSWER = 0;
/** The channel answers this call itself. */
const PING = 'channel.ping';
/** Silence is counted in ticks, so that a stall of this process is not blamed on the other. */
const TICK_MS = 500;
const SILENT_TICKS_BEFORE_PING = 2;
const DEFAULT_MAX_SILENCE_MS = 3000;
const MAX_BATCH_LENGTH = MIB;
/** Notifications are dropped while this much waits to be sent, so that a slow peer cannot fill the memory. */
const MAX_UNSENT_BYTES = 16 * MIB;

/** A way to call one server, which may be this one. */
export interface Caller {
  /** Fails with the code `unreachable` if the server does not answer. The call may then have run. */
  call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response>;
}

/**
 * No call is cancelled: each ends by itself, and one that is given up on may still take effect. A handler that asks for
 * the signal gets its own, because listeners would pile up on a shared one.
 */
const NEVER_CANCELLED: CallContext = {
  get signal(): AbortSignal {
    return new AbortController().signal;
  },
};

export function localCaller(router: Router): Caller {
  return {
    call: async (method, request) =>
      responseOf(await router.dispatch(method.name, JSON.stringify(request), NEVER_CANCELLED)),
  };
}

export interface ChannelOptions {
  /** Error messages name it. */
  address: string;
  /** Opens a stream whose handler is `serveChannel`. */
  open(options: StreamOptions): Promise<Readable>;
  /** The connection is given up when the server has been silent for this long although something was sent. */
  maxSilenceMs?: number;
}

/** The caller's end. It connects when it is first used, and again after a failure. */
export class Channel implements Caller {
  readonly #options: ChannelOptions;
  #connection: Connection | undefined;
  #isClosed = false;

  constructor(options: ChannelOptions) {
    this.#options = options;
  }

  async call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response> {
    if (this.#isClosed) throw new RpcError('unreachable', 'This server is stopping.');
    return responseOf(await this.#connect().call(method.name, JSON.stringify(request)));
  }

  /** Makes a call that has no answer, and that may be lost. */
  notify<Request>(method: Method<Request, null>, request: Request): void {
    if (!this.#isClosed) this.#connect().notify(method.name, JSON.stringify(request));
  }

  close(): void {
    this.#isClosed = true;
    this.#connection?.close('this server is stopping');
  }

  #connect(): Connection {
    if (!this.#connection || this.#connection.isClosed) this.#connection = new Connection(this.#options);
    return this.#connection;
  }
}

class Connection {
  isClosed = false;
  readonly #address: string;
  readonly #maxSilenceMs: number;
  readonly #writer = new LineWriter();
  readonly #pending = new Map<number, PromiseWithResolvers<Reply>>();
  readonly #closing = new AbortController();
  /** It runs only while the server owes a sign of life, so an idle connection costs nothing. */
  #watchdog: NodeJS.Timeout | undefined;
  #lastNumber = 0;
  #silentTicks = 0;
  #hasNotifiedSinceHeard = false;

  constructor({ address, open, maxSilenceMs = DEFAULT_MAX_SILENCE_MS }: ChannelOptions) {
    this.#address = address;
    this.#maxSilenceMs = maxSilenceMs;
    open({ body: this.#writer.stream, signal: this.#closing.signal, timeoutMs: 0 }).then(
      (answers) => this.#listen(answers),
      (error: Error) => this.#fail(error),
    );
  }

  call(name: string, json: string): Promise<Reply> {
    const pending = Promise.withResolvers<Reply>();
    this.#pending.set(++this.#lastNumber, pending);
    this.#write(this.#lastNumber, name, json);
    return pending.promise;
  }

  notify(name: string, json: string): void {
    if (this.#writer.stream.writableLength >= MAX_UNSENT_BYTES) return;
    this.#hasNotifiedSinceHeard = true;
    this.#write(NO_ANSWER, name, json);
  }

  close(cause: string): void {
    this.#fail(new RpcError('unreachable', `No server answers at ${this.#address}: ${cause}.`));
  }

  #write(number: number, name: string, json: string): void {
    this.#writer.write(number, name, json);
    this.#watchdog ??= setInterval(() => this.#tick(), TICK_MS);
  }

  #listen(answers: Readable): void {
    readLines(answers, (number, word, json) => {
      this.#pending.get(number)?.resolve({ isError: word !== 'ok', json });
      this.#pending.delete(number);
    });
    answers.on('data', () => {
      this.#silentTicks = 0;
      this.#hasNotifiedSinceHeard = false;
    });
    answers.on('error', (error) => this.close(causeOf(error)));
    answers.on('close', () => this.close('it closed the connection'));
  }

  #tick(): void {
    if (this.#pending.size === 0 && !this.#hasNotifiedSinceHeard) {
      clearInterval(this.#watchdog);
      this.#watchdog = undefined;
    } else if (++this.#silentTicks * TICK_MS > this.#maxSilenceMs) {
      this.close(`it was silent for ${formatDuration(this.#maxSilenceMs)}`);
    } else if (this.#silentTicks === SILENT_TICKS_BEFORE_PING) {
      this.call(PING, '{}').catch(() => undefined);
    }
  }

  #fail(error: Error): void {
    if (this.isClosed) return;
    this.isClosed = true;
    clearInterval(this.#watchdog);
    this.#closing.abort();
    for (const pending of this.#pending.values()) pending.reject(error);
  }
}

/** The server's end. Returns the stream of answers. */
export function serveChannel(router: Router, calls: Readable): Readable {
  const answers = new LineWriter();
  readLines(calls, (number, name, request) => {
    if (name === PING) return answers.write(number, 'ok', 'null');
    void router.dispatch(name, request, NEVER_CANCELLED).then(({ isError, json }) => {
      if (number !== NO_ANSWER) answers.write(number, isError ? 'error' : 'ok', json);
    });
  });
  // Without this, a caller would hear nothing while it sends notifications, or one long line over a slow network.
  let acknowledgeAtMs = -Infinity;
  calls.on('data', () => {
    if (performance.now() < acknowledgeAtMs) return;
    acknowledgeAtMs = performance.now() + TICK_MS;
    answers.write(NO_ANSWER, 'ok', 'null');
  });
  calls.on('error', () => undefined).on('close', () => answers.stream.destroy());
  return answers.stream;
}

class LineWriter {
  readonly stream = new PassThrough();
  #text = '';

  write(number: number, word: string, json: string): void {
    if (this.#text === '') setImmediate(() => this.#flush());
    this.#text += `${number} ${word} ${json}\n`;
    if (this.#text.length > MAX_BATCH_LENGTH) this.#flush();
  }

  #flush(): void {
    if (this.#text !== '' && this.stream.writable) this.stream.write(this.#text);
    this.#text = '';
  }
}

function readLines(stream: Readable, onLine: (number: number, word: string, json: string) => void): void {
  let rest = '';
  stream.setEncoding('utf8').on('data', (text: string) => {
    const lines = text.split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop()!;
    for (const line of lines) {
      const first = line.indexOf(' ');
      const second = line.indexOf(' ', first + 1);
      onLine(Number(line.slice(0, first)), line.slice(first + 1, second), line.slice(second + 1));
    }
  });
}
