// When a new node may found a cluster unasked. A listed node that is silent may hold a cluster's data, and a second
// cluster beside that one would take writes and look healthy. So every listed node must first answer that it is new.

import { NO_CLUSTER_STATUS, OperationError, USAGE_STATUS, causeOf } from '../base/index.ts';
import {
  HOW_TO_MERGE,
  describeOtherClusters,
  type NodeDescription,
  type Outcome,
  type Standing,
} from '../client/index.ts';
import { RpcError, isRpcError, normalizeAddress } from '../net/index.ts';
import type { Affiliation } from './lifecycle.ts';
import type { Surroundings } from './node.ts';
import { survey, type Sighting } from './discovery.ts';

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

// How a node finds its cluster: by the `join` command, or by itself from the addresses of its configuration.

/** Some cluster is there, which this node is kept out of. */
function isShutOut(error: unknown): error is RpcError {
  return isRpcError(error, 'wrong-secret', 'wrong-protocol');
}

function whyNot({ address, node, error }: Sighting): string {
  return node ? `The node at ${address} is in no cluster yet.` : causeOf(error);
}

export class Joining {
  readonly #node: Surroundings;
  readonly #affiliation: Affiliation;
  /** Why the last round of looking left the node outside any cluster. */
  #complaint: string | undefined;
  /** What its place in its own list makes it, once a round has found that place. */
  #listedStanding: Standing;

  constructor(node: Surroundings, affiliation: Affiliation) {
    this.#node = node;
    this.#affiliation = affiliation;
    this.#listedStanding = node.config.introducer ? 'starting' : 'new';
  }

  get standing(): Standing {
    const { services, isEntering, formerPeers } = this.#affiliation;
    if (services) return 'member';
    if (isEntering) return 'starting';
    return formerPeers ? 'left' : this.#listedStanding;
  }

  /** The answer to a command that needs a cluster. A node that may find one at any moment has callers wait as for an election. */
  refusal(): RpcError {
    const { address, config, folder } = this.#node;
    const isLooking =
      !this.#affiliation.formerPeers &&
      (folder.admission !== undefined || config.introducer || config.join.length > 0);
    const advice = 'Join one with `join HOST:PORT`, or found one with `introducer`.';
    const message = isLooking
      ? `${address} is in no cluster yet. ${this.#complaint ?? 'It is still starting.'}`
      : `${address} is in no cluster. ${advice}`;
    const data = { isWaitingToFound: isFounder(this.standing) };
    return new RpcError(isLooking ? 'no-master' : 'not-member', message, {
      exitStatus: NO_CLUSTER_STATUS,
      data,
    });
  }

  async command(address: string | undefined): Promise<Outcome> {
    const { services, formerPeers = [] } = this.#affiliation;
    const ownId = services?.seat.admission.clusterId;
    const already = {
      changed: false,
      message: `${this.#node.address} is a member of cluster ${ownId} already.`,
    };
    if (services && address === undefined) {
      const { otherClusters } = services.seat;
      if (otherClusters.length === 0) return already;
      throw new OperationError(`${describeOtherClusters(otherClusters)} ${HOW_TO_MERGE}`);
    }
    const listed =
      address === undefined ? [...this.#node.config.join, ...formerPeers] : [normalizeAddress(address)];
    const sightings = await survey(this.#node, listed);
    const [first] = sightings;
    if (services) {
      if (isShutOut(first?.error)) throw first.error;
      if (!first?.node?.cluster || first.node.cluster.id === ownId) return already;
      // The last member of a cluster that has files cannot leave it.
      const mayLeave = services.isAloneAndEmpty() || services.seat.view.members().length > 1;
      const advice = mayLeave
        ? `To move only this node there, \`leave\` first. ${HOW_TO_MERGE}`
        : HOW_TO_MERGE;
      throw new OperationError(`${first.address} is in another cluster, ${first.node.cluster.id}. ${advice}`);
    }
    const changed = await this.#joinAny(sightings);
    const clusterId = this.#affiliation.services?.seat.admission.clusterId;
    return { changed, message: `${this.#node.address} is a member of cluster ${clusterId} now.` };
  }

  /** One round of looking. Its failures are shown once each, not at every round. */
  async seek(): Promise<void> {
    const { services, formerPeers } = this.#affiliation;
    const { join, introducer } = this.#node.config;
    if (formerPeers || (services && !services.isAloneAndEmpty())) return;
    const sightings = await survey(this.#node, join);
    const others = sightings.filter((sighting) => !this.#isSelf(sighting));
    const hasCluster = others.some(({ node, error }) => node?.cluster ?? isShutOut(error));
    if (introducer)
      this.#listedStanding = standingAt(sightings.findIndex((sighting) => this.#isSelf(sighting)));
    try {
      if (!hasCluster && isFounder(this.standing)) return await this.#foundUnlessWaiting(others);
      if (hasCluster || (!services && others.length > 0)) await this.#joinAny(others);
    } catch (error) {
      this.#complain(`Cannot join yet, and will keep trying. ${causeOf(error)}`);
    }
  }

  async #foundUnlessWaiting(others: Sighting[]): Promise<void> {
    const { address, folder } = this.#node;
    const reason = reasonToWait({ address, nodeId: folder.id, standing: this.standing }, others);
    if (reason === undefined) await this.#affiliation.found();
    else this.#complain(reason);
  }

  #complain(complaint: string): void {
    if (complaint !== this.#complaint) this.#node.announce(complaint, 'warn');
    this.#complaint = complaint;
  }

  /** A cloned machine has the same id, and a shared `advertise` gives the same address. Both must be told so. */
  #isSelf({ address, node }: Sighting): boolean {
    const { folder, address: own } = this.#node;
    return node ? node.nodeId === folder.id && node.address === own : address === own;
  }

  async #joinAny(sightings: Sighting[]): Promise<boolean> {
    const others = sightings.filter((sighting) => !this.#isSelf(sighting));
    if (others.length === 0) {
      const cause = sightings.length > 0 ? 'A node cannot join itself. ' : '';
      throw new RpcError('bad-request', `${cause}Name a member to join, as in: join 10.0.0.5:7400`, {
        exitStatus: USAGE_STATUS,
      });
    }
    let refusal: unknown;
    for (const { address } of others.filter(({ node }) => node?.cluster)) {
      try {
        return await this.#affiliation.join(address);
      } catch (error) {
        refusal ??= error;
      }
    }
    refusal ??= others.find(({ error }) => isShutOut(error))?.error;
    throw refusal instanceof Error
      ? refusal
      : new RpcError('no-cluster', others.map(whyNot).join(' '), { exitStatus: NO_CLUSTER_STATUS });
  }
}
