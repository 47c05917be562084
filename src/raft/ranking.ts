// The two orders that decide an election: of logs, and of nodes.

import type { RaftPeer } from './types.ts';

interface LogEnd {
  lastTerm: number;
  lastIndex: number;
}

/** Positive if `a` is the more current log of one epoch. */
export function compareLogs(a: LogEnd, b: LogEnd): number {
  return a.lastTerm - b.lastTerm || a.lastIndex - b.lastIndex;
}

export function isWilling(peer: RaftPeer): boolean {
  return peer.mayVote && peer.mayLead;
}

/** The bully order: sorts the node that should lead first. */
export function byPrecedence(a: RaftPeer, b: RaftPeer): number {
  return (
    Number(b.mayVote) - Number(a.mayVote) ||
    Number(b.mayLead) - Number(a.mayLead) ||
    b.rank - a.rank ||
    Number(a.id > b.id) - Number(a.id < b.id)
  );
}
