// What a node has for as long as its process lives, whether it is a member or not.

import type { Log } from '../base/index.ts';
import type { TaskIoLink } from '../jobs/index.ts';
import type { Gossip } from '../membership/index.ts';
import type { RpcClient } from '../net/index.ts';
import type { NodeConfig } from './config.ts';
import type { DataFolder } from './data-folder.ts';

export interface Surroundings {
  readonly config: NodeConfig;
  readonly folder: DataFolder;
  /** Where the others reach this node. */
  readonly address: string;
  /** Where it reaches itself. */
  readonly localAddress: string;
  readonly rpc: RpcClient;
  readonly gossip: Gossip;
  readonly taskIo: TaskIoLink;
  readonly log: Log;
  /** Logs a sentence, and shows it to whoever started the node. */
  announce(message: string, level?: keyof Log): void;
  /** Stops the node. */
  fail(error: Error): void;
}
