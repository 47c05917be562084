// Starts all that a member does, on top of its seat.

import { startSdfs, type RunningSdfs } from '../sdfs/index.ts';
import { keepCheckingIn } from './check-in.ts';
import { MasterCalls } from './master-calls.ts';
import { serveMemberCommands } from './member-commands.ts';
import { serveRecovery } from './recovery.ts';
import { takeRosterDuties } from './roster-duties.ts';
import type { Seat } from './seat.ts';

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
    commit: (command, requestId) => seat.commit(command, requestId),
    confirmMaster: () => seat.asMaster(() => seat.replica.confirmLeadership()),
    handle: (method, handler) => seat.router.handle(method, handler),
    handleOnMaster: (method, handler) => master.handle(method, handler),
    callMaster: (method, request) => master.call(method, request),
    onChange: (listener) => void seat.onChange(listener),
  });
}

export function startServices(seat: Seat): Services {
  seat.startGossip();
  const master = new MasterCalls(seat);
  const sdfs = startFileStore(seat, master);
  takeRosterDuties(seat, master, sdfs);
  serveMemberCommands(seat, master);
  serveRecovery(seat);
  keepCheckingIn(seat);
  return {
    seat,
    master,
    isAloneAndEmpty: (): boolean => {
      const isSettled = seat.isMaster && seat.isAtRest;
      return isSettled && seat.state.roster.entries.length === 1 && sdfs.health().fileCount === 0;
    },
    stop: async (): Promise<void> => {
      await Promise.all([sdfs.stop(), seat.close()]);
    },
  };
}
