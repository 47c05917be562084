// The worker's side of jobs on a cluster: the executor on a node's main thread, and its task I/O on the I/O thread.

export { startExecutor, type RunningExecutor, type Workload } from './executor.ts';
export { TaskIoLink } from './task-io-link.ts';
export { serveTaskIo } from './task-io.ts';
