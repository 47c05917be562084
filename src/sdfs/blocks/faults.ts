// The ways in which a block store fails, as errors that cross the network with their kind.

import { causeOf } from '../../base/index.ts';
import { RpcError, isRpcError } from '../../net/index.ts';
import type { BlockFault, BlockRef, DamagedReplica } from './methods.ts';

export type Damage = DamagedReplica['fault'];

export function blockFault(fault: BlockFault, message: string): RpcError {
  return new RpcError(fault, message);
}

export function damaged(block: BlockRef, damage: Damage): RpcError {
  return blockFault(damage, `Block ${block.id} is ${damage}.`);
}

/** What is wrong with the replica, if the error is about one replica and not about its holder. */
export function damageOf(error: unknown): Damage | undefined {
  const code = error instanceof RpcError ? error.code : undefined;
  return code === 'missing' || code === 'corrupt' ? code : undefined;
}

/** For a write that the system refused although the disk shows room for it. */
export function overQuota(): RpcError {
  const message = 'Its disk is full, or a quota or a limit on files has been reached.';
  return new RpcError('disk-full', message, { data: { isOverQuota: true } });
}

export function isOverQuota(error: unknown): boolean {
  return isRpcError(error, 'disk-full') && error.data !== undefined;
}

export function writeFault(error: unknown): RpcError {
  if (error instanceof RpcError) return error;
  return blockFault('disk-failed', `It cannot write to its disk: ${causeOf(error)}.`);
}
