// Two names that clients put, get, delete and rename onto each other, with the history of all that.
// A rename ties its two names together, so they are checked as one object.

import { randomUUID } from 'node:crypto';
import type { Connection } from '../../src/client/index.ts';
import { isRpcError } from '../../src/net/index.ts';
import { deleteFiles, rename } from '../../src/sdfs/index.ts';
import { findViolation, type Model, type Operation } from '../support/linearizability.ts';
import { contentOf, getLabel, putBytes } from './contents.ts';
import { fail } from './verdict.ts';

/** `side` is 0 or 1. A rename moves it onto the other. */
export type Request = { side: number } & (
  { verb: 'put'; label: string } | { verb: 'get' | 'delete' | 'rename' }
);

const ABSENT = 'absent';
const DONE = 'done';

/** The state is the label that each name holds. */
const MODEL: Model<string[], Request, string> = {
  initial: [ABSENT, ABSENT],
  step(state, request, output) {
    const { side } = request;
    const gives = (expected: string, next: string[]) => ((output ?? expected) === expected ? [next] : []);
    if (request.verb === 'put') return gives(DONE, state.with(side, request.label));
    if (request.verb === 'get' || state[side] === ABSENT) return gives(state[side], state);
    const emptied = state.with(side, ABSENT);
    return gives(DONE, request.verb === 'delete' ? emptied : emptied.with(1 - side, state[side]));
  },
};

export class NamePair {
  readonly names: string[];
  readonly #history: Operation<Request, string>[] = [];

  constructor(folder: string) {
    this.names = [`${folder}/a`, `${folder}/b`];
  }

  /** It throws if the outcome is unknown. Such a change may take effect at any later time, or never. */
  async perform(cluster: Connection, input: Request): Promise<void> {
    const operation: Operation<Request, string> = { input, calledAt: performance.now() };
    if (input.verb !== 'get') this.#history.push(operation);
    const output = await this.#send(cluster, input).catch((error) =>
      isRpcError(error, 'not-found') ? ABSENT : Promise.reject(error),
    );
    operation.outcome = { output, returnedAt: performance.now() };
    if (input.verb === 'get') this.#history.push(operation);
  }

  check(): void {
    const violation = findViolation(MODEL, this.#history);
    if (!violation) return;
    const { operation, states } = violation;
    const before = this.#history
      .filter(({ calledAt }) => calledAt <= operation.outcome.returnedAt)
      .slice(-20);
    fail(
      `The history of ${this.names.join(' and ')} is not linearizable. They held one of ${JSON.stringify(states)}, ` +
        `so nothing explains ${JSON.stringify(operation)} after\n${before.map((one) => JSON.stringify(one)).join('\n')}`,
    );
  }

  async #send(cluster: Connection, request: Request): Promise<string> {
    const [name, other] = [this.names[request.side], this.names[1 - request.side]];
    const requestId = randomUUID();
    if (request.verb === 'get') return getLabel(cluster, name);
    if (request.verb === 'put') await putBytes(cluster, name, contentOf(request.label));
    else if (request.verb === 'delete') await cluster.call(deleteFiles, { requestId, names: [name] });
    else await cluster.call(rename, { requestId, from: name, to: other, force: true });
    return DONE;
  }
}
