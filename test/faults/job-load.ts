// A client that counts words again and again, in three ways. Every job that the cluster accepts must
// succeed, and a task that counted twice or not at all would change the counts.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasEnded, listJobs, watchJob } from '../../src/jobs/methods.ts';
import { isRpcError } from '../../src/net/method.ts';
import { deleteFolder } from '../../src/sdfs/methods.ts';
import { maplejuice } from '../support/command.ts';
import type { FaultCluster, Random } from './cluster.ts';
import { getBytes, putBytes } from './contents.ts';
import { eventually, fail } from './reporting.ts';

const INPUT = 'kept/text';
const NO_CLUSTER_STATUS = 3;
const PAUSE_MS = 5000;
/** This maple is slow, so that faults find tasks at work. */
const SLOW_MAPLE = String.raw`sleep 3; tr ' ' '\n' | sed 's/$/\t1/'`;

/** Each gives the commands that leave the counts under `name`. */
const JOB_COMMANDS = [
  (name) => [['run', '--maple', SLOW_MAPLE, '--juice', 'sum', ...runArguments(name)]],
  (name) => [['run', 'wordcount', ...runArguments(name)]],
  (name) => [
    ['maple', SLOW_MAPLE, '6', `${name}-keys`, INPUT],
    ['juice', 'sum', '3', `${name}-keys`, name, 'delete_input=1', 'partitioner=hash'],
  ],
];

function runArguments(name: string): string[] {
  return [`sdfs:${INPUT}`, '-o', `sdfs:${name}`, '--maples', '9', '--juices', '3'];
}

export class JobLoad {
  checkedCount = 0;
  readonly #cluster: FaultCluster;
  readonly #random: Random;
  #working: Promise<void>;
  #isStopping = false;

  constructor(cluster: FaultCluster, random: Random) {
    this.#cluster = cluster;
    this.#random = random;
  }

  async start(): Promise<void> {
    const word = () => `w${this.#random.below(1 + this.#random.below(2000))}`;
    const lines = Array.from({ length: 4000 }, () => Array.from({ length: 8 }, word));
    const counts = [...Map.groupBy(lines.flat(), (one) => one)].map(
      ([one, all]) => `${one}\t${all.length}\n`,
    );
    const text = Buffer.from(lines.map((line) => `${line.join(' ')}\n`).join(''));
    await this.#retry('the text is stored', (connection) => putBytes(connection, INPUT, text));
    this.#working = this.#work(counts.sort().join(''));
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

  async #work(expected: string): Promise<void> {
    for (let number = 0; !this.#isStopping; number++) {
      const name = `results/${number}`;
      if (await this.#runAll(JOB_COMMANDS[number % JOB_COMMANDS.length](name))) {
        const result = await this.#retry(`${name} can be read`, (connection) => getBytes(connection, name));
        if (result.toString() !== expected) fail(`The job that made ${name} gave wrong counts.`);
        this.checkedCount++;
        await this.#deleteResults();
      }
      await sleep(PAUSE_MS);
    }
  }

  /** False if a command found no cluster to take its job. */
  async #runAll(commands: string[][]): Promise<boolean> {
    for (const words of commands) {
      const { address } = this.#random.pick(this.#cluster.hosts);
      const { status, stdout, stderr } = await maplejuice([...words, '--detach', '--node', address]);
      if (status !== 0) {
        if (status !== NO_CLUSTER_STATUS) fail(`${words.join(' ')} ended with ${status}: ${stderr}`);
        return false;
      }
      const id = stdout.trim();
      const job = await this.#retry(`${id} has ended`, async (connection) => {
        const view = await connection.call(watchJob, { id, retriesSeen: 0, waitMs: 5000 });
        assert(hasEnded(view), JSON.stringify(view));
        return view;
      });
      this.#mustSucceed(job);
    }
    return true;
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
