// The checks on executors. A master makes lost runs again, so an executor that loses them needlessly would still
// give right output, and is caught here instead.

import { basename, dirname } from 'node:path';
import { killAttempt, releaseAttempt, startAttempt } from '../../src/jobs/executor/methods.ts';
import { TaskIo } from '../../src/jobs/executor/task-io.ts';
import type { LocalMember } from '../../src/node/local-member.ts';
import { epochOf } from '../../src/raft/leader-term.ts';
import type { Machine } from './machine.ts';
import { world } from './world.ts';

export const SCRATCH_FOLDER = '/tmp';
const KEPT_FOLDER = '/data/kept-runs';

const scratchOf = ({ disk }: Machine) =>
  [...disk.files.keys()].filter((path) => path.startsWith(`${SCRATCH_FOLDER}/`));

const keptRunsOf = ({ disk }: Machine) =>
  [...disk.files].flatMap(([path, { text }]) =>
    path.startsWith(`${KEPT_FOLDER}/`) && text !== undefined ? path : [],
  );

/** Lists the paths of the runs that attempts have left on a machine's disk, for their own jobs or for later ones. */
export function localRunsOf(machine: Machine) {
  return [...scratchOf(machine).filter((path) => basename(path) === 'runs'), ...keptRunsOf(machine)];
}

/** Says what a machine still holds for jobs, when none is left to run. */
export function leftoversOfJobs(machine: Machine) {
  const { host, process, member } = machine;
  const scratch = scratchOf(machine);
  if (scratch.length > 0) return `${host} has the scratch ${scratch.join(', ')}.`;
  const unlisted = keptRunsOf(machine).find((path) => !member!.state.jobs.kept.keepsRun(basename(path)));
  if (unlisted) return `${host} has ${unlisted}, which is no longer kept.`;
  if (process!.openFiles.size > 0) return `${host} has ${process!.openFiles.size} files open.`;
}

export class ExecutorChecks {
  /** The attempts whose output is to stay local, and which have not failed or been given up by a master, by id. */
  readonly #wanted = new Map<string, { job: string; epoch: number; member: LocalMember | undefined }>();
  readonly #givenUp = new Set<string>();

  /** Sees each call that reaches a node's main thread. */
  noteCall(name: string, json: string) {
    if (name === startAttempt.name) {
      const { term, assignment } = JSON.parse(json);
      const { attempt, output } = assignment;
      const { member } = world.running.machine;
      if (output === 'local')
        this.#wanted.set(attempt.id, { job: attempt.job, epoch: epochOf(term), member });
    } else if (name === killAttempt.name || name === releaseAttempt.name) {
      const { id, isUsed } = JSON.parse(json);
      if (!isUsed) this.noteGivenUp(id);
    }
  }

  noteGivenUp(attemptId: string) {
    this.#givenUp.add(attemptId);
  }

  checkDeletion(path: string) {
    const attemptId = basename(dirname(path));
    const wanted = basename(path) === 'runs' && !this.#givenUp.has(attemptId) && this.#wanted.get(attemptId);
    const { member, host } = world.running.machine;
    // A node that has restarted or left has forgotten its attempts, and a recovery ends them all.
    if (!wanted || !member || wanted.member !== member) return;
    const isRecovered = world.machines.some(
      ({ lastMember }) => (lastMember?.status.epoch ?? 0) > wanted.epoch,
    );
    if (!isRecovered && !member.state.jobs.isOver(wanted.job))
      world.fail('local runs stay', `${host} deleted ${path}, which ${wanted.job} may still read.`);
  }
}

export function hookExecutorChecks() {
  const { finish } = TaskIo.prototype;
  TaskIo.prototype.finish = async function (assignment, outcome) {
    if (outcome.state !== 'failed') return finish.call(this, assignment, outcome);
    world.executorChecks.noteGivenUp(assignment.attempt.id);
    const mayTakeRoom = assignment.isLastResort && outcome.failure.isDiskFull;
    const endRequest = mayTakeRoom ? world.trashChecks.noteScratchRequest() : undefined;
    return finish.call(this, assignment, outcome).finally(endRequest);
  };
}
