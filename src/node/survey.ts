// Asks a list of addresses who is there.

import { identify, type NodeDescription } from '../client/index.ts';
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
