// How a node finds its cluster: by the `join` command, or by itself from the addresses of its configuration.

import { NO_CLUSTER_STATUS, OperationError, USAGE_STATUS, causeOf } from '../base/index.ts';
import type { Outcome } from '../client/index.ts';
import { RpcError, isRpcError, normalizeAddress } from '../net/index.ts';
import type { Affiliation } from './affiliation.ts';
import type { Surroundings } from './surroundings.ts';
import { survey, type Sighting } from './survey.ts';

/** Some cluster is there, which this node is kept out of. So it must not found one beside it. */
function isShutOut(error: unknown): error is RpcError {
  return isRpcError(error, 'wrong-secret', 'wrong-protocol');
}

function whyNot({ address, node, error }: Sighting): string {
  return node ? `The node at ${address} is in no cluster yet.` : causeOf(error);
}

export class Joining {
  readonly #node: Surroundings;
  readonly #affiliation: Affiliation;
  #lastComplaint = '';

  constructor(node: Surroundings, affiliation: Affiliation) {
    this.#node = node;
    this.#affiliation = affiliation;
  }

  async command(address: string | undefined): Promise<Outcome> {
    const { services, formerPeers = [] } = this.#affiliation;
    const ownId = services?.seat.admission.clusterId;
    const already = {
      changed: false,
      message: `${this.#node.address} is a member of cluster ${ownId} already.`,
    };
    if (services && address === undefined) return already;
    const listed =
      address === undefined ? [...this.#node.config.join, ...formerPeers] : [normalizeAddress(address)];
    const sightings = await survey(this.#node, listed);
    const [first] = sightings;
    if (services) {
      if (isShutOut(first?.error)) throw first.error;
      if (!first?.node?.cluster || first.node.cluster.id === ownId) return already;
      throw new OperationError(
        `${first.address} is in another cluster, ${first.node.cluster.id}. To move this node there, \`leave\` first.`,
      );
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
    const hasAnswer = others.some(({ node, error }) => node?.cluster ?? isShutOut(error));
    // One configuration serves every machine: of those in the list, only the first founds.
    const mayFound =
      introducer && !services && sightings.findIndex((sighting) => this.#isSelf(sighting)) <= 0;
    try {
      if (!hasAnswer && mayFound) await this.#affiliation.found();
      else if (hasAnswer || (!services && others.length > 0)) await this.#joinAny(others);
    } catch (error) {
      const complaint = `Cannot join yet, and will keep trying. ${causeOf(error)}`;
      if (complaint !== this.#lastComplaint) this.#node.announce(complaint, 'warn');
      this.#lastComplaint = complaint;
    }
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
