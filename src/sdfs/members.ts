// The members as SDFS sees them, and ways to ask them something.

import { isLive } from '../membership/index.ts';
import { RpcError, type CallOptions, type Method } from '../net/index.ts';
import type { Holder } from './blocks/methods.ts';
import type { Quorum } from './commands.ts';
import type { SdfsHost, SdfsMember } from './host.ts';
import type { NodeView } from './planning/loads.ts';

export function holderOf({ id, address }: SdfsMember): Holder {
  return { id, address };
}

export function membersById(host: SdfsHost): Map<string, SdfsMember> {
  return new Map(host.members().map((member) => [member.id, member]));
}

export function nodeViews(host: SdfsHost, freeBytes?: ReadonlyMap<string, number>): NodeView[] {
  return host.members().map(({ id, state, isLeaving }) => ({
    id,
    // One that has said goodbye is not waited for.
    state: state === 'left' ? 'failed' : state,
    isLeaving: isLeaving || state === 'left',
    freeBytes: freeBytes?.get(id) ?? Infinity,
  }));
}

export function quorumOf(host: SdfsHost): Quorum {
  const staying = host.members().filter(({ isLeaving, state }) => !isLeaving && state !== 'left');
  return { liveIds: staying.filter(isLive).map(({ id }) => id), stayingIds: staying.map(({ id }) => id) };
}

export async function callMember<Request, Response>(
  host: SdfsHost,
  id: string,
  method: Method<Request, Response>,
  request: Request,
  options: CallOptions,
): Promise<Response> {
  const peer = id === host.self.id ? host.local : host.members().find((member) => member.id === id);
  if (!peer) throw new RpcError('unreachable', `Node ${id} is no longer a member.`);
  return host.rpc.call(peer, method, request, options);
}

/** The answers of the live members that gave one, by their ids. */
export async function askEveryone<Response>(
  host: SdfsHost,
  method: Method<Record<string, never>, Response>,
  options: CallOptions,
): Promise<Map<string, Response>> {
  const ask = async ({ id }: SdfsMember): Promise<[string, Response]> => [
    id,
    await callMember(host, id, method, {}, options),
  ];
  const outcomes = await Promise.allSettled(host.members().filter(isLive).map(ask));
  return new Map(outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : [])));
}
