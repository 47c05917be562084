// Starts SDFS on a node: its methods, its work as a holder, and the master's work while it is master.

import { RpcError } from '../net/index.ts';
import { Leadership } from '../raft/index.ts';
import { startHolder } from './holder.ts';
import { nodeViews, type RunningSdfs, type SdfsHost } from './context.ts';
import { SdfsMaster } from './master/sdfs-master.ts';
import { keepReading, makeRoom } from './methods.ts';
import { healthOf, isReplaced, leaveObstacleOf, serveUpkeep } from './service/health.ts';
import {
  serveBackups,
  serveJobReads,
  serveReads,
  serveTreeReads,
  serveVersionReads,
} from './service/reads.ts';
import { serveChanges } from './service/changes.ts';
import { Uploads } from './service/uploads.ts';
import { DEFAULT_TIMINGS, type Timings } from './timings.ts';

export function startSdfs(host: SdfsHost, timings: Timings = DEFAULT_TIMINGS): RunningSdfs {
  const { namespace } = host;
  const leadership = new Leadership({
    log: host.log,
    leadingTerm: () => (host.isMaster() ? 1 : undefined),
    begin: (term) => new SdfsMaster(host, term, timings),
    notLeader: () => new RpcError('no-master', 'The master has changed. Try again.'),
  });

  function isDispensable(id: string): boolean {
    const nodes = nodeViews(host);
    if (nodes.some((node) => node.id === id && node.state === 'failed'))
      return isReplaced(namespace, nodes, id);
    const mayGain = uploads.mayAddTo(id) || leadership.current?.compactor.mayAddTo(id);
    return namespace.blocks.usageOf(id).blockCount === 0 && !mayGain;
  }

  const stopHolder = startHolder(host, timings);
  const uploads = new Uploads(host, () => leadership.require());
  serveReads(host, (fileId) => leadership.current?.room.noteReader(fileId));
  serveTreeReads(host);
  serveVersionReads(host, timings);
  serveJobReads(host);
  serveBackups(host);
  serveChanges(host);
  serveUpkeep(host);
  host.handleOnMaster(keepReading, ({ fileIds }) => {
    for (const id of fileIds) {
      leadership.require().renewGrace(id);
      leadership.require().room.noteReader(id);
    }
    return null;
  });
  host.handleOnMaster(makeRoom, (request) => leadership.require().room.answer(request));
  host.onChange(() => leadership.update());
  leadership.update();

  return {
    stop: async () => {
      leadership.stop();
      stopHolder();
    },
    drained: (id) => host.isCurrent() && isDispensable(id),
    leaveObstacle: async (id) => {
      await leadership.require().measureSpace();
      return leaveObstacleOf(namespace, leadership.require().nodes(), id);
    },
    health: () => healthOf(namespace, nodeViews(host)),
  };
}
