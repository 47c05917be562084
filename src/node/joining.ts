// How a node finds its cluster: by the `join` command, or by itself from the addresses of its configuration.
//
// A new node may also found a cluster by itself, but only once every listed node has answered that it is new. A
// silent node may hold a cluster's data, and a second cluster beside that one would take writes and look healthy.

import { NO_CLUSTER_STATUS, OperationError, USAGE_STATUS, causeOf } from '../base/index.ts';
import {
  HOW_TO_MERGE,
  describeOtherClusters,
  type MembershipStatus,
  type NodeDescription,
  type Outcome,
} from '../client/cluster-methods.ts';
import { normalizeAddress } from '../net/address.ts';
import { RpcError, isRpcError } from '../net/method.ts';
import { probePeers, type ProbeResult } from './discovery.ts';
import type { Lifecycle } from './lifecycle.ts';
import type { NodeContext } from './node.ts';

type Candidate = Pick<NodeDescription, 'address' | 'nodeId' | 'standing'>;

/** One configuration serves every machine, so of the nodes in the list only the first founds. */
function statusAt(placeInList: number): MembershipStatus {
  if (placeInList < 0) return 'unlisted-founder';
  return placeInList === 0 ? 'founder' : 'new';
}

function isFounder(standing: MembershipStatus): boolean {
  return standing === 'founder' || standing === 'unlisted-founder';
}

/** Lists that differ between machines can make several founders. This order lets any two agree on which goes first. */
function precedes(one: Candidate, other: Candidate): boolean {
  if (one.standing !== other.standing) return one.standing === 'founder';
  return `${one.address} ${one.nodeId}` < `${other.address} ${other.nodeId}`;
}

