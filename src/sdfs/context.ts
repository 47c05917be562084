// What SDFS needs from the node that it runs in, what it gives back, and the ways in which it sees and calls the
// members.

import { z } from 'zod';
import type { Log } from '../base/index.ts';
import { isLive, type MemberState } from '../membership/member.ts';
import { RpcError, defineMethod, type Method, type Peer } from '../net/method.ts';
import type { CallOptions, RpcClient } from '../net/rpc-client.ts';
import type { Handler } from '../net/rpc-server.ts';
import type { Holder } from './blocks/methods.ts';
import type { NodeView } from './master/placement.ts';
import type { Health } from './methods.ts';
import type { Quorum, SdfsCommand, SdfsResult } from './state/commands.ts';
import type { Namespace } from './state/namespace.ts';

export interface SdfsMember {
  id: string;
  address: string;
  state: MemberState;
  isLeaving: boolean;
}

/** What jobs keep for `--resume` and `--incremental`. It shares the disks, and gives way before the trash does. */
export interface KeptWork {
  sizeBytes(): Promise<number>;
  /** On the master, it gives up kept work on nodes that lack this many bytes. Returns whether there was any. */
  makeRoom(lackingBytes: ReadonlyMap<string, number>): Promise<boolean>;
}

export interface SdfsContext {
  readonly keptWork?: KeptWork;
  readonly namespace: Namespace;
  readonly self: { id: string; address: string };
  /** The peer at which this node's own block store is reached. */
  readonly local: Peer;
  readonly rpc: Pick<RpcClient, 'call'>;
  readonly log: Log;
  /** Lists every member that the Raft log has admitted and not removed. */
  members(): readonly SdfsMember[];
  /** The number of the term in which this node is master, or undefined if it is not. */
  leadingTerm(): number | undefined;
  /** Whether this node has caught up, since it started, with what a master has told it is committed. */
  isCurrent(): boolean;
  /**
   * Proposes an entry, on the master only. Resolves once it is applied here and durable on four nodes. An entry that
   * `isInterim` waits only for a majority, because no user hears of it before a later entry has brought it to four.
   */
  commit(command: SdfsCommand, requestId?: string, isInterim?: boolean): Promise<SdfsResult>;
  /** Resolves once this node is known to be master, with every earlier commit applied. */
  confirmMaster(): Promise<void>;
  /** The handler runs on the node that was asked. */
  handle<Request, Response>(method: Method<Request, Response>, handler: Handler<Request, Response>): void;
  /** Any node forwards the call to the master, or fails with `no-master`. */
  handleOnMaster<Request, Response>(
    method: Method<Request, Response>,
    handler: Handler<Request, Response>,
  ): void;
  callMaster<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response>;
  /** The listener is called on any change of the members, the master or the applied entries. */
  onChange(listener: () => void): void;
}

export interface RunningSdfs {
  stop(): Promise<void>;
  /**
   * Tells the master whether a node can be removed: a live one must hold nothing, and a failed one must be replaced.
   */
  drained(id: string): boolean;
  /**
   * Tells the master, in a sentence, why that node's replicas could not all be handed over. Undefined means they can.
   */
  leaveObstacle(id: string): Promise<string | undefined>;
  /** Reads the files' blocks, and gives the ids of the files that have one with no sound replica on a live node. */
  findUnreadable(fileIds: readonly string[], signal: AbortSignal): Promise<Set<string>>;
  health(): Health;
}

export function holderOf({ id, address }: SdfsMember): Holder {
  return { id, address };
}

export function membersById(context: SdfsContext): Map<string, SdfsMember> {
  return new Map(context.members().map((member) => [member.id, member]));
}

export function nodeViews(context: SdfsContext, freeBytes?: ReadonlyMap<string, number>): NodeView[] {
  return context.members().map(({ id, state, isLeaving }) => ({
    id,
    // A member that has left counts as failed and leaving, so that repair does not wait for it to return.
    state: state === 'left' ? 'failed' : state,
    isLeaving: isLeaving || state === 'left',
    freeBytes: freeBytes?.get(id) ?? Infinity,
  }));
}

/** Returns a function that limits a wanted count of replicas to the number of nodes that can take one now. */
export function replicaGoalAmong(nodes: readonly NodeView[]): (replicas: number) => number {
  const writableCount = nodes.filter((node) => isLive(node) && !node.isLeaving).length;
  return (replicas) => Math.min(replicas, writableCount);
}

export function quorumOf(context: SdfsContext): Quorum {
  const staying = context.members().filter(({ isLeaving, state }) => !isLeaving && state !== 'left');
  return { liveIds: staying.filter(isLive).map(({ id }) => id), stayingIds: staying.map(({ id }) => id) };
}

export async function callMember<Request, Response>(
  context: SdfsContext,
  id: string,
  method: Method<Request, Response>,
  request: Request,
  options: CallOptions,
): Promise<Response> {
  const peer = id === context.self.id ? context.local : context.members().find((member) => member.id === id);
  if (!peer) throw new RpcError('unreachable', `Node ${id} is no longer a member.`);
  return context.rpc.call(peer, method, request, options);
}

/** Calls every live member, and returns the answers by member id. A member that fails to answer is left out. */
export async function callLiveMembers<Response>(
  context: SdfsContext,
  method: Method<Record<string, never>, Response>,
  options: CallOptions,
): Promise<Map<string, Response>> {
  const ask = async ({ id }: SdfsMember): Promise<[string, Response]> => [
    id,
    await callMember(context, id, method, {}, options),
  ];
  const outcomes = await Promise.allSettled(context.members().filter(isLive).map(ask));
  return new Map(outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : [])));
}

export type Answer<Request, Response> = (request: Request, askedId: string) => Response | Promise<Response>;

/**
 * Serves a method whose answer comes from the master, yet depends on which node was asked. Returns a function that
 * sends a request to the master with this node's id.
 */
export function forwarder<Request, Response>(
  context: SdfsContext,
  method: Method<Request, Response>,
  answer: Answer<Request, Response>,
): (request: Request) => Promise<Response> {
  const schema = z.object({ askedId: z.string().max(100), request: method.request });
  const forwarded = defineMethod<Response>()(`${method.name}.forwarded`, schema);
  context.handleOnMaster(forwarded, ({ request, askedId }) => answer(request, askedId));
  return (request) => context.callMaster(forwarded, { askedId: context.self.id, request });
}
