// Starts SDFS on a node: the handlers of its methods, its work as a holder, and the master's work while it is master.

import { RpcError } from '../net/method.ts';
import { Leadership } from '../raft/leader-term.ts';
import { nodeViews, type RunningSdfs, type SdfsContext } from './context.ts';
import { startHolder } from './holder.ts';
import { findUnreadable } from './master/fsck.ts';
import { SdfsMaster } from './master/sdfs-master.ts';
import { keepReading, makeRoom } from './methods.ts';
import { serveChanges } from './service/changes.ts';
import { healthOf, isReplaced, leaveObstacleOf, serveHealth } from './service/health.ts';
import { serveReads } from './service/reads.ts';
import { UploadService } from './service/uploads.ts';
import { DEFAULT_TIMINGS, type Timings } from './timings.ts';

export function startSdfs(context: SdfsContext, timings: Timings = DEFAULT_TIMINGS): RunningSdfs {
  const { namespace } = context;
  const leadership = new Leadership({
    log: context.log,
    leadingTerm: () => context.leadingTerm(),
    begin: (term) => new SdfsMaster(context, term, timings),
    notLeader: () => new RpcError('no-master', 'The master has changed. Try again.'),
  });

  function canBeRemoved(id: string): boolean {
    const nodes = nodeViews(context);
    if (nodes.some((node) => node.id === id && node.state === 'failed'))
      return isReplaced(namespace, nodes, id);
    const mayGain = uploads.mayAddTo(id) || leadership.current?.compactor.mayAddTo(id);
    return namespace.blocks.usageOf(id).blockCount === 0 && !mayGain;
  }

  const stopHolder = startHolder(context, timings);
  const uploads = new UploadService(context, () => leadership.require());
  serveReads(context, timings, (fileId) => leadership.current?.room.noteReader(fileId));
  serveChanges(context);
  serveHealth(context);
  context.handleOnMaster(keepReading, ({ fileIds }) => {
    for (const id of fileIds) {
      leadership.require().grace.renew(id);
      leadership.require().room.noteReader(id);
    }
    return null;
  });
  context.handleOnMaster(makeRoom, (request) => leadership.require().room.answer(request));
  context.onChange(() => leadership.update());
  leadership.update();

  return {
    stop: async () => {
      leadership.stop();
      stopHolder();
    },
    drained: (id) => context.isCurrent() && canBeRemoved(id),
    leaveObstacle: async (id) => {
      await leadership.require().measureSpace();
      return leaveObstacleOf(namespace, leadership.require().nodes(), id);
    },
    findUnreadable: (fileIds, signal) => findUnreadable(context, fileIds, signal),
    health: () => healthOf(namespace, nodeViews(context)),
  };
}
