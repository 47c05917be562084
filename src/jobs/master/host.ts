// What the master's side of jobs needs from the node that it runs in.

import type { SdfsHost } from '../../sdfs/index.ts';
import type { JobQueue } from './queue/job-queue.ts';
import type { JobCommand, JobResult } from './queue/records.ts';

export interface MasterHost extends Pick<
  SdfsHost,
  'namespace' | 'rpc' | 'log' | 'members' | 'confirmMaster' | 'handleOnMaster' | 'onChange'
> {
  readonly queue: JobQueue;
  /** Undefined unless this node is the master. */
  mandate(): { epoch: number; term: number } | undefined;
  /** Resolves once the entry is applied here, and durable on a majority or, if `isDurable`, as a file would be. */
  commit(command: JobCommand, requestId: string | undefined, isDurable: boolean): Promise<JobResult>;
}
