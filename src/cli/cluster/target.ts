// Which node a command talks to, and with which secret.

import { connect } from '../../client/index.ts';
import {
  DEFAULT_PORT,
  LOOPBACK,
  NoAnswerError,
  RpcError,
  deriveKeys,
  loadSecret,
  normalizeAddress,
} from '../../net/index.ts';
import type { Invocation } from '../command-entry.ts';
import type { ClusterInvocation } from './entry.ts';

const NO_NODE_HINT = 'Name any running node with --node, or start a cluster here with: maplejuice dev';

export interface Target {
  address: string;
  secret: string;
}

interface TargetFlags {
  node?: string;
  secretFile?: string;
}

export function secretFileOf({ secretFile }: TargetFlags): string | undefined {
  const { MAPLEJUICE_SECRET, MAPLEJUICE_SECRET_FILE } = process.env;
  return secretFile ?? (MAPLEJUICE_SECRET ? undefined : MAPLEJUICE_SECRET_FILE || undefined);
}

export function nodeOf({ node }: TargetFlags): string {
  return node ?? (process.env.MAPLEJUICE_NODE || `${LOOPBACK}:${DEFAULT_PORT}`);
}

export function targetOf(flags: TargetFlags): Target {
  return { address: normalizeAddress(nodeOf(flags)), secret: loadSecret({ file: secretFileOf(flags) }) };
}

export async function withCluster(
  invocation: Invocation,
  run: (invocation: ClusterInvocation) => Promise<void>,
): Promise<void> {
  const { address, secret } = targetOf(invocation.flags);
  const cluster = connect({ address, keys: deriveKeys(secret), signal: invocation.signal });
  try {
    await run({ ...invocation, cluster });
  } catch (error) {
    // However an aborted call failed, the interruption is the cause.
    invocation.signal.throwIfAborted();
    if (error instanceof NoAnswerError && error.address === address)
      throw new RpcError(error.code, `${error.message} ${NO_NODE_HINT}`);
    throw error;
  } finally {
    cluster.close();
  }
}
