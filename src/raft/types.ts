// What the owner of a replica gives it and gets from it.

import type { Log } from '../base/index.ts';
import type { Message } from './messages.ts';

export interface EntryPosition {
  index: number;
  /** The epoch in which the entry was written. A group is founded in epoch 1. */
  epoch: number;
}

/** Takes a snapshot's chunks in order. The state in use must not change before `finish`, which may never come. */
export interface Restoration {
  add(chunk: string): void;
  finish(): void;
}

/** Deterministic state that the log's commands change. Commands and results are JSON values. */
export interface StateMachine<Command, Result> {
  /** It throws `NewerReleaseError` for a command that it does not know, as a restoration does for such a chunk. */
  apply(command: Command, position: EntryPosition): Result;
  /** Chunks of the state as it is at the call. Commands go on being applied while they are read. */
  snapshot(): Iterable<string>;
  /** Builds a replacement for the whole state, in steps so that a large one does not block the thread. */
  startRestore(): Restoration;
}

/** A node that follows the log. */
export interface RaftPeer {
  id: string;
  /** Of the live voters whose logs are current, the highest rank is elected. */
  rank: number;
  isLive: boolean;
  /** False asks for the node's vote to be taken away. A leader hands over first. */
  mayVote: boolean;
  /** False makes the node lead only when no other can, and only until another can. */
  mayLead: boolean;
}

export type Role = 'follower' | 'candidate' | 'leader';

/** How far a log goes. Two logs are compared by these fields, in this order. */
export interface LogPosition {
  /** It is lower than `epoch` while a replica that has heard of a recovery waits to be refilled. */
  logEpoch: number;
  lastTerm: number;
  lastIndex: number;
}

export interface RaftStatus extends LogPosition {
  role: Role;
  leaderId: string | undefined;
  term: number;
  /** The newest epoch heard of; 0 in a replica that belongs to no group yet. */
  epoch: number;
  voters: string[];
  commitIndex: number;
  appliedIndex: number;
  /** Whether the replica has applied all that a leader has called committed since it was opened. */
  isCurrent: boolean;
}

export interface ProposeOptions {
  /** A repeated id is applied once, and gives the first result. */
  requestId?: string;
  /** Also wait until this many nodes have fsynced the entry, or all live ones if they are fewer. */
  copies?: number;
  /** Ends the wait. The command may still be applied. */
  signal?: AbortSignal;
}

export interface RaftOptions<Command, Result> {
  /** The SQLite file. Its folder must exist. */
  path: string;
  /** A node whose file was deleted must take a new id, because the group counts on the old id's votes and copies. */
  selfId: string;
  machine: StateMachine<Command, Result>;
  /** It must not throw. Messages may be lost, repeated or reordered. */
  send(to: string, message: Message): void;
  log: Log;
  /** What the node log calls a node. */
  nameOf?(id: string): string;
  /** The status has changed. If the peers come from the machine's state, call `setPeers` from here. */
  onChange(): void;
  /** The replica has stopped for good, as it does when a write fails. */
  onFatal(error: Error): void;
}
