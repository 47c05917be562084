// The checks on jobs that run side by side. They go by the Raft log and by what runs on the nodes, and ask the master
// only which attempts it has given up.

import type { TaskAssignment } from '../../src/jobs/executor/methods.ts';
import { parseLocator } from '../../src/jobs/locators.ts';
import { Executors } from '../../src/jobs/master/executors.ts';
import { JobTable } from '../../src/jobs/master/state.ts';
import { hasEnded } from '../../src/jobs/methods.ts';
import { wholeJobOptions, type JobSpec } from '../../src/jobs/spec.ts';
import { world, type Process } from './world.ts';

/** A call that a fault has left unanswered holds up its job until it times out. */
const STALL_MS = 20_000;

/** The times are places in the order of the Raft log. */
interface JobLife {
  spec: JobSpec;
  acceptedAt: number;
  startedAt?: number;
  endedAt?: number;
  startCount: number;
  /** When it last had a task at work, or had a reason to have none. */
  servedMs: number;
}

interface Assigned {
  id: string;
  job: string;
  term: number;
  slots: number;
}

export class SharingChecks {
  /** The jobs are keyed by id, in the order in which they were accepted. */
  readonly lives = new Map<string, JobLife>();
  readonly #assigned = new Map<string, Assigned>();
  readonly #releasedIds = new Set<string>();
  /** The attempts that are in a node's pool. */
  readonly #working = new Map<Assigned, Process>();
  #place = 0;

  hasEnded(job: string) {
    return this.lives.get(job)?.endedAt !== undefined;
  }

  startCountOf(job: string) {
    return this.lives.get(job)?.startCount ?? 0;
  }

  /** Sees a node's table after each entry. Only the first node to apply an entry has anything new. */
  noteTable({ jobs, queued, running }: JobTable) {
    const at = ++this.#place;
    for (const [id, { spec }] of queued) {
      if (!this.lives.has(id))
        this.lives.set(id, { spec, acceptedAt: at, startCount: 0, servedMs: world.clock.nowMs });
    }
    for (const [id, life] of this.lives) {
      const record = jobs.get(id)?.record;
      if (record && hasEnded(record)) life.endedAt ??= at;
      if (!running.has(id) || life.startedAt !== undefined) continue;
      life.startedAt = at;
      this.#checkStart(id, life);
    }
  }

  #checkStart(id: string, { spec, acceptedAt }: JobLife) {
    const earlier = [...this.lives.values()].filter((other) => other.acceptedAt < acceptedAt);
    if (earlier.some(({ endedAt = 0 }) => endedAt > acceptedAt))
      world.reach(spec.after ? 'job waited for --after' : 'job waited for a name', id);
    if (earlier.some(({ startedAt, endedAt }) => (startedAt ?? endedAt) === undefined))
      world.reach('job passed a waiting one', id);
    const early = spec.after?.find((other) => !this.hasEnded(other));
    if (early && world.isWithinPromise)
      world.fail('jobs give what they would in order', `${id} started before ${early} had ended.`);
  }

  noteAssignment({ attempt: { id, job }, slots = 1 }: TaskAssignment) {
    this.#assigned.set(id, { id, job, slots, term: world.running.machine.lastMember!.status.term });
  }

  noteRelease(attemptId: string) {
    this.#releasedIds.add(attemptId);
  }

  /** Call it when a pool is given an attempt. Returns what to call when that has ended. */
  noteWork(attemptId: string) {
    const attempt = this.#assigned.get(attemptId)!;
    const life = this.lives.get(attempt.job)!;
    this.#working.set(attempt, world.running);
    life.startCount++;
    if (world.isWithinPromise && this.#isWanted(attempt)) this.#checkSlots(attempt, life);
    return () => {
      this.#working.delete(attempt);
      life.servedMs = world.clock.nowMs;
    };
  }

  #checkSlots({ job, term, slots }: Assigned, { spec }: JobLife) {
    const { host, threads } = world.running.machine;
    const wanted = [...this.#working].filter(([other, { isAlive }]) => isAlive && this.#isWanted(other));
    const here = wanted.flatMap(([other, process]) => (process === world.running ? other : []));
    if (here.reduce((total, other) => total + other.slots, 0) > threads)
      world.fail('slots suffice', `${host} has ${threads} slots, and runs ${JSON.stringify(here)}.`);
    // A master cannot count an earlier master's attempts on a node that it does not reach.
    const taskCount = wanted.filter(([other]) => other.job === job && other.term === term).length;
    const { maxTasks = Infinity } = wholeJobOptions(spec);
    if (taskCount > maxTasks) world.fail('slots suffice', `${job} runs ${taskCount} tasks, not ${maxTasks}.`);
    if (slots > 1) world.reach('task of several slots');
    if (wanted.some(([other]) => other.job !== job)) world.reach('tasks of two jobs at once');
    if (here.some((other) => other.job !== job)) world.reach('two jobs on one node');
  }

  /** An object's blocks outlast its release for a moment, so a task that read it might still get its bytes. */
  checkRead(attemptId: string, locator: string) {
    const attempt = this.#assigned.get(attemptId)!;
    const located = parseLocator(locator);
    const { namespace, newest } = world.safety;
    const isCurrent = world.isWithinPromise && this.#isWanted(attempt) && attempt.term === newest!.entry.term;
    if (isCurrent && located.kind === 'replicated' && !namespace!.holds.holds(attempt.job, located.fileId))
      world.fail('inputs stay', `${attemptId} reads ${locator}, which its job does not hold.`);
  }

  /**
   * Call it often once the faults have stopped. A job that has started, or has none ahead of it, must soon have a task
   * at work. Time counts only while the nodes agree.
   */
  checkServed(doNodesAgree: boolean) {
    const { nowMs } = world.clock;
    const busyJobs = [...this.#working].flatMap(([{ job }, { isAlive }]) => (isAlive ? job : []));
    const open = [...this.lives].filter(([id]) => !this.hasEnded(id));
    for (const [index, [id, life]] of open.entries()) {
      const mayWait = life.startedAt === undefined && index > 0;
      if (!doNodesAgree || mayWait || busyJobs.includes(id)) life.servedMs = nowMs;
      const waitedMs = Math.round(nowMs - Math.max(life.servedMs, world.faultsEndedMs));
      if (world.isWithinPromise && waitedMs > world.maxWaitForSlotMs + STALL_MS)
        world.fail('no job starves', `${id} has had no task at work for ${waitedMs} ms.`);
    }
  }

  #isWanted({ id, job }: Assigned) {
    return !this.#releasedIds.has(id) && !this.hasEnded(job);
  }
}

export function hookSharingChecks() {
  const { apply } = JobTable.prototype;
  JobTable.prototype.apply = function (command) {
    const isFreeing = 'freesBelow' in command && world.running.machine.member?.isMaster;
    const heldCount = isFreeing ? this.data.heldBy(command.job).length : 0;
    const result = apply.call(this, command);
    if (isFreeing && this.data.heldBy(command.job).length < heldCount) world.reach('stage freed');
    world.sharingChecks.noteTable(this);
    return result;
  };
  const { assign, release } = Executors.prototype;
  Executors.prototype.assign = function (node, assignment) {
    world.sharingChecks.noteAssignment(assignment);
    return assign.call(this, node, assignment);
  };
  Executors.prototype.release = function (node, id, isUsed) {
    world.sharingChecks.noteRelease(id);
    release.call(this, node, id, isUsed);
  };
}
