// Which node a command talks to, and with which secret.

import { connect, type ConnectOptions, type Connection } from '../client/connection.ts';
import { KnownClusters } from '../client/known-clusters.ts';
import { DEFAULT_PORT, LOOPBACK, normalizeAddresses } from '../net/address.ts';
import { NoAnswerError, RpcError } from '../net/method.ts';
import { deriveKeys, loadSecret } from '../net/secret.ts';
import type { ClusterFlags, ClusterInvocation, Invocation } from './command-entry.ts';
import { printNote } from './terminal.ts';

const NO_NODE_HINT = 'Name any running node with --node, or start a cluster here with: maplejuice dev';

export interface Target {
  /** One address, or several with commas between them. */
  address: string;
  secret: string;
}

export function secretFileOf({ secretFile }: ClusterFlags): string | undefined {
  const { MAPLEJUICE_SECRET, MAPLEJUICE_SECRET_FILE } = process.env;
  return secretFile ?? (MAPLEJUICE_SECRET ? undefined : MAPLEJUICE_SECRET_FILE || undefined);
}

export function nodeOf({ node }: ClusterFlags): string {
  return node ?? (process.env.MAPLEJUICE_NODE || `${LOOPBACK}:${DEFAULT_PORT}`);
}

export function targetOf(flags: ClusterFlags): Target {
  return {
    address: normalizeAddresses(nodeOf(flags)).join(),
    secret: loadSecret({ file: secretFileOf(flags) }),
  };
}

/** The connection remembers the members for later commands. Unless `isQuiet`, it says when another member answers. */
export function connectAsUser(options: ConnectOptions, isQuiet: boolean): Connection {
  const onSubstitute = (address: string): void => {
    if (!isQuiet) printNote(`${cluster.address} is not available, so ${address} answers instead.`);
  };
  const cluster = connect({ ...options, known: new KnownClusters(options.keys), onSubstitute });
  return cluster;
}

export async function withCluster<Flags extends ClusterFlags & { stale?: boolean }>(
  invocation: Invocation<Flags>,
  run: (invocation: ClusterInvocation<Flags>) => Promise<void>,
): Promise<void> {
  const { flags, signal } = invocation;
  const { address, secret } = targetOf(flags);
  // `--stale` asks for one node's own copy of the namespace, so no other node may answer.
  const options = { address, keys: deriveKeys(secret), signal, staysWithNode: flags.stale === true };
  const cluster = connectAsUser(options, Boolean(flags.json) || Boolean(flags.quiet));
  try {
    await run({ ...invocation, cluster });
  } catch (error) {
    // After an interruption, that is the cause of whatever error a call ended with.
    signal.throwIfAborted();
    if (error instanceof NoAnswerError && error.address === cluster.address)
      throw new RpcError(error.code, `${error.message} ${NO_NODE_HINT}`);
    throw error;
  } finally {
    cluster.close();
  }
}
