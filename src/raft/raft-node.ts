// One replica of a Raft group. It connects the pure state machine to the clock, the log's thread and the owner's
// network.

import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { causeOf, NewerReleaseError, OperationError, UsageError } from '../base/index.ts';
import { Applier } from './applier.ts';
import { Consensus } from './consensus.ts';
import { DamagedLogError, isDamage, isFromNewerRelease, NotLeaderError } from './errors.ts';
import { MAX_NAME_LENGTH, type Message } from './messages.ts';
import {
  type Effects,
  type Event,
  type PieceEnvelope,
  type Request,
  withText,
  type Write,
} from './protocol.ts';
import { DEFAULT_SETTINGS } from './settings.ts';
import { LogStore } from './store.ts';
import type { ProposeOptions, RaftOptions, RaftPeer, RaftStatus } from './types.ts';

export class RaftNode<Command, Result> {
  readonly #options: RaftOptions<Command, Result>;
  readonly #store: LogStore;
  readonly #consensus: Consensus;
  readonly #requests = new Map<number, PromiseWithResolvers<unknown>>();
  readonly #timer = setTimeout(() => this.#schedule(), DEFAULT_SETTINGS.tickMs);
  #events: Event[] = [];
  #lastCallId = 0;
  #writing: Promise<void> | undefined;
  #isScheduled = false;
  #reportedStatus = '';
  /** Why requests are refused, once the replica has stopped. */
  #stopReason: Error | undefined;
  #closing: Promise<void> | undefined;

  /** Resolves when the machine holds all that was known to be committed. No callback comes before that. */
  static async open<Command, Result>(
    options: RaftOptions<Command, Result>,
  ): Promise<RaftNode<Command, Result>> {
    const store = new LogStore(options.path);
    try {
      return new RaftNode(options, store, await load(options, store));
    } catch (cause) {
      await store.close();
      if (isFromNewerRelease(cause))
        throw new UsageError(`Cannot open the log ${options.path}. ${causeOf(cause)}`, { cause });
      const Failure = isDamage(cause) ? DamagedLogError : OperationError;
      throw new Failure(`Cannot open the log ${options.path}: ${causeOf(cause)}.`, { cause });
    }
  }

  private constructor(options: RaftOptions<Command, Result>, store: LogStore, consensus: Consensus) {
    this.#options = options;
    this.#store = store;
    this.#consensus = consensus;
  }

  status(): RaftStatus {
    const status = this.#consensus.status();
    return this.#stopReason ? { ...status, role: 'follower', leaderId: undefined, isCurrent: false } : status;
  }

  /** Starts a new group, in epoch 1, with this node as its only voter. Resolves when the commands are applied. */
  found(firstCommands: Command[]): Promise<void> {
    return this.#begin(undefined, firstCommands);
  }

  /** Makes this node's whole log the truth, and this node the only voter of a later epoch. */
  recover(epoch: number, firstCommands: Command[]): Promise<void> {
    return this.#begin(epoch, firstCommands);
  }

  receive(from: string, message: Message): void {
    this.#enqueue({ type: 'message', from, message });
  }

  /** The list must name every node that follows the log, this one included. */
  setPeers(peers: RaftPeer[]): void {
    this.#enqueue({ type: 'peers', peers });
  }

  /** Resolves when the command is committed and applied. Only a leader accepts it. */
  async propose(command: Command, { requestId, copies, signal }: ProposeOptions = {}): Promise<Result> {
    if (requestId !== undefined && requestId.length > MAX_NAME_LENGTH) {
      throw new OperationError(`A request id may have up to ${MAX_NAME_LENGTH} characters.`);
    }
    const json = JSON.stringify(command);
    return this.#request((callId) => ({ type: 'propose', callId, json, requestId, copies }), signal);
  }

  /** Once this resolves, the machine holds every write that was acknowledged before the call. */
  confirmLeadership(): Promise<void> {
    return this.#request((callId) => ({ type: 'confirm', callId }));
  }

  /** Replaces the applied entries with a snapshot now, and gives the space back to the disk. Any replica can. */
  async compact(): Promise<void> {
    await this.#request((callId) => ({ type: 'compact', callId }));
    try {
      await this.#store.shrink();
    } catch (cause) {
      this.#failOnDisk('write', cause);
      throw this.#stopReason;
    }
  }

  /** Resolves when `to`, or else the best other node, leads. */
  transferLeadership(to?: string): Promise<void> {
    return this.#request((callId) => ({ type: 'transfer', callId, to }));
  }

