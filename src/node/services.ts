// Starts all that a member does, on top of its seat.

import { startExecutor, startJobMaster, type JobResult, type RunningExecutor } from '../jobs/index.ts';
import { termNumberOf } from '../raft/index.ts';
import { startSdfs, type RunningSdfs, type SdfsResult } from '../sdfs/index.ts';
import { keepCheckingIn } from './discovery.ts';
import { MasterCalls, type Seat } from './local-member.ts';
import { serveMemberCommands } from './member-commands.ts';
import { serveRecovery } from './recovery.ts';
import { takeRosterDuties } from './roster-manager.ts';
import { serveVitals } from './monitoring.ts';

export interface Services {
  readonly seat: Seat;
  readonly master: MasterCalls;
  /** Whether this node is the whole cluster, and has nothing to lose. */
  isAloneAndEmpty(): boolean;
  stop(): Promise<void>;
}

function startFileStore(seat: Seat, master: MasterCalls): RunningSdfs {
  const { node, id } = seat;
  return startSdfs({
    namespace: seat.state.namespace,
    self: { id, address: node.address },
    local: { id, address: node.localAddress },
    rpc: node.rpc,
    log: node.log,
    members: () => seat.view.members(),
    isMaster: () => seat.isMaster,
    isCurrent: () => seat.status.isCurrent,
    commit: (command, requestId, isInterim) =>
      seat.commit(command, requestId, isInterim ? 1 : undefined) as Promise<SdfsResult>,
    confirmMaster: () => seat.asMaster(() => seat.replica.confirmLeadership()),
    handle: (method, handler) => seat.router.handle(method, handler),
    handleOnMaster: (method, handler) => master.handle(method, handler),
    callMaster: (method, request) => master.call(method, request),
    onChange: (listener) => void seat.onChange(listener),
  });
}

function startJobs(seat: Seat, master: MasterCalls): RunningExecutor {
  const { address, config, taskIo, log, rpc } = seat.node;
  const { jobs } = seat.state;
  const onChange = (listener: () => void): void => void seat.onChange(listener);
  const executor = startExecutor({
    address,
    threads: config.threads,
    memoryBytes: config.memoryBytes,
    taskIo,
    log,
    router: seat.router,
    isOver: (id) => jobs.isOver(id),
    onChange,
  });
  const jobMaster = startJobMaster({
    table: jobs,
    rpc,
    log,
    members: () => seat.view.members(),
    leadingTerm: () => (seat.isMaster ? termNumberOf(seat.status) : undefined),
    commit: (command, requestId, isDurable) =>
      seat.commit(command, requestId, isDurable ? undefined : 1) as Promise<JobResult>,
    confirmMaster: () => seat.asMaster(() => seat.replica.confirmLeadership()),
    handleOnMaster: (method, handler) => master.handle(method, handler),
    onChange,
  });
  return {
    ...executor,
    stop: (): Promise<void> => {
      jobMaster.stop();
      return executor.stop();
    },
  };
}

export function startServices(seat: Seat): Services {
  seat.startGossip();
  const master = new MasterCalls(seat);
  const sdfs = startFileStore(seat, master);
  const jobs = startJobs(seat, master);
  takeRosterDuties(seat, master, sdfs);
  serveMemberCommands(seat, master);
  serveRecovery(seat);
  serveVitals(seat, sdfs, jobs);
  keepCheckingIn(seat);
  return {
    seat,
    master,
    isAloneAndEmpty: (): boolean => {
      const isSettled = seat.isMaster && seat.isAtRest;
      const { fileCount, trash } = sdfs.health();
      const isEmpty = fileCount + trash.fileCount === 0 && seat.state.jobs.isIdle;
      return isSettled && seat.state.roster.entries.length === 1 && isEmpty;
    },
    stop: async (): Promise<void> => {
      await Promise.all([jobs.stop(), sdfs.stop(), seat.close()]);
    },
  };
}
