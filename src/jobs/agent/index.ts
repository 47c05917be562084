// The worker's side of jobs on a cluster: the agent on a node's main thread, and its depot on the I/O thread.

export { startAgent, type RunningAgent } from './agent.ts';
export { DepotLink } from './depot-link.ts';
export { serveDepot } from './depot.ts';
export type { Workload } from './tally.ts';
