// Stands in for the task I/O and the task pool, under the real executor. Its tasks are a small engine that moves real
// bytes through SDFS and between nodes, and gives back each input line once. In a run, a line has a one-digit key
// in front.

import { crc32 } from 'node:zlib';
import { setTimeout as pause } from 'node:timers/promises';
import { z } from 'zod';
import { causeOf, isDiskFull } from '../../../src/base/index.ts';
import { probeFormats } from '../../../src/jobs/executor/input-staging.ts';
import { probeInputs, type AttemptOutcome, type TaskAssignment } from '../../../src/jobs/executor/methods.ts';
import { localLocator, parseLocator, replicatedLocator } from '../../../src/jobs/locators.ts';
import { defineMethod, type Router } from '../../../src/net/index.ts';
import { readRanges, writeObjects, type Cluster, type WrittenObjects } from '../../../src/sdfs/index.ts';
import type { JuiceTask, MapleTask, RangesTask } from '../../../src/workers/index.ts';
import { world } from '../world.ts';

const KEY_COUNT = 10;
const readKept = defineMethod<string | null>()('simulation.read-kept', z.object({ attemptId: z.string() }));

const linesOf = (text: string) => text.match(/.*\n/g) ?? [];

class InputLost extends Error {}

export class TaskIoLink {
  readonly farPort = this;
  readonly closed = new Promise(() => {});
  readonly attempts = new Map<string, NodeAttempt>();
  cluster!: Cluster;

  open(router: Router, cluster: Cluster) {
    this.cluster = cluster;
    world.running.machine.taskIo = this;
    router.handle(readKept, ({ attemptId }) => this.attempts.get(attemptId)?.kept ?? null);
    router.handle(probeInputs, ({ files, encoding }, { signal }) =>
      probeFormats(cluster, files, encoding, signal),
    );
  }

  async call(name: 'release' | 'endJob', [id, isUsed]: [string, boolean?]) {
    for (const { id: attempt, written, kept } of this.attempts.values()) {
      if ((name === 'release' ? attempt.id : attempt.job) !== id) continue;
      if (!isUsed || kept === undefined) this.attempts.delete(attempt.id);
      if (isUsed) written?.forget();
      else void written?.abandon();
    }
  }
}

export class NodeAttempt {
  readonly id: TaskAssignment['attempt'];
  readonly outcome: Promise<AttemptOutcome>;
  readonly progress = { silentMs: 0 };
  kept: string | undefined;
  written: WrittenObjects | undefined;
  readonly #order: TaskAssignment;
  readonly #cluster: Cluster;
  readonly #stop = new AbortController();

  constructor(order: TaskAssignment, { taskIo }: { taskIo: TaskIoLink }) {
    this.id = order.attempt;
    this.#order = order;
    this.#cluster = taskIo.cluster;
    taskIo.attempts.set(order.attempt.id, this);
    this.outcome = this.#run().catch((error) =>
      error instanceof InputLost
        ? { state: 'input-lost', locator: error.message, message: 'Its runs could not be fetched.' }
        : {
            state: 'failed',
            failure: { remedy: 'retry', message: causeOf(error), isDiskFull: isDiskFull(error) },
            log: '',
          },
    );
  }

  kill() {
    this.#stop.abort(new Error('The attempt was cancelled.'));
  }

  async #run(): Promise<AttemptOutcome> {
    const task = this.#order.task as MapleTask | JuiceTask | RangesTask;
    const isStraggler = world.isStormy && world.chance(0.1);
    await pause(world.between(5, isStraggler ? 8000 : 400), undefined, { signal: this.#stop.signal });
    if (world.isStormy && world.chance(0.04)) throw new Error('The program crashed.');
    // Tasks may use half of the reserve, which is enough for some of them.
    if (world.running.machine.disk.room !== 'plenty' && world.chance(0.7))
      throw Object.assign(new Error('The disk for temporary files is full.'), { code: 'ENOSPC' });
    const success = { state: 'succeeded', localBytes: 0, remoteBytes: 0, counters: [] } as const;
    if (task.kind === 'ranges') {
      const bound = (index: number) => `${Math.ceil((index * KEY_COUNT) / task.count)}`;
      const rangeOf = (index: number) => ({ from: bound(index), to: bound(index + 1) });
      const partitions = Array.from({ length: task.count }, (_, index) => ({
        slices: task.runs,
        range: rangeOf(index),
      }));
      return { ...success, counters: [], result: { partitions } };
    }
    const records = task.kind === 'maple' ? await this.#maple(task) : await this.#juice(task);
    const counters = task.kind === 'maple' ? [['lines', records.length] as [string, number]] : [];
    return { ...success, counters, ...(await this.#deliver(task.output, records)) };
  }

  /** An erratic program gives a line another key at each attempt, so juices that mix two attempts lose or repeat it. */
  async #maple({ pieces, settings }: MapleTask) {
    const records: string[] = [];
    for (const { file, start, end } of pieces) {
      let position = 0;
      for (const line of linesOf(await this.#read(file.path))) {
        const key = settings.env.ERRATIC ? world.between(0, KEY_COUNT - 1) : crc32(line) % KEY_COUNT;
        if (position >= start && position < end) records.push(`${key}${line}`);
        position += line.length;
      }
    }
    return records;
  }

  async #juice({ partition: { slices, range } }: JuiceTask) {
    const { from = 0, to = KEY_COUNT } = range;
    const texts = await Promise.all(
      slices.map(async ({ path, start, end }) => (await this.#read(path)).slice(start, end)),
    );
    return texts.flatMap(linesOf).filter(([key]) => +key >= +from && +key < +to);
  }

  async #read(locator: string) {
    const { signal } = this.#stop;
    const located = parseLocator(locator);
    if (located.kind === 'replicated') {
      const pieces = await Array.fromAsync(readRanges(this.#cluster, [{ id: located.fileId }], { signal }));
      return pieces.map(({ bytes }) => bytes).join('');
    }
    const { attemptId, ...keeper } = this.#order.runHolders[located.task];
    const text = await this.#cluster.rpc
      .call(keeper, readKept, { attemptId }, { signal, timeoutMs: 3000 })
      .catch(() => null);
    signal.throwIfAborted();
    if (text === null) throw new InputLost(locator);
    return text;
  }

  async #deliver(output: JuiceTask['output'], records: string[]) {
    if (records.length === 0) return { result: {}, checksum: '0' };
    const partitions: [number, number][] = [];
    let text = '';
    if (output.kind === 'lines') text = records.map((record) => record.slice(1)).join('');
    else {
      const groups = Object.groupBy(records, ([key]) => +key % (output.hashPartitions || 1));
      for (const [partition, group] of Object.entries(groups)) {
        if (output.hashPartitions) partitions.push([+partition, text.length]);
        text += group!.join('');
      }
    }
    const { length: end } = text;
    const resultAt = (path: string) =>
      output.kind === 'lines'
        ? { lines: { path, start: 0, end } }
        : { runs: [{ path, start: 0, end, indexEnd: end, largestBlockBytes: end, weight: end, partitions }] };
    if (this.#order.output === 'local') {
      this.kept = text;
      return { result: resultAt(localLocator(this.id.task, 'runs')), checksum: `${crc32(text)}` };
    }
    const { uploadId, objects } = (this.written = await writeObjects(
      this.#cluster,
      [{ from: Buffer.from(text) }],
      { ...this.#order.storing, signal: this.#stop.signal },
    ));
    return { result: resultAt(replicatedLocator(objects[0].id)), uploadId };
  }
}
