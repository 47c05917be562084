// Asks a list of addresses who is there.

import { USAGE_STATUS } from '../base/index.ts';
import { identify, type NodeDescription } from '../client/index.ts';
import type { Identity } from '../membership/index.ts';
import { RpcError } from '../net/index.ts';
import type { Surroundings } from './surroundings.ts';

const SURVEY_TIMEOUT_MS = 2000;

export interface Sighting {
  address: string;
  node?: NodeDescription;
  error?: unknown;
}

/** All are asked at once, so that a dead machine early in the list delays the rest only once. */
export function survey({ rpc }: Surroundings, addresses: Iterable<string>): Promise<Sighting[]> {
  return Promise.all(
    [...new Set(addresses)].map((address) =>
      rpc.call({ address }, identify, {}, { timeoutMs: SURVEY_TIMEOUT_MS }).then(
        (node): Sighting => ({ address, node }),
        (error: unknown): Sighting => ({ address, error }),
      ),
    ),
  );
}

/** A cloned machine brings a member's id along. Two nodes with one id would vote twice, and count as one copy. */
export async function refuseTwin(
  node: Surroundings,
  { id, address }: Pick<Identity, 'id' | 'address'>,
  formerAddress: string | undefined,
): Promise<void> {
  if (formerAddress === undefined || formerAddress === address) return;
  const [sighting] = await survey(node, [formerAddress]);
  if (sighting?.node?.nodeId !== id || sighting.node.address === address) return;
  const message =
    `The node at ${formerAddress} has the same identity as the one at ${address}, so a data folder was copied. ` +
    `Empty the data folder of ${address}, and it will join as a new member.`;
  throw new RpcError('same-id', message, { exitStatus: USAGE_STATUS });
}
