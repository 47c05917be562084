// What SDFS needs from the node that it runs in, and what it gives back.

import type { Log } from '../base/index.ts';
import type { MemberState } from '../membership/index.ts';
import type { Handler, Method, Peer, RpcClient } from '../net/index.ts';
import type { SdfsCommand, SdfsResult } from './commands.ts';
import type { Health } from './methods.ts';
import type { Namespace } from './state/namespace.ts';

export interface SdfsMember {
  id: string;
  address: string;
  state: MemberState;
  isLeaving: boolean;
}

export interface SdfsHost {
  readonly namespace: Namespace;
  readonly self: { id: string; address: string };
  /** Reaches this node's own block store. */
  readonly local: Peer;
  readonly rpc: Pick<RpcClient, 'call'>;
  readonly log: Log;
  /** Everyone that the log has admitted and not removed. */
  members(): readonly SdfsMember[];
  isMaster(): boolean;
  /** Whether it has applied all that a master has told it is committed since the node started. */
  isCurrent(): boolean;
  /**
   * On the master only. Resolves once the entry is applied here and durable on four nodes. One that `isInterim`
   * waits only for a majority: no user hears of it before a later entry has brought it to four.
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
  /** For any change of the members, the mastership or the applied entries. */
  onChange(listener: () => void): void;
}

export interface RunningSdfs {
  stop(): Promise<void>;
  /** On the master: whether the node can be removed. A live one holds nothing; a failed one is replaced. */
  drained(id: string): boolean;
  /** On the master: a sentence on why that node's replicas could not be handed over, if they could not. */
  leaveObstacle(id: string): Promise<string | undefined>;
  health(): Health;
}
