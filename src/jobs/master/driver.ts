// Connects the conductor of the running job to the clock, the executors and the log.

import { setTimeout as sleep } from 'node:timers/promises';
import { causeOf } from '../../base/index.ts';
import { isLive } from '../../membership/index.ts';
import { isRpcError, type Method } from '../../net/index.ts';
import type { SdfsMember } from '../../sdfs/index.ts';
import {
  HOLDER_MAX_WAIT_MS,
  killAttempt,
  probeInputs,
  releaseAttempt,
  startAttempt,
  watchExecutor,
  type InputFormat,
  type TaskAssignment,
} from '../executor/methods.ts';
import { TICK_INTERVAL_MS } from '../scheduling/scheduler.ts';
import type { Conductor } from './conductor.ts';
import type { ConductorEffect, ConductorEvent } from './effects.ts';
import type { MasterHost } from './host.ts';
import type { JobCommand } from './queue/records.ts';

/** Outcomes come at once. Progress comes this often. */
const WATCH_WAIT_MS = 250;
const RETRY_MS = 250;
/** Membership notices a dead node much sooner. This is for one that gossips and does not answer calls. */
const EXECUTOR_TIMEOUT_MS = 15_000;
const FILES_PER_PROBE = 1000;
const PROBE_TIMEOUT_MS = HOLDER_MAX_WAIT_MS + EXECUTOR_TIMEOUT_MS;

export interface Commission {
  host: MasterHost;
  reign: number;
  /** Keeps trying for as long as this node is master. */
  commit(command: JobCommand): Promise<unknown>;
}

/** The time of day as it was at the start, going forward steadily. */
export function steadyNowMs(): number {
  return performance.timeOrigin + performance.now();
}

export class Driver {
  readonly conductor: Conductor;
  readonly #commission: Commission;
  readonly #ticks = setInterval(() => this.#send({ type: 'tick' }), TICK_INTERVAL_MS);
  /** Each is aborted when its member fails or moves. */
  readonly #watches = new Map<string, { member: SdfsMember; ending: AbortController }>();
  #members: readonly SdfsMember[] | undefined;
  #isStopped = false;

  constructor(conductor: Conductor, commission: Commission) {
    this.conductor = conductor;
    this.#commission = commission;
  }

  followMembers(): void {
    const members = this.#commission.host.members();
    if (members === this.#members) return;
    this.#members = members;
    const live = members.filter(isLive);
    for (const [id, { member, ending }] of this.#watches) {
      if (live.some((other) => other.id === id && other.address === member.address)) continue;
      ending.abort();
      this.#watches.delete(id);
      this.#send({ type: 'unreachable', node: id });
    }
    this.#send({ type: 'members', members });
    for (const member of live.filter(({ id }) => !this.#watches.has(id))) {
      const ending = new AbortController();
      this.#watches.set(member.id, { member, ending });
      void this.#watch(member.id, ending.signal);
    }
  }

  /** Calls that are under way end by themselves, which keeps their connections for the next job. */
  stop(): void {
    this.#isStopped = true;
    clearInterval(this.#ticks);
  }

  #send(event: ConductorEvent): void {
    const { host } = this.#commission;
    const { job } = this.conductor;
    if (this.#isStopped || host.queue.active !== job) return;
    try {
      for (const effect of this.conductor.step(event, steadyNowMs())) this.#perform(effect);
    } catch (error) {
      // The next master would meet the same fault, so it must cost the job and not the node.
      this.stop();
      host.log.error(`${job.id}: ${(error as Error).stack}`);
      const message = `The master could not go on with it: ${causeOf(error)}.`;
      this.#commit({ type: 'jobs.fail', job: job.id, nowMs: Date.now(), attempts: [], error: message });
    }
  }

  #perform(effect: ConductorEffect): void {
    const { host, reign } = this.#commission;
    const ignore = (): void => undefined;
    switch (effect.type) {
      case 'start':
        return void this.#start(effect.node, effect.order);
      case 'kill':
        return void this.#insist(effect.node, killAttempt, { term: reign, id: effect.id }).catch(ignore);
      case 'release':
        return void this.#call(effect.node, releaseAttempt, {
          term: reign,
          id: effect.id,
          isUsed: effect.isUsed,
        }).catch(ignore);
      case 'probe':
        return void this.#probe(effect);
      case 'commit':
        return this.#commit(effect.command);
      case 'log':
        return host.log[effect.level](effect.message);
    }
  }

  /** It fails only when the reign is over. */
  #commit(command: JobCommand): void {
    this.#commission.commit(command).then(
      () => this.#send({ type: 'committed' }),
      () => this.stop(),
    );
  }

  async #call<Request, Response>(
    node: string,
    method: Method<Request, Response>,
    request: Request,
    timeoutMs = EXECUTOR_TIMEOUT_MS,
  ): Promise<Response> {
    const watch = this.#watches.get(node);
    if (watch === undefined) throw new Error('its node has failed');
    const options = { signal: watch.ending.signal, timeoutMs };
    return this.#commission.host.rpc.call(watch.member, method, request, options);
  }

  /** One broken connection is no reason to give up on a call that is safe to repeat. */
  #insist<Request>(node: string, method: Method<Request, null>, request: Request): Promise<null> {
    return this.#call(node, method, request).catch((error: unknown) => {
      if (!isRpcError(error, 'unreachable')) throw error;
      return this.#call(node, method, request);
    });
  }

  async #watch(node: string, signal: AbortSignal): Promise<void> {
    const { reign } = this.#commission;
    for (let since: string | undefined; !this.#isStopped && !signal.aborted;) {
      const askedMs = steadyNowMs();
      const status = await this.#call(node, watchExecutor, {
        term: reign,
        since,
        waitMs: WATCH_WAIT_MS,
      }).catch(() => undefined);
      if (signal.aborted) return;
      const wasAnswering = since !== undefined;
      since = status?.cursor;
      if (status) this.#send({ type: 'status', node, status, askedMs });
      else if (!wasAnswering) {
        this.#send({ type: 'unreachable', node });
        await sleep(RETRY_MS, undefined, { ref: false });
      }
    }
  }

  async #start(node: string, order: TaskAssignment): Promise<void> {
    const { id, task } = order.attempt;
    try {
      await this.#insist(node, startAttempt, { term: this.#commission.reign, assignment: order });
      this.#send({ type: 'started', id });
    } catch (error) {
      if (!isRpcError(error, 'bad-request', 'failed')) {
        // The watch finds out whether the executor has it.
        return this.#send({ type: 'started', id });
      }
      const isFinal = error.code === 'bad-request';
      const advice = isFinal ? ' If it has too many files or runs, ask for more tasks.' : '';
      this.#send({
        type: 'refused',
        id,
        message: `${task} could not be started. ${error.message}${advice}`,
        isFinal,
      });
    }
  }

  /** Files that no node can probe go uncut, and their tasks report what is wrong. */
  async #probe({ nodes, files, encoding }: Extract<ConductorEffect, { type: 'probe' }>): Promise<void> {
    const formats: (InputFormat | null)[] = [];
    for (const node of nodes) {
      while (formats.length < files.length && !this.#isStopped) {
        const request = {
          files: files.slice(formats.length, formats.length + FILES_PER_PROBE),
          encoding,
        };
        const found = await this.#call(node, probeInputs, request, PROBE_TIMEOUT_MS).catch(() => undefined);
        if (found === undefined) break;
        formats.push(...found);
      }
    }
    this.#send({ type: 'probed', formats });
  }
}
