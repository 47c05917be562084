// The real job table, queue and scheduler, with simulated executors whose outputs record what they were made from.

import { expect } from 'vitest';
import { GIB, atOnce } from '../../../src/base/index.ts';
import type { AttemptOutcome, TaskAssignment } from '../../../src/jobs/executor/methods.ts';
import { divideAnew } from '../../../src/jobs/kept/fitting.ts';
import { localLocator, replicatedLocator } from '../../../src/jobs/locators.ts';
import { BlockLocations, inputsToProbe, prepareLayout, setupOf } from '../../../src/jobs/master/layout.ts';
import { endingOf } from '../../../src/jobs/master/outputs.ts';
import { entryToEnd } from '../../../src/jobs/master/queue.ts';
import type { JobCommand, RunningJob } from '../../../src/jobs/master/state.ts';
import { Scheduler, type SchedulerEffect, type SchedulerEvent } from '../../../src/jobs/scheduler.ts';
import type { SdfsMember } from '../../../src/sdfs/context.ts';
import type { Task, TaskResult } from '../../../src/workers/task.ts';
import { SimulatedClock, SimulatedNetwork, SimulatedRandom } from '../../support/simulation.ts';
import { DrivenState } from './driven-state.ts';

const STEP_MS = 100;
const DETECTION_MS = 2500;
const OUTPUT_BYTES = 100;

export interface Faults {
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
  assignment: TaskAssignment;
  startedMs: number;
  outcome?: AttemptOutcome;
}

export class SimulatedNode {
  isUp = true;
  startCount = 0;
  member: SdfsMember;
  readonly work = new Map<string, Work>();
  /** Checksums, by attempt id. */
  readonly localRuns = new Map<string, string>();

  constructor(id: string) {
    this.member = { id, address: `${id}:7400`, state: 'alive', isLeaving: false };
  }

  /** It is back before the master's next question. */
  restartUnseen(): void {
    this.startCount++;
    this.work.clear();
    this.localRuns.clear();
  }
}

