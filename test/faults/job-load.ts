// A client that counts the words of two texts at once, again and again, in three ways. Every job that the cluster
// accepts must succeed, and a task that counted twice, not at all or for the other job would change the counts.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describeJob, hasEnded, listJobs, watchJob, type AttemptView } from '../../src/jobs/methods.ts';
import { isRpcError } from '../../src/net/method.ts';
import { deleteFolder } from '../../src/sdfs/methods.ts';
import { maplejuice } from '../support/command.ts';
import type { FaultCluster, Random } from './cluster.ts';
import { getBytes, putBytes } from './contents.ts';
import { eventually, fail } from './reporting.ts';

const NO_CLUSTER_STATUS = 3;
const PAUSE_MS = 5000;
/** This maple is slow, so that faults find tasks at work. */
const SLOW_MAPLE = String.raw`sleep 3; tr ' ' '\n' | sed 's/$/\t1/'`;

/** Each gives the commands that leave the counts of `input` under `name`. A `juice` is queued behind its `maple`. */
const JOB_COMMANDS = [
  (input, name) => [['run', '--maple', SLOW_MAPLE, '--juice', 'sum', ...runArguments(input, name)]],
  (input, name) => [['run', 'wordcount', ...runArguments(input, name)]],
  (input, name) => [
    ['maple', SLOW_MAPLE, '6', `${name}-keys`, input],
    ['juice', 'sum', '3', `${name}-keys`, name, 'delete_input=1', 'partitioner=hash'],
  ],
];

function runArguments(input: string, name: string): string[] {
  return [`sdfs:${input}`, '-o', `sdfs:${name}`, '--maples', '9', '--juices', '3'];
}

interface Text {
  name: string;
  counts: string;
}

/** The hosts share one clock, so times from different masters can be compared. */
function overlap(one: AttemptView, other: AttemptView): boolean {
  return one.startedMs < other.endedMs! && other.startedMs < one.endedMs!;
}

export class JobLoad {
  checkedCount = 0;
  /** How often both results were right, and tasks of both had been running at one time. */
  overlappingCount = 0;
  readonly #cluster: FaultCluster;
  readonly #random: Random;
  #working: Promise<void>;
  #isStopping = false;

  constructor(cluster: FaultCluster, random: Random) {
    this.#cluster = cluster;
    this.#random = random;
  }

  async start(): Promise<void> {
    const texts = [await this.#storeText('kept/text-1'), await this.#storeText('kept/text-2')];
    this.#working = this.#work(texts);
  }

  async stop(): Promise<void> {
    this.#isStopping = true;
    await this.#working;
    // These include the jobs whose submitters never heard that they were accepted.
    const jobs = await this.#retry('every job has ended', async (connection) => {
      const all = await connection.call(listJobs, {});
      assert(all.every(hasEnded), 'Some have not.');
      return all;
    });
    for (const job of jobs) this.#mustSucceed(job);
    await this.#deleteResults();
  }

  async #storeText(name: string): Promise<Text> {
    const word = () => `w${this.#random.below(1 + this.#random.below(2000))}`;
    const lines = Array.from({ length: 4000 }, () => Array.from({ length: 8 }, word));
    const counts = [...Map.groupBy(lines.flat(), (one) => one)].map(
      ([one, all]) => `${one}\t${all.length}\n`,
    );
    const bytes = Buffer.from(lines.map((line) => `${line.join(' ')}\n`).join(''));
    await this.#retry(`${name} is stored`, (connection) => putBytes(connection, name, bytes));
    return { name, counts: counts.sort().join('') };
  }

  async #work(texts: Text[]): Promise<void> {
    for (let number = 0; !this.#isStopping; number++) {
      const [first, second] = await Promise.all(
        texts.map((text, side) => {
          const commandsFor = JOB_COMMANDS[(number + side) % JOB_COMMANDS.length];
          const name = `results/${number}-${side}`;
          return this.#count(text, name, commandsFor(text.name, name));
        }),
      );
      if (first?.some((one) => second?.some((other) => overlap(one, other)))) this.overlappingCount++;
      if (first && second) await this.#deleteResults();
      await sleep(PAUSE_MS);
    }
  }

  /** Resolves with the attempts that made the result, or with nothing if a command found no cluster to take its job. */
  async #count(text: Text, name: string, commands: string[][]): Promise<AttemptView[] | undefined> {
    const ids: string[] = [];
    for (const words of commands) {
      const { address } = this.#random.pick(this.#cluster.hosts);
      const { status, stdout, stderr } = await maplejuice([...words, '--detach', '--node', address]);
      if (status !== 0) {
        if (status !== NO_CLUSTER_STATUS) fail(`${words.join(' ')} ended with ${status}: ${stderr}`);
        return undefined;
      }
      ids.push(stdout.trim());
    }
    const attempts: AttemptView[] = [];
    for (const id of ids) attempts.push(...(await this.#awaitSuccess(id)));
    const result = await this.#retry(`${name} can be read`, (connection) => getBytes(connection, name));
    if (result.toString() !== text.counts) fail(`The job that made ${name} gave wrong counts.`);
    this.checkedCount++;
    return attempts;
  }

  async #awaitSuccess(id: string): Promise<AttemptView[]> {
    const job = await this.#retry(`${id} has ended`, async (connection) => {
      const view = await connection.call(watchJob, { id, retriesSeen: 0, waitMs: 5000 });
      assert(hasEnded(view), JSON.stringify(view));
      return connection.call(describeJob, { id });
    });
    this.#mustSucceed(job);
    return job.tasks.flatMap(({ attempts }) => attempts).filter(({ state }) => state === 'succeeded');
  }

  #mustSucceed({ id, state, error }): void {
    if (state !== 'succeeded') fail(`${id} has ${state}: ${error}`);
  }

  #deleteResults(): Promise<unknown> {
    return this.#retry('the results are deleted', (connection) =>
      connection
        .call(deleteFolder, { requestId: randomUUID(), folder: 'results' })
        .catch((error) => isRpcError(error, 'not-found') || Promise.reject(error)),
    );
  }

  #retry(goal: string, work) {
    return eventually(goal, () => this.#cluster.withConnection(this.#random.pick(this.#cluster.hosts), work));
  }
}
