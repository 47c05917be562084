// Any node takes any command: a call that is the master's to answer is passed to it.

import {
  Router,
  RpcError,
  isRpcError,
  responseOf,
  type CallContext,
  type Handler,
  type Method,
} from '../net/index.ts';
import { forward } from './peer-methods.ts';
import { noMaster, type Seat } from './seat.ts';

export class MasterCalls {
  readonly #seat: Seat;
  readonly #onMaster = new Router();

  constructor(seat: Seat) {
    this.#seat = seat;
    seat.router.handle(forward, ({ name, json }, context) => this.#answer(name, json, context));
  }

  handle<Request, Response>(method: Method<Request, Response>, handler: Handler<Request, Response>): void {
    this.#onMaster.handle(method, handler);
    this.#seat.router.handle(method, (request, context) =>
      this.#seat.isMaster ? handler(request, context) : this.call(method, request, context.signal),
    );
  }

  async call<Request, Response>(
    { name }: Method<Request, Response>,
    request: Request,
    signal: AbortSignal = this.#seat.signal,
  ): Promise<Response> {
    const json = JSON.stringify(request);
    const answer = this.#seat.isMaster
      ? this.#answer(name, json, { signal })
      : this.#pass(name, json, signal);
    return (await answer) as Response;
  }

  async #answer(name: string, json: string, context: CallContext): Promise<unknown> {
    if (!this.#seat.isMaster) throw noMaster('an election is under way');
    return responseOf(await this.#onMaster.dispatch(name, json, context));
  }

  /** The wait has no time-out of its own: it ends when the master fails or is replaced. */
  async #pass(name: string, json: string, signal: AbortSignal): Promise<unknown> {
    const seat = this.#seat;
    const { master } = seat;
    if (!master) throw this.#explainNoMaster();
    const deposed = new AbortController();
    const stopListening = seat.onChange(() => {
      if (seat.master?.id !== master.id) deposed.abort(noMaster('it changed during the request'));
    });
    try {
      const options = { signal: AbortSignal.any([signal, deposed.signal]), timeoutMs: 0 };
      return await seat.node.rpc.call(master, forward, { name, json }, options);
    } catch (error) {
      const isGone = isRpcError(
        error,
        'unreachable',
        'wrong-node',
        'wrong-secret',
        'wrong-protocol',
        'not-member',
      );
      throw isGone ? noMaster(`the last one, ${master.address}, does not answer`) : error;
    } finally {
      stopListening();
    }
  }

  #explainNoMaster(): RpcError {
    const { view, status } = this.#seat;
    const lost = status.voters.filter((id) => view.get(id)?.state === 'failed');
    if (lost.length === 0 || lost.length * 2 < status.voters.length)
      return noMaster('an election is under way');
    const addresses = lost.map((id) => view.addressOf(id)).join(', ');
    return noMaster(
      `${lost.length} of its ${status.voters.length} voters are down or cut off (${addresses}). Bring them back. ` +
        'Until then files can be read with --stale. If they are lost for good, run `recover`',
    );
  }
}
