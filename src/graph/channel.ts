// A way to call one server, which may be this one.

import { PassThrough, type Readable } from 'node:stream';
import { MIB, causeOf, formatDuration } from '../base/index.ts';
import { RpcError, responseOf, type Method, type Reply, type Router, type RpcClient } from '../net/index.ts';
import type { ServerPosition } from './layout.ts';
import { openChannel, ping } from './methods.ts';

export interface Caller {
  /** Fails with the code `unreachable` if the server does not answer. The call may then have run. */
  call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response>;
}

/** No call is cancelled: each ends by itself, and one that is given up on may still take effect. */
export const CONTEXT = { signal: new AbortController().signal };

export function localCaller(router: Router): Caller {
  return {
    call: async (method, request) =>
      responseOf(await router.dispatch(method.name, JSON.stringify(request), CONTEXT)),
  };
}

// Many calls at once over one RPC stream. All that one turn of the event loop sends shares a write, and each call is
// answered when it is ready, so one that waits for a lock holds up no other.
//
// A call is the line `NUMBER NAME JSON`. Its answer is `NUMBER ok JSON` or `NUMBER error JSON`. Number 0 gets none.

const TICK_MS = 500;
/** Counted in ticks, so that a stall of this process is not blamed on the other. */
const MAX_SILENT_TICKS = 6;
const MAX_BATCH_LENGTH = MIB;
const MAX_UNSENT_NOTICE_BYTES = 16 * MIB;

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

/** The server's end. Returns the stream of answers. */
export function serveChannel(router: Router, calls: Readable): Readable {
  const answers = new LineWriter();
  readLines(calls, (number, name, request) => {
    void router.dispatch(name, request, CONTEXT).then(({ isError, json }) => {
      if (number !== 0) answers.write(number, isError ? 'error' : 'ok', json);
    });
  });
  calls.on('error', () => undefined).on('close', () => answers.stream.destroy());
  return answers.stream;
}

class Connection {
  readonly writer = new LineWriter();
  isClosed = false;
  readonly #address: string;
  readonly #pending = new Map<number, PromiseWithResolvers<Reply>>();
  readonly #closing = new AbortController();
  readonly #watchdog = setInterval(() => this.#tick(), TICK_MS);
  #lastNumber = 0;
  #silentTicks = 0;

  constructor(rpc: RpcClient, address: string, position: ServerPosition) {
    this.#address = address;
    const options = { body: this.writer.stream, signal: this.#closing.signal, timeoutMs: 0 };
    rpc.open({ address }, openChannel, position, options).then(
      (answers) => this.#listen(answers),
      (error: Error) => this.#fail(error),
    );
    // Its answer carries the head of the reply, and shows that the server is there.
    this.#ping();
  }

  send(name: string, json: string): Promise<Reply> {
    const pending = Promise.withResolvers<Reply>();
    this.#pending.set(++this.#lastNumber, pending);
    this.writer.write(this.#lastNumber, name, json);
    return pending.promise;
  }

  close(cause: string): void {
    this.#fail(new RpcError('unreachable', `No server answers at ${this.#address}: ${cause}.`));
  }

  #listen(answers: Readable): void {
    readLines(answers, (number, word, json) => {
      this.#pending.get(number)?.resolve({ isError: word !== 'ok', json });
      this.#pending.delete(number);
    });
    answers.on('data', () => (this.#silentTicks = 0));
    answers.on('error', (error) => this.close(causeOf(error)));
    answers.on('close', () => this.close('it closed the connection'));
  }

  #ping(): void {
    this.send(ping.name, '{}').catch(() => undefined);
  }

  #tick(): void {
    if (this.#pending.size === 0) return;
    if (++this.#silentTicks > MAX_SILENT_TICKS)
      this.close(`it was silent for ${formatDuration(MAX_SILENT_TICKS * TICK_MS)}`);
    else if (this.#silentTicks === 2) this.#ping();
  }

  #fail(error: Error): void {
    if (this.isClosed) return;
    this.isClosed = true;
    clearInterval(this.#watchdog);
    this.#closing.abort();
    for (const pending of this.#pending.values()) pending.reject(error);
  }
}

/** The caller's end. It connects when it is first used, and again after a failure. */
export class Channel implements Caller {
  readonly #connect: () => Connection;
  #connection: Connection | undefined;
  #isClosed = false;

  constructor(rpc: RpcClient, address: string, position: ServerPosition) {
    this.#connect = () => new Connection(rpc, address, position);
  }

  async call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response> {
    if (this.#isClosed) throw new RpcError('unreachable', 'This server is stopping.');
    if (!this.#connection || this.#connection.isClosed) this.#connection = this.#connect();
    return responseOf(await this.#connection.send(method.name, JSON.stringify(request)));
  }

  /** A call with no answer. It is lost unless a `call` has left the channel connected. */
  notify<Request>(method: Method<Request, null>, request: Request): void {
    const connection = this.#connection;
    if (connection?.isClosed === false && connection.writer.stream.writableLength < MAX_UNSENT_NOTICE_BYTES)
      connection.writer.write(0, method.name, JSON.stringify(request));
  }

  close(): void {
    this.#isClosed = true;
    this.#connection?.close('this server is stopping');
  }
}