function obstacleOf(self: Candidate, { address, node, error }: ProbeResult): string | undefined {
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
function reasonToWait(self: Candidate, others: ProbeResult[]): string | undefined {
  const obstacles = others.flatMap((other) => obstacleOf(self, other) ?? []);
  if (obstacles.length === 0) return undefined;
  return (
    `This node founds a cluster only when every node on its list has answered as new. ${obstacles.join(' ')} ` +
    'Start the listed nodes. If none of them holds any data, `introducer` founds one at once.'
  );
}

/** Such an error shows that a cluster exists at the address, although this node cannot talk to it. */
function isRejectedByCluster(error: unknown): error is RpcError {
  return isRpcError(error, 'wrong-secret', 'wrong-protocol');
}

function whyNotJoinable({ address, node, error }: ProbeResult): string {
  return node ? `The node at ${address} is in no cluster yet.` : causeOf(error);
}

export class Joiner {
  readonly #node: NodeContext;
  readonly #lifecycle: Lifecycle;
  /** Why the last round of searching left the node outside any cluster. */
  #lastWarning: string | undefined;
  /** What follows from the node's position in its own list, once a round of searching has found that position. */
  #listedStatus: MembershipStatus;

  constructor(node: NodeContext, lifecycle: Lifecycle) {
    this.#node = node;
    this.#lifecycle = lifecycle;
    this.#listedStatus = node.config.introducer ? 'starting' : 'new';
  }

  get standing(): MembershipStatus {
    const { services, isEntering, formerPeers } = this.#lifecycle;
    if (services) return 'member';
    if (isEntering) return 'starting';
    return formerPeers ? 'left' : this.#listedStatus;
  }

  /**
   * The error for a command that needs a cluster. While the node is still searching it is `no-master`, so that
   * callers wait.
   */
  refusal(): RpcError {
    const { address, config, folder } = this.#node;
    const isLooking =
      !this.#lifecycle.formerPeers &&
      (folder.admission !== undefined || config.introducer || config.join.length > 0);
    const advice = 'Join one with `join HOST:PORT`, or found one with `introducer`.';
    const message = isLooking
      ? `${address} is in no cluster yet. ${this.#lastWarning ?? 'It is still starting.'}`
      : `${address} is in no cluster. ${advice}`;
    const data = { isWaitingToFound: isFounder(this.standing) };
    return new RpcError(isLooking ? 'no-master' : 'not-member', message, {
      exitStatus: NO_CLUSTER_STATUS,
      data,
    });
  }

  async command(address: string | undefined): Promise<Outcome> {
    const { services, formerPeers = [] } = this.#lifecycle;
    const ownId = services?.self.admission.clusterId;
    const already = {
      changed: false,
      message: `${this.#node.address} is a member of cluster ${ownId} already.`,
    };
    if (services && address === undefined) {
      const { otherClusters } = services.self;
      if (otherClusters.length === 0) return already;
      throw new OperationError(`${describeOtherClusters(otherClusters)} ${HOW_TO_MERGE}`);
    }
    const listed =
      address === undefined ? [...this.#node.config.join, ...formerPeers] : [normalizeAddress(address)];
    const probes = await probePeers(this.#node, listed);
    const [first] = probes;
    if (services) {
      if (isRejectedByCluster(first?.error)) throw first.error;
      if (!first?.node?.cluster || first.node.cluster.id === ownId) return already;
      // The last member of a cluster that has files cannot leave it.
      const mayLeave = services.isAloneAndEmpty() || services.self.view.members().length > 1;
      const advice = mayLeave
        ? `To move only this node there, \`leave\` first. ${HOW_TO_MERGE}`
        : HOW_TO_MERGE;
      throw new OperationError(`${first.address} is in another cluster, ${first.node.cluster.id}. ${advice}`);
    }
    const changed = await this.#joinAny(probes);
    const clusterId = this.#lifecycle.services?.self.admission.clusterId;
    return { changed, message: `${this.#node.address} is a member of cluster ${clusterId} now.` };
  }

  /** Runs one round of searching. A failure is announced once, and not again at every round. */
  async search(): Promise<void> {
    const { services, formerPeers } = this.#lifecycle;
    const { join, introducer } = this.#node.config;
    if (formerPeers || (services && !services.isAloneAndEmpty())) return;
    const probes = await probePeers(this.#node, join);
    const others = probes.filter((probe) => !this.#isSelf(probe));
    const hasCluster = others.some(({ node, error }) => node?.cluster ?? isRejectedByCluster(error));
    if (introducer) this.#listedStatus = statusAt(probes.findIndex((probe) => this.#isSelf(probe)));
    try {
      if (!hasCluster && isFounder(this.standing)) return await this.#foundUnlessWaiting(others);
      if (hasCluster || (!services && others.length > 0)) await this.#joinAny(others);
    } catch (error) {
      this.#warnOnce(`Cannot join yet, and will keep trying. ${causeOf(error)}`);
    }
  }

  async #foundUnlessWaiting(others: ProbeResult[]): Promise<void> {
    const { address, folder } = this.#node;
    const reason = reasonToWait({ address, nodeId: folder.id, standing: this.standing }, others);
    if (reason === undefined) await this.#lifecycle.found();
    else this.#warnOnce(reason);
  }

  #warnOnce(warning: string): void {
    if (warning !== this.#lastWarning) this.#node.announce(warning, 'warn');
    this.#lastWarning = warning;
  }

  /**
   * Both id and address must match: a cloned machine shares the id, and a copied `advertise` the address, and each of
   * those mistakes must be reported.
   */
  #isSelf({ address, node }: ProbeResult): boolean {
    const { folder, address: own } = this.#node;
    return node ? node.nodeId === folder.id && node.address === own : address === own;
  }

  async #joinAny(probes: ProbeResult[]): Promise<boolean> {
    const others = probes.filter((probe) => !this.#isSelf(probe));
    if (others.length === 0) {
      const cause = probes.length > 0 ? 'A node cannot join itself. ' : '';
      throw new RpcError('bad-request', `${cause}Name a member to join, as in: join 10.0.0.5:7400`, {
        exitStatus: USAGE_STATUS,
      });
    }
    let refusal: unknown;
    for (const { address } of others.filter(({ node }) => node?.cluster)) {
      try {
        return await this.#lifecycle.join(address);
      } catch (error) {
        refusal ??= error;
      }
    }
    refusal ??= others.find(({ error }) => isRejectedByCluster(error))?.error;
    throw refusal instanceof Error
      ? refusal
      : new RpcError('no-cluster', others.map(whyNotJoinable).join(' '), { exitStatus: NO_CLUSTER_STATUS });
  }
}
