// Calls one partition. It finds the replica that leads, and tells an election from a partition that is down.

import { formatDuration } from '../base/index.ts';
import type { Caller } from '../net/channel.ts';
import { isRpcError, type Method, type RpcError } from '../net/method.ts';
import { retry } from '../net/retry.ts';
import type { Timings } from './limits.ts';
import { ping, tryAgain, unavailable } from './methods.ts';

export class PartitionClient {
  readonly partition: number;
  readonly replicas: Caller[];
  readonly #timings: Timings;
  /** The index of the replica that is thought to lead. */
  #leaderIndex = 0;
  #probe: Promise<boolean> | undefined;

  constructor(partition: number, replicas: Caller[], timings: Timings) {
    this.partition = partition;
    this.replicas = replicas;
    this.#timings = timings;
  }

  /** Sends the request to one replica, once. The code `again` says that another attempt may succeed. */
  async callOnce<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response> {
    const index = this.#leaderIndex;
    try {
      return await this.replicas[index]!.call(method, request);
    } catch (error) {
      if (!isRpcError(error, 'not-leader', 'unreachable', 'wrong-secret', 'wrong-node', 'wrong-protocol'))
        throw error;
      throw await this.#moveOnFrom(index, error);
    }
  }

  /** The request must be safe to repeat. */
  call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response> {
    return this.retry(() => this.callOnce(method, request));
  }

  /** Makes attempts for as long as an election may take. The last may go on after this has given up. */
  retry<Response>(attempt: (isRepeat: boolean) => Promise<Response>): Promise<Response> {
    const { maxWaitMs, retryMs } = this.#timings;
    const { promise, resolve, reject } = Promise.withResolvers<Response>();
    const late = new AbortController();
    const { signal } = late;
    let cause: string | undefined;
    const timer = setTimeout(() => {
      const silence = `Partition ${this.partition} gave no answer in ${formatDuration(maxWaitMs)}.`;
      reject(unavailable(cause ?? silence));
      late.abort();
    }, maxWaitMs);
    const isPassing = (error: unknown): boolean => isRpcError(error, 'again');
    const onFailure = (error: unknown): void => {
      cause = (error as RpcError).message;
    };
    const attempts = retry({ maxWaitMs: Infinity, intervalMs: retryMs, signal, isPassing, onFailure }, () =>
      attempt(cause !== undefined),
    );
    void attempts.then(resolve, reject).then(() => clearTimeout(timer));
    return promise;
  }

  async #moveOnFrom(index: number, error: RpcError): Promise<RpcError> {
    const named = typeof error.data === 'number' ? error.data - 1 : undefined;
    if (this.#leaderIndex === index) this.#leaderIndex = (named ?? index + 1) % this.replicas.length;
    if (error.code === 'not-leader')
      return tryAgain(`Partition ${this.partition} is not ready: ${error.message}.`);
    this.#probe ??= this.#isAnyUp().finally(() => {
      this.#probe = undefined;
    });
    const message = `Partition ${this.partition} cannot be reached. ${error.message}`;
    return (await this.#probe) ? tryAgain(message) : unavailable(message);
  }

  #isAnyUp(): Promise<boolean> {
    return Promise.any(this.replicas.map((replica) => replica.call(ping, {}))).then(
      () => true,
      () => false,
    );
  }
}
