// The master's calls to the executors of the live members. It watches each of them, and turns their answers into
// events for the scheduler.

import { setTimeout as sleep } from 'node:timers/promises';
import { isRpcError, type Method } from '../../net/method.ts';
import type { RpcClient } from '../../net/rpc-client.ts';
import { slicesOf } from '../../sdfs/batches.ts';
import type { TaskCommit } from '../attempts.ts';
import {
  HOLDER_MAX_WAIT_MS,
  MAX_RUNS_PER_CALL,
  hasRuns,
  killAttempt,
  probeInputs,
  releaseAttempt,
  startAttempt,
  watchExecutor,
  widenAttempt,
  type InputFormat,
  type ProbedFile,
  type TaskAssignment,
} from '../executor/methods.ts';
import type { SchedulerEvent } from '../scheduler.ts';
import type { Worker } from '../worker-set.ts';

/** An executor answers at once when an attempt ends, and otherwise after this long, with its attempts' progress. */
const WATCH_WAIT_MS = 250;
const WATCH_RETRY_MS = 250;
/** Membership notices a dead node much sooner. This is for a node that gossips and does not answer calls. */
const CALL_TIMEOUT_MS = 15_000;
const FILES_PER_PROBE = 1000;
/** A job waits this long for a live member that has its kept runs and has not answered yet. */
const SLOW_HOLDER_MS = 3000;
const HOLDER_POLL_MS = 20;

/** The time of day at which this process started, going forward steadily from there. */
export function steadyNowMs(): number {
  return performance.timeOrigin + performance.now();
}

export class Executors {
  readonly #rpc: Pick<RpcClient, 'call'>;
  readonly #term: number;
  readonly #send: (event: SchedulerEvent) => void;
  /** A watch is aborted when its member fails or moves. */
  readonly #watches = new Map<string, { member: Worker; ending: AbortController }>();
  readonly #answering = new Set<string>();
  #isStopped = false;

  constructor(rpc: Pick<RpcClient, 'call'>, term: number, send: (event: SchedulerEvent) => void) {
    this.#rpc = rpc;
    this.#term = term;
    this.#send = send;
  }

