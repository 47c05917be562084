// The worker's side of jobs on a cluster: the agent on a node's main thread, and its depot on the I/O thread.

export { startAgent, type RunningAgent } from './executor.ts';
export { DepotLink } from './task-io-link.ts';
export { serveDepot } from './task-io.ts';
export type { Workload } from './tally.ts';
