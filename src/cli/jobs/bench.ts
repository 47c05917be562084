// `maplejuice bench` on a cluster. The text and the counts belong to the job, so SDFS keeps nothing of them,
// however the command ends.

import { OperationError } from '../../base/index.ts';
import { Mirror, status } from '../../client/index.ts';
import { destinationOf } from '../../jobs/index.ts';
import { benchWith } from '../bench-command.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { awaitResult, reasonOf } from './attend.ts';
import { submitOrder } from './launch.ts';
import { orderOfRun } from './run.ts';

export async function benchCluster(invocation: ClusterInvocation): Promise<void> {
  const { cluster, flags, signal } = invocation;
  // A wrong address should not cost the time that the text takes to generate.
  await cluster.call(status, {});
  await benchWith(flags, async (request, scratch) => {
    const order = { ...orderOfRun(request), words: ['bench', '--size', String(flags.size)] };
    const destination = await destinationOf({ output: request.output });
    try {
      const mirror = new Mirror(cluster, scratch.folder, signal);
      const id = await submitOrder(invocation, order, { scratch, mirror });
      const submitted = { order, startedMs: performance.now() };
      const view = await awaitResult(invocation, id, { submitted, destination, isDisposable: true });
      const { totals, startedMs = 0, endedMs = 0 } = view;
      if (totals === undefined) throw new OperationError(reasonOf(view));
      // The job alone is timed: not its upload, its wait in the queue or its download.
      return { ...totals, seconds: Math.max(endedMs - startedMs, 1) / 1000 };
    } finally {
      await destination.close();
    }
  });
}
