// The attempts of the running job as its master knows them: those that are live, and those that have ended and
// wait to be written to the log. Each assignment and end is also a sentence in the node's log.

import { formatDuration } from '../../base/index.ts';
import type { Heartbeat } from '../../workers/index.ts';
import type { AttemptOutcome, Succeeded, AttemptId } from '../executor/methods.ts';
import type { AttemptState } from '../cluster/methods.ts';
import type { PhaseKind } from '../plan.ts';
import type { Emit } from './effects.ts';
import type { AttemptRecord, TaskCommit } from './queue/records.ts';

const MAX_ERROR_CHARACTERS = 500;

export interface Live {
  ticket: AttemptId;
  nodeId: string;
  address: string;
  phase: PhaseKind;
  startedMs: number;
  inputBytes?: number | undefined;
  /** When its executor was known to have it. An answer to an earlier question may leave it out. */
  confirmedMs: number;
  heartbeat?: Heartbeat | undefined;
  outcome?: AttemptOutcome | undefined;
}

interface Past {
  lastAttempt: number;
  failedOn: readonly string[];
}

export interface Batch {
  commits: TaskCommit[];
  attempts: AttemptRecord[];
}

export function recordOf(live: Live, state: AttemptState, endedMs?: number, error?: string): AttemptRecord {
  const { ticket, nodeId, address: node, phase, startedMs, inputBytes } = live;
  const { id, task, number } = ticket;
  return {
    id,
    task,
    phase,
    number,
    nodeId,
    node,
    state,
    startedMs,
    endedMs,
    inputBytes,
    error: error?.slice(0, MAX_ERROR_CHARACTERS),
  };
}

export class Ledger {
  /** By attempt id. */
  readonly live = new Map<string, Live>();
  /** By attempt id: those that won, until the log has taken or refused them. */
  readonly committing = new Map<string, TaskCommit>();
  retryCount = 0;
  readonly #emit: Emit;
  readonly #inheritedIds: Set<string>;
  readonly #past = new Map<string, Past>();
  readonly #endStates = new Map<string, AttemptState>();
  readonly #byNode = new Map<string, Set<Live>>();
  #unwritten: Batch = { commits: [], attempts: [] };

  constructor(logged: readonly AttemptRecord[], emit: Emit) {
    this.#emit = emit;
    this.#inheritedIds = new Set(logged.map(({ id }) => id));
    for (const record of logged) this.#remember(record);
  }

  pastOf(task: string): Past | undefined {
    return this.#past.get(task);
  }

  hasEnded(id: string): boolean {
    return this.#endStates.has(id);
  }

  hasWon(id: string): boolean {
    return this.#endStates.get(id) === 'succeeded';
  }

  /** An earlier master's times are of another clock, and cannot be compared with this one's. */
  endedBefore({ id, endedMs = 0 }: AttemptRecord, { startedMs }: Live): boolean {
    return this.#inheritedIds.has(id) || endedMs <= startedMs;
  }

  liveOn(nodeId: string): Live[] {
    return [...(this.#byNode.get(nodeId) ?? [])];
  }

  add(live: Live): void {
    this.live.set(live.ticket.id, live);
    this.#byNode.set(live.nodeId, (this.#byNode.get(live.nodeId) ?? new Set<Live>()).add(live));
  }

  /** Its executor is told to let go of it. */
  end(live: Live, state: AttemptState, nowMs: number, error?: string, isRetried?: boolean): void {
    this.#unwritten.attempts.push(this.#close(live, { ...recordOf(live, state, nowMs, error), isRetried }));
    this.#emit({ type: 'release', node: live.nodeId, id: live.ticket.id, isUsed: false });
  }

  commit(live: Live, place: { phase: number; index: number }, nowMs: number): TaskCommit {
    const attempt = this.#close(live, recordOf(live, 'succeeded', nowMs));
    const commit = { ...place, revision: live.ticket.revision, attempt, outcome: live.outcome as Succeeded };
    this.committing.set(attempt.id, commit);
    this.#unwritten.commits.push(commit);
    return commit;
  }

  /** What has not been handed to the log yet. */
  take(): Batch {
    const batch = this.#unwritten;
    this.#unwritten = { commits: [], attempts: [] };
    return batch;
  }

  /** The attempts that the log does not have yet, as people should see them. */
  unlogged(): AttemptRecord[] {
    const won = [...this.committing.values()].map(({ attempt }) => ({
      ...attempt,
      state: 'running' as const,
      endedMs: undefined,
    }));
    return [
      ...this.#unwritten.attempts,
      ...won,
      ...[...this.live.values()].map((live) => ({
        ...recordOf(live, 'running'),
        status: live.heartbeat?.status?.slice(0, MAX_ERROR_CHARACTERS),
      })),
    ];
  }

  #close(live: Live, record: AttemptRecord): AttemptRecord {
    const { id, task, number, node, state, startedMs, endedMs = startedMs, error } = record;
    this.live.delete(id);
    this.#byNode.get(live.nodeId)?.delete(live);
    this.#remember(record);
    const verb = state === 'killed' || state === 'lost' ? `was ${state}` : state;
    const sentence = `${live.ticket.job}: ${task} (attempt ${number}) ${verb} on ${node} after ${formatDuration(endedMs - startedMs)}.`;
    this.#emit({
      type: 'log',
      level: error ? 'warn' : 'info',
      message: error ? `${sentence} ${error}` : sentence,
    });
    return record;
  }

  #remember({ id, task, number, state, nodeId, isRetried }: AttemptRecord): void {
    const { lastAttempt, failedOn } = this.#past.get(task) ?? { lastAttempt: 0, failedOn: [] };
    this.#past.set(task, {
      lastAttempt: Math.max(lastAttempt, number),
      failedOn: state === 'failed' ? [...failedOn, nodeId] : failedOn,
    });
    this.#endStates.set(id, state);
    if (isRetried) this.retryCount++;
  }
}