  setMembers(members: readonly Worker[]): void {
    for (const [id, { member, ending }] of this.#watches) {
      if (members.some((other) => other.id === id && other.address === member.address)) continue;
      ending.abort();
      this.#watches.delete(id);
      this.#answering.delete(id);
      this.#send({ type: 'unreachable', node: id });
    }
    this.#send({ type: 'members', members });
    for (const member of members.filter(({ id }) => !this.#watches.has(id))) {
      const ending = new AbortController();
      this.#watches.set(member.id, { member, ending });
      void this.#watch(member.id, ending.signal);
    }
  }

  /** Calls that are under way are left to end by themselves, which keeps their connections open for the next job. */
  stop(): void {
    this.#isStopped = true;
  }

  async assign(node: string, assignment: TaskAssignment): Promise<void> {
    const { id, task } = assignment.attempt;
    try {
      await this.#callTwice(node, startAttempt, { term: this.#term, assignment });
    } catch (error) {
      if (isRpcError(error, 'bad-request', 'failed')) {
        const isFinal = error.code === 'bad-request';
        const advice = isFinal ? ' If it has too many files or runs, ask for more tasks.' : '';
        const message = `${task} could not be started. ${error.message}${advice}`;
        return this.#send({ type: 'refused', node, id, message, isFinal });
      }
    }
    // After any other failure, the watch finds out whether the executor has the attempt.
    this.#send({ type: 'assigned', node, id });
  }

  kill(node: string, id: string): void {
    this.#callTwice(node, killAttempt, { term: this.#term, id }).catch(() => undefined);
  }

  widen(node: string, id: string, width: number): void {
    this.#callTwice(node, widenAttempt, { term: this.#term, id, width }).catch(() => undefined);
  }

  release(node: string, id: string, isUsed: boolean): void {
    this.#call(node, releaseAttempt, { term: this.#term, id, isUsed }).catch(() => undefined);
  }

  /** Any of the nodes can answer. Files that none could probe go uncut, and their tasks report what is wrong. */
  async probe(
    nodes: string[],
    files: ProbedFile[],
    encoding: string | undefined,
    isWanted: () => boolean,
  ): Promise<(InputFormat | null)[]> {
    const formats: (InputFormat | null)[] = [];
    const timeoutMs = HOLDER_MAX_WAIT_MS + CALL_TIMEOUT_MS;
    for (const node of nodes) {
      while (formats.length < files.length && !this.#isStopped && isWanted()) {
        const request = { files: files.slice(formats.length, formats.length + FILES_PER_PROBE), encoding };
        const found = await this.#call(node, probeInputs, request, timeoutMs).catch(() => undefined);
        if (found === undefined) break;
        formats.push(...found);
      }
    }
    return formats;
  }

  /** Asks the nodes that made these commits' local runs. It waits for one that is down as long as that `mayReturn`. */
  async findRuns(
    commits: TaskCommit[],
    mayReturn: (node: string) => boolean,
  ): Promise<{ missingIds: string[]; silentIds: string[] }> {
    const missingIds: string[] = [];
    const silentIds: string[] = [];
    const findOn = async ([node, own]: [string, TaskCommit[]]): Promise<void> => {
      let isAnswering = await this.#answersSoon(node, mayReturn);
      for (const slice of slicesOf(own, MAX_RUNS_PER_CALL)) {
        const outputs = slice.map(({ attempt, outcome }) => ({
          attemptId: attempt.id,
          checksum: outcome.checksum ?? '',
        }));
        const found: boolean[] | undefined = isAnswering
          ? await this.#callTwice(node, hasRuns, { outputs }).catch(() => undefined)
          : undefined;
        isAnswering = found !== undefined;
        const lackedIds = outputs.flatMap(({ attemptId }, index) => (found?.[index] ? [] : attemptId));
        (isAnswering ? missingIds : silentIds).push(...lackedIds);
      }
    };
    await Promise.all([...Map.groupBy(commits, ({ attempt }) => attempt.nodeId)].map(findOn));
    return { missingIds, silentIds };
  }

  /** Until a node has answered its watch, the scheduler would take its runs for lost. */
  async #answersSoon(node: string, mayReturn: (node: string) => boolean): Promise<boolean> {
    const endMs = steadyNowMs() + SLOW_HOLDER_MS;
    while (!this.#answering.has(node)) {
      const isSlow = this.#watches.has(node) && steadyNowMs() < endMs;
      if (this.#isStopped || !(isSlow || mayReturn(node))) return false;
      await sleep(HOLDER_POLL_MS, undefined, { ref: false });
    }
    return true;
  }

  /** An executor that has been answering is asked again at once, so that one broken connection costs it no attempt. */
  async #watch(node: string, signal: AbortSignal): Promise<void> {
    let since: string | undefined;
    while (!this.#isStopped && !signal.aborted) {
      const askedMs = steadyNowMs();
      const request = { term: this.#term, since, waitMs: WATCH_WAIT_MS };
      const status = await this.#call(node, watchExecutor, request).catch(() => undefined);
      if (signal.aborted) return;
      const wasAnswering = since !== undefined;
      since = status?.cursor;
      if (status) {
        this.#answering.add(node);
        this.#send({ type: 'status', node, status, askedMs });
      } else if (!wasAnswering) {
        this.#answering.delete(node);
        this.#send({ type: 'unreachable', node });
        await sleep(WATCH_RETRY_MS, undefined, { ref: false });
      }
    }
  }

  async #call<Request, Response>(
    node: string,
    method: Method<Request, Response>,
    request: Request,
    timeoutMs = CALL_TIMEOUT_MS,
  ): Promise<Response> {
    const watch = this.#watches.get(node);
    if (watch === undefined) throw new Error('its node has failed');
    return this.#rpc.call(watch.member, method, request, { signal: watch.ending.signal, timeoutMs });
  }

  /** One broken connection is no reason to give up on a call that is safe to repeat. */
  #callTwice<Request, Response>(
    node: string,
    method: Method<Request, Response>,
    request: Request,
  ): Promise<Response> {
    return this.#call(node, method, request).catch((error: unknown) => {
      if (!isRpcError(error, 'unreachable')) throw error;
      return this.#call(node, method, request);
    });
  }
}
