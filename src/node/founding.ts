// When a new node may found a cluster unasked. A listed node that is silent may hold a cluster's data, and a second
// cluster beside that one would take writes and look healthy. So every listed node must first answer that it is new.

import { causeOf } from '../base/index.ts';
import type { NodeDescription, Standing } from '../client/index.ts';
import type { Sighting } from './survey.ts';

type Candidate = Pick<NodeDescription, 'address' | 'nodeId' | 'standing'>;

/** One configuration serves every machine, so of the nodes in the list only the first founds. */
export function standingAt(placeInList: number): Standing {
  if (placeInList < 0) return 'unlisted-founder';
  return placeInList === 0 ? 'founder' : 'new';
}

export function isFounder(standing: Standing): boolean {
  return standing === 'founder' || standing === 'unlisted-founder';
}

/** Lists that differ can make several founders. Any two of them agree on which goes first. */
function precedes(one: Candidate, other: Candidate): boolean {
  if (one.standing !== other.standing) return one.standing === 'founder';
  return `${one.address} ${one.nodeId}` < `${other.address} ${other.nodeId}`;
}

function obstacleOf(self: Candidate, { address, node, error }: Sighting): string | undefined {
  if (!node) return causeOf(error);
  switch (node.standing) {
    case 'member':
      return `The node at ${address} is in a cluster.`;
    case 'starting':
      return `The node at ${address} is still starting.`;
    case 'left':
      return `The node at ${address} has left a cluster, which may still exist.`;
    case 'new':
      return undefined;
    case 'founder':
    case 'unlisted-founder':
      return precedes(node, self) ? `The node at ${address} is to found the cluster.` : undefined;
  }
}

/** Why a founder must wait for `others`, the rest of its list, or undefined if it need not. */
export function reasonToWait(self: Candidate, others: Sighting[]): string | undefined {
  const obstacles = others.flatMap((other) => obstacleOf(self, other) ?? []);
  if (obstacles.length === 0) return undefined;
  return (
    `This node founds a cluster only when every node on its list has answered as new. ${obstacles.join(' ')} ` +
    'Start the listed nodes. If none of them holds any data, `introducer` founds one at once.'
  );
}
