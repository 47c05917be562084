// Decides, on the main thread, which of a node's kept runs are deleted. It goes by the node's own copy of the Raft log,
// so a node that was down deletes what was dropped meanwhile as it catches up.

import { epochOf } from '../../raft/leader-term.ts';
import type { TaskIoLink } from './task-io-link.ts';

/** What the node's copy of the Raft log says. */
export interface RunRecords {
  /** A job that the copy has not heard of yet is not over. */
  isOver(job: string): boolean;
  keepsRun(attemptId: string): boolean;
  /** `drops` changes whenever `keepsRun` may have turned false. `epoch` is that of the entries applied so far. */
  marks(): { endedJobs: number; drops: unknown; epoch: number };
}

export class RunSweeper {
  readonly #taskIo: TaskIoLink;
  readonly #records: RunRecords;
  /** Only these need a look when a job ends, so that the cost of a job does not grow with the work that is kept. */
  readonly #undecidedIds = new Set<string>();
  readonly #keptIds = new Set<string>();
  #marks: ReturnType<RunRecords['marks']> | undefined;

  constructor(taskIo: TaskIoLink, records: RunRecords) {
    this.#taskIo = taskIo;
    this.#records = records;
  }

  /** Takes note of attempts that have left runs on this node. */
  add(attemptIds: string[]): void {
    for (const id of attemptIds) this.#undecidedIds.add(id);
    this.#sweep(attemptIds);
  }

  /** Call it whenever entries have been applied. */
  follow(): void {
    const before = this.#marks;
    const { endedJobs, drops, epoch } = this.#records.marks();
    this.#marks = { endedJobs, drops, epoch };
    if (drops !== before?.drops) this.#sweep(this.#keptIds);
    if (endedJobs !== before?.endedJobs || epoch !== before.epoch) this.#sweep(this.#undecidedIds);
  }

  #sweep(attemptIds: Iterable<string>): void {
    const { epoch } = this.#records.marks();
    const unwanted: string[] = [];
    for (const id of attemptIds) {
      const isKept = this.#records.keepsRun(id);
      if (!isKept && this.#mayBeRunning(id, epoch)) continue;
      this.#undecidedIds.delete(id);
      if (isKept) {
        this.#keptIds.add(id);
      } else {
        this.#keptIds.delete(id);
        unwanted.push(id);
      }
    }
    if (unwanted.length > 0) void this.#taskIo.call('dropRuns', [unwanted]);
  }

  /** A recovery may have dropped the attempt's job from the log, and then that job never ends. */
  #mayBeRunning(attemptId: string, epoch: number): boolean {
    const [job = '', term] = attemptId.split('.');
    return !this.#records.isOver(job) && epochOf(Number(term)) >= epoch;
  }
}
