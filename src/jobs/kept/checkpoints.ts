// How the checkpoints of a job on a cluster become kept work. Each unfinished task is cut in two where its checkpoint
// ends, and the first half is kept as any finished task is. So nothing that looks after kept work knows of checkpoints.

import type { MapleTask, Piece } from '../../workers/task.ts';
import { CommitTable, recordOf, type Attempt, type TaskCommit } from '../attempts.ts';
import type { SavedProgress } from '../executor/methods.ts';
import type { RunningJob } from '../master/state.ts';
import type { Position } from '../splits.ts';
import type { ScheduledTask } from '../task-set.ts';
import { formOf } from './work.ts';

/** The work on the first `pieceCount` pieces of a task. The Raft log stores it. */
export interface PartialCommit extends TaskCommit {
  pieceCount: number;
  /** Where that work ends. The inputs are counted from the task's first. */
  to: Position;
}

export function checkpointOf(
  { task, phase, index }: ScheduledTask,
  attempt: Attempt,
  { pieceCount, outcome }: SavedProgress,
  nowMs: number,
): PartialCommit {
  const { pieces } = task as MapleTask;
  const endedInputs = pieces.slice(1, pieceCount + 1).filter(({ start }) => start === 0).length;
  return {
    phase,
    index,
    revision: attempt.revision,
    attempt: recordOf(attempt, 'succeeded', nowMs),
    outcome,
    form: formOf(task, outcome.checksum !== undefined),
    pieceCount,
    to: [endedInputs, (pieces[pieceCount] as Piece).start],
  };
}

/** The commits of a scan do not fit the new cuts, and are left out. A job with unfinished maples scans again anyway. */
export function withCheckpoints(job: RunningJob, checkpoints: PartialCommit[]): RunningJob {
  const open = checkpoints.filter(({ phase, index }) => !job.commits.ofPhase(phase).has(index));
  if (open[0] === undefined || job.layout === undefined) return job;
  const finished = job.commits.ofPhase(open[0].phase);
  const unfinished = new Map(open.map((checkpoint) => [checkpoint.index, checkpoint]));
  const cuts: Position[] = [];
  const commits = new CommitTable();
  for (const [index, cut] of job.layout.cuts.entries()) {
    const checkpoint = unfinished.get(index);
    const commit = checkpoint ?? finished.get(index);
    if (commit) commits.add({ ...commit, index: cuts.length });
    cuts.push(cut);
    if (checkpoint) cuts.push([cut[0] + checkpoint.to[0], checkpoint.to[1]]);
  }
  return { ...job, layout: { ...job.layout, cuts }, commits };
}
