// The real queue and conductor, with simulated executors whose outputs record what they were made from.

import { expect } from 'vitest';
import { SimulatedClock } from '../../../bench/cluster/simulated-clock.ts';
import { GIB } from '../../../src/base/index.ts';
import { SeededRandom } from '../../../src/cli/bench/seeded-random.ts';
import {
  localLocator,
  replicatedLocator,
  type AttemptOutcome,
  type TaskAssignment,
} from '../../../src/jobs/index.ts';
import { Conductor } from '../../../src/jobs/master/conductor.ts';
import type { ConductorEffect, ConductorEvent } from '../../../src/jobs/master/effects.ts';
import { Places } from '../../../src/jobs/master/places.ts';
import type { JobCommand } from '../../../src/jobs/master/queue/records.ts';
import type { SdfsMember } from '../../../src/sdfs/index.ts';
import type { Task, TaskResult } from '../../../src/workers/index.ts';
import { DrivenState } from './driven-state.ts';

const STEP_MS = 100;
const DETECTION_MS = 2500;
const OUTPUT_BYTES = 100;

export interface Habits {
  crashRate?: number;
  /** A stalled attempt never ends by itself. */
  stallRate?: number;
  /** Whether a task's runs differ each time that they are made. */
  isErratic?: boolean;
}

/** What an output was made from: its task, and the checksum of each kept run that the task read. */
export interface Provenance {
  task: string;
  read: Record<string, string>;
}

interface Work {
  order: TaskAssignment;
  outcome?: AttemptOutcome;
}

export class SimulatedNode {
  isUp = true;
  member: SdfsMember;
  readonly work = new Map<string, Work>();
  /** Checksums, by attempt id. */
  readonly kept = new Map<string, string>();

  constructor(id: string) {
    this.member = { id, address: `${id}:7400`, state: 'alive', isLeaving: false };
  }
}

function resultOf(task: Task, path: string): TaskResult {
  if (task.kind === 'describe') return {};
  if (task.kind === 'ranges')
    return { partitions: Array.from({ length: task.count }, () => ({ slices: task.runs, range: {} })) };
  if (task.output.kind === 'lines') return { lines: { path, start: 0, end: OUTPUT_BYTES } };
  const partitions = Array.from({ length: task.output.hashPartitions ?? 0 }, (_, n): [number, number] => [
    n,
    n,
  ]);
  return {
    runs: [
      { path, start: 0, end: 90, indexEnd: OUTPUT_BYTES, largestBlockBytes: 90, weight: 90, partitions },
    ],
  };
}

export class World extends DrivenState {
  readonly clock = new SimulatedClock();
  readonly random: SeededRandom;
  readonly nodes: SimulatedNode[] = [];
  readonly orders: (TaskAssignment & { node: string })[] = [];
  /** By object id. */
  readonly provenance = new Map<string, Provenance>();
  readonly sentences: string[] = [];
  readonly commands: JobCommand[] = [];
  habits: Habits = {};
  /** Of the master's clock. Change it only with the master. */
  skewMs = 0;
  /** The master still reaches its executors, but none of its entries is committed. It ends with the master. */
  hasLostVoters = false;
  #conductor: Conductor | undefined;
  #reign = 1;
  #electionEndsMs = 0;

  constructor(seed: number, nodeCount: number) {
    super();
    this.random = new SeededRandom(seed);
    while (this.nodes.length < nodeCount) this.join();
  }

  /** Four different nodes, if there are as many. */
  someHolders = (): string[] => {
    const ids = new Set<string>();
    while (ids.size < Math.min(4, this.nodes.length)) ids.add(this.anyNode().member.id);
    return [...ids];
  };

  anyNode(): SimulatedNode {
    return this.nodes[this.random.below(this.nodes.length)]!;
  }

  join(): void {
    this.nodes.push(new SimulatedNode(`n${this.nodes.length}`));
  }

  /** It comes back empty, perhaps before anyone has noticed. */
  kill(node: SimulatedNode, downMs: number): void {
    if (!node.isUp) return;
    const become = (state: SdfsMember['state']) => (node.member = { ...node.member, state });
    node.isUp = false;
    node.work.clear();
    node.kept.clear();
    if (downMs > DETECTION_MS) this.#after(DETECTION_MS, () => become('failed'));
    this.#after(downMs, () => ((node.isUp = true), become('alive')));
  }

  /** The new master knows only what a snapshot holds. */
  failOver(electionMs: number): void {
    this.#conductor = undefined;
    this.hasLostVoters = false;
    this.#reign++;
    this.#electionEndsMs = this.clock.nowMs + electionMs;
    this.restore();
  }

  step(): void {
    this.clock.advance(STEP_MS);
    this.#follow();
    this.#send({ type: 'members', members: this.nodes.map(({ member }) => member) });
    for (const node of this.nodes) this.#report(node);
    this.#send({ type: 'tick' });
  }

  runUntil(condition: () => unknown, eachStep = (): void => {}): void {
    for (const endMs = this.clock.nowMs + 3_600_000; !condition(); this.step()) {
      if (this.clock.nowMs > endMs) throw new Error(`It is stuck:\n${this.sentences.slice(-15).join('\n')}`);
      eachStep();
    }
  }

  finish(eachStep?: () => void): void {
    this.runUntil(() => !this.queue.active, eachStep);
  }

  /** What each block of a file was made from, in order. */
  madeFrom(name: string): Provenance[] {
    return this.namespace.files.get(name)!.blocks.map(({ id }) => this.provenance.get(id)!);
  }

