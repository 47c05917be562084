// Clients that work on a few names at once, through every host. Each fault gets fresh names. The old ones are
// read again some faults later, so a lost write shows as a history that is not linearizable.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, OperationError } from '../../src/base/index.ts';
import { deleteFiles } from '../../src/sdfs/index.ts';
import type { Host } from './host.ts';
import { NamePair, type Request } from './name-pair.ts';
import type { Dice, Site } from './site.ts';
import { eventually, fail } from './verdict.ts';

const WRITER_COUNT = 4;
const PAIRS_AT_ONCE = 2;
const PAIRS_KEPT = 8 * PAIRS_AT_ONCE;
const REQUESTS_PER_CONNECTION = 10;
/** On both sides of the size at which a block gets a file of its own. */
const SIZES = [0, 100, 100, 3 * KIB, 3 * KIB, 70 * KIB, 300 * KIB];

export class FileLoad {
  readonly counts = { answered: 0, unknown: 0 };
  readonly #site: Site;
  readonly #pairs: NamePair[] = [];
  readonly #clients: Promise<void>[];
  readonly #meanRestMs: number;
  #serial = 0;
  #isStopping = false;

  constructor(site: Site, dice: Dice, requestsPerSecond: number) {
    this.#site = site;
    this.#meanRestMs = (1000 * (site.hosts.length + WRITER_COUNT)) / requestsPerSecond;
    this.#addPairs();
    // Readers have clients of their own, so that they go on asking a deposed master while writes wait.
    const readers = site.hosts.map((host) => this.#work(dice.fork(), [host], ['get']));
    const writers = Array.from({ length: WRITER_COUNT }, () =>
      this.#work(dice.fork(), site.hosts, ['put', 'put', 'put', 'rename', 'delete']),
    );
    this.#clients = [...readers, ...writers];
  }

  async moveOn(): Promise<void> {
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
      this.#site.through(this.#site.hosts[0], async (cluster) => {
        for (const side of [0, 1]) await pair.perform(cluster, { verb: 'get', side });
      }),
    );
    pair.check();
    const request = { requestId: randomUUID(), names: pair.names, ignoreMissing: true };
    await eventually('old names are deleted', () =>
      this.#site.ask(this.#site.hosts[0], deleteFiles, request),
    );
  }

  async #work(dice: Dice, hosts: Host[], verbs: Request['verb'][]): Promise<void> {
    while (!this.#isStopping) {
      await this.#site.through(dice.pick(hosts), async (cluster) => {
        for (let count = 0; count < REQUESTS_PER_CONNECTION && !this.#isStopping; count++) {
          await sleep(dice.below(2 * this.#meanRestMs));
          const verb = dice.pick(verbs);
          const content = verb === 'put' && { label: `v${this.#serial++}:${dice.pick(SIZES)}` };
          const pair = dice.pick(this.#pairs.slice(-PAIRS_AT_ONCE));
          try {
            await pair.perform(cluster, { verb, side: dice.below(2), ...content });
            this.counts.answered++;
          } catch (error) {
            if (!(error instanceof OperationError)) fail(`A ${verb} failed with no sentence: ${error.stack}`);
            return void this.counts.unknown++;
          }
        }
      });
    }
  }
}
