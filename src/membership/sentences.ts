// What the log says about membership.

import type { Refusal } from './effects.ts';
import type { Claim, MemberState } from './member.ts';
import type { Message } from './messages.ts';

const ENTERED: Record<MemberState, string> = {
  alive: 'is alive again',
  suspect: 'is suspect: it has fallen silent',
  failed: 'has failed',
  left: 'has left the cluster',
};

function named({ address, id }: Claim): string {
  return `Member ${address} (id ${id})`;
}

/** Nothing, if only the incarnation changed. */
export function describeChange(claim: Claim, previous: Claim | undefined): string | undefined {
  if (!previous) return `${named(claim)} has joined the cluster.`;
  const facts: string[] = [];
  if (claim.address !== previous.address) facts.push(`has moved from ${previous.address}`);
  if (claim.number !== previous.number) facts.push(`is now number ${claim.number}`);
  if (claim.state !== previous.state) facts.push(ENTERED[claim.state]);
  return facts.length === 0 ? undefined : `${named(claim)} ${facts.join(' and ')}.`;
}

export function describeRemoval(claim: Claim): string {
  return `${named(claim)} was removed from the member list.`;
}

export function describeRefutation(claim: Claim, self: Claim): string {
  const state = claim.state === 'alive' ? 'it was before its restart' : claim.state;
  const listing = claim.address === self.address ? state : `${state}, at ${claim.address}`;
  return `This node was listed as ${listing}, and has announced that it is alive at ${self.address}.`;
}

export function describeRefusal(reason: Refusal, { cluster, epoch, from, to }: Message): string {
  switch (reason) {
    case 'other-cluster':
      return `Ignored ${from.address}: it belongs to another cluster (id ${cluster}) that has the same secret.`;
    case 'other-receiver':
      return `Ignored a datagram from ${from.address}: it is for node ${to.id}, which had this address before.`;
    case 'forgotten':
      return `Ignored ${from.address} (id ${from.id}): it was removed from the cluster, and has to join again.`;
    case 'older-epoch':
      return `Ignored ${from.address} (id ${from.id}): it is still in epoch ${epoch}, from before a recovery.`;
    case 'same-id':
      return `Another node seems to use this node's id, ${to.id}. If a data folder was copied, empty the copy.`;
  }
}
