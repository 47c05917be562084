// Clients that put, get, delete and rename a few names at once, through every host. Each fault gets fresh names. The
// old ones are read again some faults later, so a lost write shows as a history that is not linearizable.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, OperationError } from '../../src/base/index.ts';
import type { Connection } from '../../src/client/connection.ts';
import { isRpcError } from '../../src/net/method.ts';
import { deleteFiles, rename } from '../../src/sdfs/methods.ts';
import { findViolation, type Model, type Operation } from '../support/linearizability.ts';
import type { FaultCluster, Random } from './cluster.ts';
import { contentOf, getLabel, putBytes } from './contents.ts';
import type { Host } from './host.ts';
import { eventually, fail } from './reporting.ts';

/** `side` is 0 or 1. A rename moves it onto the other. */
type Request = { side: number } & ({ verb: 'put'; label: string } | { verb: 'get' | 'delete' | 'rename' });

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

/** Two names, with the history of all requests on them. A rename ties them together, so they are checked as one object. */
class NamePair {
  readonly names: string[];
  readonly #history: Operation<Request, string>[] = [];

  constructor(folder: string) {
    this.names = [`${folder}/a`, `${folder}/b`];
  }

  /** It throws if the outcome is unknown. Such a change may take effect at any later time, or never. */
  async perform(connection: Connection, input: Request): Promise<void> {
    const operation: Operation<Request, string> = { input, calledAt: performance.now() };
    if (input.verb !== 'get') this.#history.push(operation);
    const output = await this.#send(connection, input).catch((error) =>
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

  async #send(connection: Connection, request: Request): Promise<string> {
    const [name, other] = [this.names[request.side], this.names[1 - request.side]];
    const requestId = randomUUID();
    if (request.verb === 'get') return getLabel(connection, name);
    if (request.verb === 'put') await putBytes(connection, name, contentOf(request.label));
    else if (request.verb === 'delete') await connection.call(deleteFiles, { requestId, names: [name] });
    else await connection.call(rename, { requestId, from: name, to: other, force: true });
    return DONE;
  }
}

const WRITER_COUNT = 4;
const PAIRS_AT_ONCE = 2;
const PAIRS_KEPT = 8 * PAIRS_AT_ONCE;
const REQUESTS_PER_CONNECTION = 10;
/** Some sizes are below the one at which a block gets a file of its own, and some are above it. */
const SIZES = [0, 100, 100, 3 * KIB, 3 * KIB, 70 * KIB, 300 * KIB];

export class FileLoad {
  readonly counts = { answered: 0, unknown: 0 };
  readonly #cluster: FaultCluster;
  readonly #pairs: NamePair[] = [];
  readonly #clients: Promise<void>[];
  readonly #meanPauseMs: number;
  #serial = 0;
  #isStopping = false;

  constructor(cluster: FaultCluster, random: Random, requestsPerSecond: number) {
    this.#cluster = cluster;
    this.#meanPauseMs = (1000 * (cluster.hosts.length + WRITER_COUNT)) / requestsPerSecond;
    this.#addPairs();
    // Readers have clients of their own, so that they go on asking a deposed master while writes wait.
    const readers = cluster.hosts.map((host) => this.#work(random.fork(), [host], ['get']));
    const writers = Array.from({ length: WRITER_COUNT }, () =>
      this.#work(random.fork(), cluster.hosts, ['put', 'put', 'put', 'rename', 'delete']),
    );
    this.#clients = [...readers, ...writers];
  }

  async rotateNames(): Promise<void> {
    for (const pair of this.#pairs.slice(-PAIRS_AT_ONCE)) pair.check();
    this.#addPairs();
    while (this.#pairs.length > PAIRS_KEPT) await this.#retire(this.#pairs.shift());
  }

  async stop(): Promise<void> {
    this.#isStopping = true;
    await eventually('every client has its answer', () => Promise.all(this.#clients));
    for (const pair of this.#pairs) await this.#retire(pair);
  }

  #addPairs(): void {
    for (let count = 0; count < PAIRS_AT_ONCE; count++)
      this.#pairs.push(new NamePair(`load/${this.#serial++}`));
  }

  async #retire(pair: NamePair): Promise<void> {
    await eventually(`${pair.names.join(' and ')} can be read and deleted`, () =>
      this.#cluster.withConnection(this.#cluster.hosts[0], async (connection) => {
        for (const side of [0, 1]) await pair.perform(connection, { verb: 'get', side });
      }),
    );
    pair.check();
    const request = { requestId: randomUUID(), names: pair.names, ignoreMissing: true };
    await eventually('old names are deleted', () =>
      this.#cluster.call(this.#cluster.hosts[0], deleteFiles, request),
    );
  }

  async #work(random: Random, hosts: Host[], verbs: Request['verb'][]): Promise<void> {
    while (!this.#isStopping) {
      await this.#cluster.withConnection(random.pick(hosts), async (connection) => {
        for (let count = 0; count < REQUESTS_PER_CONNECTION && !this.#isStopping; count++) {
          await sleep(random.below(2 * this.#meanPauseMs));
          const verb = random.pick(verbs);
          const content = verb === 'put' && { label: `v${this.#serial++}:${random.pick(SIZES)}` };
          const pair = random.pick(this.#pairs.slice(-PAIRS_AT_ONCE));
          try {
            await pair.perform(connection, { verb, side: random.below(2), ...content });
            this.counts.answered++;
          } catch (error) {
            if (!(error instanceof OperationError)) fail(`A ${verb} failed with no sentence: ${error.stack}`);
            this.counts.unknown++;
            return;
          }
        }
      });
    }
  }
}