  /** Unanswered requests fail with `NotLeaderError`. Afterwards the log's files may be deleted. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    // With its commit index saved, a replica that has met a newer release's entry stops there as soon as it opens.
    const mayWrite = !this.#stopReason || isFromNewerRelease(this.#stopReason);
    this.#end(new NotLeaderError());
    try {
      await this.#writing;
      const write = mayWrite && this.#consensus.lastWrite();
      if (write) await this.#store.write(write);
    } finally {
      await this.#store.close();
    }
  }

  #begin(epoch: number | undefined, firstCommands: Command[]): Promise<void> {
    const commands = firstCommands.map((command) => JSON.stringify(command));
    return this.#request((callId) => ({ type: 'begin', callId, epoch, nonce: randomUUID(), commands }));
  }

  async #request<Answer>(describe: (callId: number) => Request, signal?: AbortSignal): Promise<Answer> {
    signal?.throwIfAborted();
    if (this.#stopReason) throw this.#stopReason;
    const callId = ++this.#lastCallId;
    const pending = Promise.withResolvers<unknown>();
    const abort = (): void => pending.reject(signal?.reason);
    signal?.addEventListener('abort', abort);
    this.#requests.set(callId, pending);
    this.#enqueue(describe(callId));
    try {
      return (await pending.promise) as Answer;
    } finally {
      signal?.removeEventListener('abort', abort);
      this.#requests.delete(callId);
    }
  }

  #enqueue(event: Event): void {
    if (this.#stopReason) return;
    this.#events.push(event);
    this.#schedule();
  }

  /** The step runs after the event loop's I/O, so that every message that has arrived is counted before any timeout. */
  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      if (this.#stopReason) return;
      try {
        this.#applyEffects(this.#consensus.step(this.#events.splice(0), performance.now()));
      } catch (cause) {
        this.#fail('The replicated log has failed', cause);
      }
    });
  }

  #applyEffects({ write, messages, pieces, logLines, outcomes, wakeAfterMs }: Effects): void {
    this.#timer.refresh();
    if (wakeAfterMs === 0) this.#schedule();
    if (write) this.#writing = this.#write(write);
    for (const { to, message } of messages) this.#options.send(to, message);
    for (const piece of pieces) this.#sendPiece(piece).catch((cause) => this.#failOnDisk('read', cause));
    for (const { level, text } of logLines) this.#options.log[level](text);
    for (const outcome of outcomes) {
      const pending = this.#requests.get(outcome.callId);
      if ('error' in outcome) pending?.reject(outcome.error);
      else pending?.resolve(outcome.result);
    }
    const { role, leaderId, term, epoch, voters, appliedIndex, isCurrent } = this.status();
    const status = [role, leaderId, term, epoch, voters, appliedIndex, isCurrent].join();
    if (status === this.#reportedStatus) return;
    this.#reportedStatus = status;
    this.#options.onChange();
  }

  async #write(write: Write): Promise<void> {
    try {
      await this.#store.write(write);
      this.#enqueue({ type: 'written' });
    } catch (cause) {
      // The write is not retried: after a failed fsync the system may have dropped the data, and would report
      // success.
      this.#failOnDisk('write', cause);
    }
  }

  async #sendPiece(piece: PieceEnvelope): Promise<void> {
    const { snapshot, number } = piece.message.body;
    const text = await this.#store.readPiece(snapshot.id, number);
    if (text !== undefined && !this.#stopReason) this.#options.send(piece.to, withText(piece, text));
  }

  #failOnDisk(verb: string, cause: unknown): void {
    this.#fail(`Cannot ${verb} the log ${this.#options.path}`, cause);
  }

  #fail(what: string, cause: unknown): void {
    if (this.#stopReason) return;
    const error =
      cause instanceof NewerReleaseError
        ? cause
        : new OperationError(`${what}: ${causeOf(cause)}.`, { cause });
    this.#end(error);
    this.#options.onFatal(error);
  }

  #end(reason: Error): void {
    this.#stopReason ??= reason;
    clearTimeout(this.#timer);
    this.#events = [];
    for (const pending of this.#requests.values()) pending.reject(reason);
  }
}

async function load(options: RaftOptions<unknown, unknown>, store: LogStore): Promise<Consensus> {
  const { selfId, machine, nameOf = (id) => id } = options;
  const stored = await store.load();
  const applier = new Applier(machine, DEFAULT_SETTINGS);
  if (stored.snapshot) {
    const restoration = applier.startRestore();
    for (let number = 0; number < stored.snapshot.pieceCount; number++)
      restoration.add((await store.readPiece(stored.snapshot.id, number))!);
    restoration.finish(stored.snapshot);
  }
  const settings = DEFAULT_SETTINGS;
  const consensus = new Consensus({ selfId, stored, applier, settings, random: Math.random, nameOf });
  while (consensus.applyCommitted()) await nextTurn();
  return consensus;
}
