// Starts what every node does for the replicas that it holds.

import { blockSpace } from '../blocks/methods.ts';
import { BackgroundTasks } from '../../base/index.ts';
import type { SdfsHost } from '../host.ts';
import { reportDamage } from '../methods.ts';
import { checkReplicas, fetchReplicas } from '../peer-methods.ts';
import { sweepReplicas } from '../room-methods.ts';
import type { Timings } from '../timings.ts';
import { Reconciler } from './reconciler.ts';
import { ReplicaKeeper } from './replica-keeper.ts';
import { startScrubber } from './scrubber.ts';

/** Gives back the way to stop. */
export function startHolder(host: SdfsHost, timings: Timings): () => void {
  const { namespace } = host;
  const background = new BackgroundTasks(host.log);
  const keeper = new ReplicaKeeper(host, background);
  const reconciler = new Reconciler(host, keeper, background, timings.reconcileEveryMs);
  startScrubber(host, keeper, background, timings);
  const stopObserving = namespace.observe((change) => {
    keeper.notice(change);
    reconciler.notice(change);
  });

  host.handle(fetchReplicas, (request, { signal }) => keeper.fetch(request, signal));
  host.handle(checkReplicas, ({ blocks, position }) => keeper.check(blocks, position));
  host.handle(sweepReplicas, async (position, { signal }) => {
    await keeper.sweepUpTo(position, signal);
    // What a failed write has left must not count as taken room, or old versions would be dropped in its place.
    await reconciler.finish();
    await keeper.sweepUpTo(position, signal);
    return keeper.callStore(blockSpace, {});
  });
  // The fault may have been the network's, so the reader's word only starts a check.
  host.handle(reportDamage, ({ blockIds }) => {
    background.start('check replicas that a reader found damaged', async () => {
      await keeper.catchUp();
      const blocks = blockIds.filter((id) => keeper.holds(id)).map((id) => namespace.blocks.get(id)!);
      await keeper.check(blocks, namespace.position);
    });
    return null;
  });

  return () => {
    stopObserving();
    background.stop();
    keeper.close();
  };
}