function resultOf(task: Task, path: string): TaskResult {
  if (task.kind === 'describe') return {};
  if (task.kind === 'ranges')
    return {
      cuts: {
        boundaries: Array.from({ length: task.count - 1 }, (_, n) => `${n}`),
        // Each run is one block, which every range reads.
        sizes: task.runs.map(({ end }) => [end, end, ...new Array<number>(task.count - 1).fill(0)]),
      },
    };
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
  readonly random: SimulatedRandom;
  readonly nodes: SimulatedNode[] = [];
  readonly assignments: (TaskAssignment & { node: string })[] = [];
  /** By object id. */
  readonly provenance = new Map<string, Provenance>();
  readonly sentences: string[] = [];
  readonly commands: JobCommand[] = [];
  faults: Faults = {};
  /** Of the master's clock. Change it only with the master. */
  skewMs = 0;
  /** The master still reaches its executors, but none of its entries is committed. It ends with the master. */
  hasLostVoters = false;
  /** It carries the scheduler's effects, to the executors and to the Raft log. */
  readonly #network: SimulatedNetwork<string, SchedulerEffect>;
  #scheduler: Scheduler | undefined;
  #term = 1;
  #electionEndsMs = 0;

  constructor(seed: number, nodeCount: number) {
    super();
    this.random = new SimulatedRandom(seed);
    this.#network = new SimulatedNetwork(this.clock, this.random, { delayMs: [0, 39] });
    this.#network.roundsDelays = true;
    // The master repeats its other calls until they are answered, so only a release can go missing.
    this.#network.setCut((_from, _to, { type }) => type === 'release' && this.random.chance(0.1));
    while (this.nodes.length < nodeCount) this.join();
  }

  /** Four different nodes, if there are as many. */
  someHolders = (): string[] => {
    const ids = new Set<string>();
    while (ids.size < Math.min(4, this.nodes.length)) ids.add(this.anyNode().member.id);
    return [...ids];
  };

  anyNode(): SimulatedNode {
    return this.random.pick(this.nodes);
  }

  join(): void {
    this.nodes.push(new SimulatedNode(`n${this.nodes.length}`));
  }

  /** It comes back empty, perhaps before anyone has noticed. */
  kill(node: SimulatedNode, downMs: number): void {
    if (!node.isUp) return;
    const become = (state: SdfsMember['state']) => {
      node.member = { ...node.member, state };
    };
    node.isUp = false;
    node.restartUnseen();
    if (downMs > DETECTION_MS) this.clock.after(DETECTION_MS, () => become('failed'));
    this.clock.after(downMs, () => {
      node.isUp = true;
      become('alive');
    });
  }

  /** The new master knows only what a snapshot holds. */
  failOver(electionMs: number): void {
    this.#scheduler = undefined;
    this.hasLostVoters = false;
    this.#term++;
    this.#electionEndsMs = this.clock.nowMs + electionMs;
    this.restore();
  }

  step(): void {
    this.clock.advance(STEP_MS);
    this.#follow();
    this.#send({
      type: 'members',
      members: this.nodes.map(({ member }) => member).filter(({ state }) => state !== 'failed'),
    });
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
    this.runUntil(() => this.table.isIdle, eachStep);
  }

  /** What each block of a file was made from, in order. */
  madeFrom(name: string): Provenance[] {
    return this.namespace.files.get(name)!.blocks.map(({ id }) => this.provenance.get(id)!);
  }

  #follow(): void {
    for (const { work } of this.nodes)
      for (const [id, { assignment }] of work) if (this.table.isOver(assignment.attempt.job)) work.delete(id);
    if (this.clock.nowMs < this.#electionEndsMs) return;
    this.#scheduler ??= new Scheduler(`${this.#term}`);
    this.startNext();
    const { runs } = this.#scheduler;
    for (const job of runs.keys()) if (!this.table.running.has(job)) this.#send({ type: 'remove', job });
    for (const job of this.table.running.values())
      if (!runs.has(job.id)) this.#send({ type: 'add', job: setupOf(this.table, job) });
  }

  #send(event: SchedulerEvent, scheduler = this.#scheduler): void {
    if (!scheduler || scheduler !== this.#scheduler) return;
    for (const effect of scheduler.step(event, this.clock.nowMs + this.skewMs))
      if (effect.type === 'log') this.sentences.push(effect.message);
      else this.#network.send('master', 'nodes', () => this.#perform(effect, scheduler), effect);
  }

  #report(node: SimulatedNode): void {
    const { id, state } = node.member;
    if (state === 'failed') return;
    if (!node.isUp) return this.#send({ type: 'unreachable', node: id });
    const attempts = [...node.work.values()].map(({ assignment, startedMs, outcome }) => ({
      attempt: assignment.attempt,
      silentMs: 0,
      ageMs: this.clock.nowMs - startedMs,
      hasEnded: outcome !== undefined,
      outcome,
    }));
    const status = { cursor: '', instanceId: `${node.startCount}`, threads: 1, memoryBytes: GIB, attempts };
    this.#send({ type: 'status', node: id, status, askedMs: this.clock.nowMs + this.skewMs });
  }

  #commandFor(job: RunningJob, effect: Extract<SchedulerEffect, { job: string }>): JobCommand {
    if (effect.type === 'fault') throw effect.error;
    if (effect.type === 'record') return { ...effect, type: 'jobs.progress' };
    if (effect.type === 'end')
      return entryToEnd(
        this.table,
        job.id,
        atOnce(endingOf(job, effect.verdict)),
        effect.attempts,
        this.clock.nowMs,
      );
    const nodes = [...effect.nodes.values()];
    const probed = atOnce(inputsToProbe(job, nodes));
    const formats = probed.map(() => ({ textStart: 0, isSplittable: true }));
    const { uncut, planning } = atOnce(prepareLayout(job, nodes, probed, formats, this.table.data));
    return { type: 'jobs.plan', job: job.id, layout: { ...uncut, ...atOnce(divideAnew(planning)) } };
  }

  #record(effect: Extract<SchedulerEffect, { job: string }>, scheduler: Scheduler): void {
    if (this.hasLostVoters)
      return this.clock.after(
        STEP_MS,
        () => scheduler === this.#scheduler && this.#record(effect, scheduler),
      );
    // A dead master's last entry is either lost or applied before the next master begins.
    const isLate = scheduler !== this.#scheduler;
    const job = this.table.running.get(effect.job);
    if (job === undefined || (isLate && (this.#scheduler || this.random.below(2) === 0))) return;
    const command = this.#commandFor(job, effect);
    this.commands.push(command);
    this.commit(command, 2000);
    if (effect.type !== 'end') this.#send({ type: 'recorded', job: job.id }, scheduler);
  }

  #perform(effect: Exclude<SchedulerEffect, { type: 'log' }>, scheduler: Scheduler): void {
    if ('job' in effect) return this.#record(effect, scheduler);
    const node = this.nodes.find(({ member }) => member.id === effect.node)!;
    if (effect.type === 'assign') {
      if (node.isUp) this.#start(node, effect.assignment);
      return this.#send({ type: 'assigned', node: effect.node, id: effect.assignment.attempt.id }, scheduler);
    }
    if (effect.type === 'kill') return;
    node.work.delete(effect.id);
    if (!effect.isUsed) node.localRuns.delete(effect.id);
  }

  #start(node: SimulatedNode, assignment: TaskAssignment): void {
    const work: Work = { assignment, startedMs: this.clock.nowMs };
    this.assignments.push({ ...assignment, node: node.member.id });
    node.work.set(assignment.attempt.id, work);
    const read: Record<string, string> = {};
    for (const [task, holder] of Object.entries(assignment.runHolders)) {
      const checksum = this.nodes
        .find(({ member }) => member.id === holder.id)!
        .localRuns.get(holder.attemptId);
      if (checksum === undefined) {
        work.outcome = {
          state: 'input-lost',
          locator: localLocator(task, 'runs'),
          message: 'It is gone.',
        };
        return;
      }
      read[task] = checksum;
    }
    if (this.random.chance(this.faults.stallRate ?? 0)) return;
    this.clock.after(600 + this.random.below(300), () => {
      if (node.work.has(assignment.attempt.id)) work.outcome = this.#outcomeOf(node, assignment, read);
    });
  }

  #outcomeOf(
    node: SimulatedNode,
    { attempt, task, output }: TaskAssignment,
    read: Provenance['read'],
  ): AttemptOutcome {
    if (this.random.chance(this.faults.crashRate ?? 0))
      return { state: 'failed', failure: { remedy: 'retry', message: 'It crashed.' }, log: 'oh no' };
    const success = {
      state: 'succeeded' as const,
      counters: [[task.kind, 1] as [string, number]],
      localBytes: 0,
      remoteBytes: 0,
    };
    const places = new BlockLocations(this.namespace.jobData);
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
      const checksum = this.faults.isErratic ? attempt.id : attempt.task;
      node.localRuns.set(attempt.id, checksum);
      return { ...success, result: resultOf(task, localLocator(attempt.task, 'runs')), checksum };
    }
    const { uploadId, fileId } = this.write('', OUTPUT_BYTES);
    this.provenance.set(fileId, { task: attempt.task, read });
    if (this.random.chance(this.faults.crashRate ?? 0))
      this.apply({ type: 'sdfs.end', uploadIds: [uploadId] });
    return { ...success, result: resultOf(task, replicatedLocator(fileId)), uploadId };
  }
}
