// Which nodes should vote, and which should lead. The voters tend towards the largest odd number that the live nodes
// allow.

import { DEFAULT_SETTINGS, type Settings } from './settings.ts';
import type { RaftPeer } from './types.ts';

/** A node as the leader sees it. One that is no longer listed has `mayVote` false. */
export interface PeerStatus extends RaftPeer {
  isVoter: boolean;
  /** Whether it has answered lately, and holds nearly all of the log. */
  isReady: boolean;
  /** Whether it is reported dead, and does not answer the leader either. */
  isGone: boolean;
}

export interface VoterChange {
  action: 'add' | 'remove';
  id: string;
}

interface GroupView {
  nodes: PeerStatus[];
  leaderId: string;
  /** The node that leadership is being handed to. It needs a vote, even as the eighth or the second. */
  successorId?: string;
}

type Limits = Pick<Settings, 'minVoters' | 'maxVoters'>;

/** The count is odd, because a group with one more voter would survive no more failures. */
export function voterCountFor(nodeCount: number, maxVoters = DEFAULT_SETTINGS.maxVoters): number {
  const possible = Math.min(nodeCount, maxVoters);
  return possible % 2 === 1 ? possible : possible - 1;
}

export function nextVoterChange(group: GroupView, limits: Limits): VoterChange | undefined {
  // A change that the answering voters could not commit would stop the whole group.
  return wantedChanges(group, limits).find(({ action, id }) => {
    const voters = group.nodes.filter((node) => (node.id === id ? action === 'add' : node.isVoter));
    return voters.filter((node) => node.isReady && node.isLive).length * 2 > voters.length;
  });
}

/** The changes that would be improvements, best first. */
function wantedChanges(
  { nodes, leaderId, successorId }: GroupView,
  { minVoters, maxVoters }: Limits,
): VoterChange[] {
  const ordered = nodes.toSorted((a, b) => Number(b.isReady) - Number(a.isReady) || byPrecedence(a, b));
  const voters = ordered.filter((node) => node.isVoter);
  const spares = ordered.filter((node) => !node.isVoter && node.mayVote && node.isLive && node.isReady);
  const removable = voters.filter(({ id }) => id !== leaderId && id !== successorId).reverse();
  const asked = removable.filter((node) => !node.mayVote);
  const gone = removable.filter((node) => node.isGone);

  const successor = spares.filter(({ id }) => id === successorId);
  if (successor.length > 0) return voters.length < maxVoters ? adding(successor) : removing(removable);

  const isSmallGroup = nodes.filter((node) => node.mayVote).length < minVoters;
  const mayShrink = voters.length > minVoters || isSmallGroup || asked.length > 0;
  if (asked.length > 0 || gone.length > 0) {
    // At the minimum, the replacement comes in before the old voter goes.
    const replacements = voters.length <= minVoters ? adding(spares) : [];
    return [...replacements, ...(mayShrink ? removing([...asked, ...gone]) : []), ...adding(spares)];
  }
  if (successorId !== undefined) return [];
  const target = voterCountFor(voters.length + spares.length, maxVoters);
  if (voters.length < target) return adding(spares);
  return voters.length > target && mayShrink ? removing(removable) : [];
}

function adding(nodes: PeerStatus[]): VoterChange[] {
  return nodes.map(({ id }) => ({ action: 'add', id }));
}

function removing(nodes: PeerStatus[]): VoterChange[] {
  return nodes.map(({ id }) => ({ action: 'remove', id }));
}

export function mayBeLeader(peer: RaftPeer): boolean {
  return peer.mayVote && peer.mayLead;
}

/** The order of the bully algorithm: the node that should lead sorts first. */
export function byPrecedence(a: RaftPeer, b: RaftPeer): number {
  return (
    Number(b.mayVote) - Number(a.mayVote) ||
    Number(b.mayLead) - Number(a.mayLead) ||
    b.rank - a.rank ||
    Number(a.id > b.id) - Number(a.id < b.id)
  );
}