  #after(delayMs: number, action: () => void): void {
    this.clock.at(this.clock.nowMs + delayMs, action);
  }

  #follow(): void {
    const job = this.queue.active;
    for (const { work } of this.nodes)
      for (const [id, { order }] of work) if (this.queue.isOver(order.attempt.job)) work.delete(id);
    if (this.#conductor?.job === job || this.clock.nowMs < this.#electionEndsMs) return;
    const { attempts = [] } = this.queue.jobs.get(job?.id ?? '') ?? {};
    const appointment = {
      attempts,
      data: this.namespace.jobData,
      reignName: `${this.#reign}`,
      nowMs: this.clock.nowMs + this.skewMs,
    };
    this.#conductor = job && new Conductor({ job, ...appointment });
  }

  #send(event: ConductorEvent, conductor = this.#conductor): void {
    if (!conductor || conductor !== this.#conductor || conductor.job !== this.queue.active) return;
    for (const effect of conductor.step(event, this.clock.nowMs + this.skewMs))
      if (effect.type === 'log') this.sentences.push(effect.message);
      else this.#after(this.random.below(40), () => this.#perform(effect, conductor));
  }

  #report(node: SimulatedNode): void {
    const { id, state } = node.member;
    if (state === 'failed') return;
    if (!node.isUp) return this.#send({ type: 'unreachable', node: id });
    const attempts = [...node.work.values()].map(({ order, outcome }) => ({
      attempt: order.attempt,
      silentMs: 0,
      hasEnded: outcome !== undefined,
      outcome,
    }));
    const status = { cursor: '', threads: 1, memoryBytes: GIB, attempts };
    this.#send({ type: 'status', node: id, status, askedMs: this.clock.nowMs + this.skewMs });
  }

  #perform(effect: Exclude<ConductorEffect, { type: 'log' }>, conductor: Conductor): void {
    if (effect.type === 'probe') {
      const formats = effect.files.map(() => ({ textStart: 0, isSplittable: true }));
      return this.#send({ type: 'probed', formats }, conductor);
    }
    if (effect.type === 'commit') {
      if (this.hasLostVoters)
        return this.#after(STEP_MS, () => conductor === this.#conductor && this.#perform(effect, conductor));
      // A dead master's last entry is either lost or applied before the next master begins.
      const isLate = conductor !== this.#conductor;
      if (isLate && (this.#conductor || this.random.below(2) === 0)) return;
      this.commands.push(effect.command);
      this.commit(effect.command, 2000);
      return this.#send({ type: 'committed' }, conductor);
    }
    const node = this.nodes.find(({ member }) => member.id === effect.node)!;
    if (effect.type === 'start') {
      if (node.isUp) this.#start(node, effect.order);
      return this.#send({ type: 'started', id: effect.order.attempt.id }, conductor);
    }
    const isMislaid = this.random.below(10) === 0;
    if (effect.type === 'kill' || isMislaid) return;
    node.work.delete(effect.id);
    if (!effect.isUsed) node.kept.delete(effect.id);
  }

  #start(node: SimulatedNode, order: TaskAssignment): void {
    const work: Work = { order };
    this.orders.push({ ...order, node: node.member.id });
    node.work.set(order.attempt.id, work);
    const read: Record<string, string> = {};
    for (const [task, keeper] of Object.entries(order.runHolders)) {
      const checksum = this.nodes.find(({ member }) => member.id === keeper.id)!.kept.get(keeper.attemptId);
      if (checksum === undefined)
        return void (work.outcome = {
          state: 'input-lost',
          locator: localLocator(task, 'runs'),
          message: 'It is gone.',
        });
      read[task] = checksum;
    }
    if (this.random.fraction() < (this.habits.stallRate ?? 0)) return;
    this.#after(600 + this.random.below(300), () => {
      if (node.work.has(order.attempt.id)) work.outcome = this.#outcomeOf(node, order, read);
    });
  }

  #outcomeOf(
    node: SimulatedNode,
    { attempt: ticket, task, output }: TaskAssignment,
    read: Provenance['read'],
  ): AttemptOutcome {
    if (this.random.fraction() < (this.habits.crashRate ?? 0))
      return { state: 'failed', failure: { remedy: 'retry', message: 'It crashed.' }, log: 'oh no' };
    const success = {
      state: 'succeeded' as const,
      counters: [[task.kind, 1] as [string, number]],
      localBytes: 0,
      remoteBytes: 0,
    };
    const places = new Places(this.namespace.jobData);
    for (const { file, start, end } of task.kind === 'maple' ? task.pieces : []) {
      expect(places.blocksOf(file)).not.toEqual([]);
      for (const { sizeBytes, holderIds } of this.namespace.jobData.placesOf(
        file.path.slice('sdfs:'.length),
        start,
        end,
      ))
        success[holderIds.includes(node.member.id) ? 'localBytes' : 'remoteBytes'] += sizeBytes;
    }
    if (task.kind === 'ranges') return { ...success, result: resultOf(task, '') };
    if (output === 'local') {
      const checksum = this.habits.isErratic ? ticket.id : ticket.task;
      node.kept.set(ticket.id, checksum);
      return { ...success, result: resultOf(task, localLocator(ticket.task, 'runs')), checksum };
    }
    const { uploadId, fileId } = this.write('', OUTPUT_BYTES);
    this.provenance.set(fileId, { task: ticket.task, read });
    if (this.random.fraction() < (this.habits.crashRate ?? 0))
      this.apply({ type: 'sdfs.end', uploadIds: [uploadId] });
    return { ...success, result: resultOf(task, replicatedLocator(fileId)), uploadId };
  }
}
