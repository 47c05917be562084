// A command's requests to a graph server's HTTP port.

import { Agent, request, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { OperationError, UsageError, causeOf, formatDuration, quote } from '../../base/index.ts';
import { parseAddress, type HostAndPort } from '../../net/address.ts';
import { RpcError } from '../../net/method.ts';

/** A server gives up on its partitions long before this. */
const SILENCE_MS = 60_000;
const UNAVAILABLE = 503;

export class ApiClient {
  readonly name: string;
  readonly #where: HostAndPort;
  readonly #signal: AbortSignal;
  readonly #agent = new Agent({ keepAlive: true });

  /** `server` may be the URL that the server printed. */
  constructor(server: string, signal: AbortSignal) {
    this.name = server.replace(/^http:\/\/|\/$/gi, '');
    if (!/:\d+$/.test(this.name))
      throw new UsageError(`--server must be HOST:PORT, such as localhost:8000, not ${quote(server)}.`);
    this.#where = parseAddress(this.name);
    this.#signal = signal;
  }

  /** Resolves when the body of a 200 begins. */
  async post(name: string, json: string): Promise<IncomingMessage> {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const options = { method: 'POST', path: `/api/v1/${name}`, agent: this.#agent, signal: this.#signal };
      const sent = request({ ...this.#where, ...options, timeout: SILENCE_MS }, (begun) => {
        // From here on, the silence may be that of a slow reader.
        sent.setTimeout(0);
        resolve(begun);
      });
      sent.on('timeout', () => sent.destroy(new Error(`it was silent for ${formatDuration(SILENCE_MS)}`)));
      sent.on('error', reject).end(json);
    }).catch((error: unknown) => {
      this.#signal.throwIfAborted();
      throw new RpcError(
        'unreachable',
        `No graph server answers at ${this.name}: ${causeOf(error)}. ` +
          'Start one with graph serve, or name another with --server.',
      );
    });
    if (response.statusCode === 200) return response;
    throw this.#refusal(response.statusCode, await text(response));
  }

  close(): void {
    this.#agent.destroy();
  }

  #refusal(status: number | undefined, body: string): OperationError {
    const reason = /^\{"error":("(?:[^"\\]|\\.)*")\}$/.exec(body)?.[1];
    if (reason === undefined || status === 404 || status === 401)
      return new UsageError(
        `${this.name} answered ${status}, and seems to be no graph server. Check --server.`,
      );
    return new RpcError(status === UNAVAILABLE ? 'unreachable' : 'failed', JSON.parse(reason) as string);
  }
}
