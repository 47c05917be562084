// `maplejuice search index` on a cluster. The nodes make the blocks, and this command or `wait` files them into shards.

import { OperationError } from '../../base/index.ts';
import { JobFailure, type IndexOutline, type JobRequest } from '../../jobs/index.ts';
import { IndexWriter } from '../../search/index.ts';
import { clusterStorage } from '../../storage/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { awaitResult, conclude, reasonOf } from '../jobs/attend.ts';
import { submitOrder, withWorkbench, type Workbench } from '../jobs/launch.ts';
import { orderOfRun } from '../jobs/run.ts';
import { printWarning } from '../terminal.ts';
import { createIndex, makeIndex, reportIndex, type IndexFlags } from './indexing.ts';

async function runJob(
  invocation: ClusterInvocation,
  workbench: Workbench,
  request: JobRequest,
  writer: IndexWriter,
): Promise<void> {
  const { output = '' }: IndexFlags = invocation.flags;
  const words = ['search', 'index', ...request.inputs, '-o', output];
  const order = { ...orderOfRun(request, writer.outline), words };
  const id = await submitOrder(invocation, order, workbench);
  const submitted = { order: { ...order, request: { ...request, output } }, startedMs: performance.now() };
  const view = await awaitResult(invocation, id, { submitted, destination: writer });
  if (view.failed) throw new JobFailure(view.failed);
  if (view.state !== 'succeeded') throw new OperationError(reasonOf(view));
}

export function indexOnCluster(invocation: ClusterInvocation): Promise<void> {
  return withWorkbench(invocation, (workbench) =>
    makeIndex(invocation, workbench.scratch, {
      storage: clusterStorage(invocation.cluster, printWarning),
      run: (request, writer) => runJob(invocation, workbench, request, writer),
    }),
  );
}

/** For `wait`, when the command that submitted the job has gone. */
export function fetchIndex(invocation: ClusterInvocation, id: string, outline: IndexOutline): Promise<void> {
  const flags: IndexFlags = invocation.flags;
  return withWorkbench(invocation, async (workbench) => {
    const target = await createIndex(
      clusterStorage(invocation.cluster, printWarning),
      flags,
      workbench.scratch,
    );
    const writer = new IndexWriter(outline, target);
    try {
      const view = await awaitResult(invocation, id, { destination: writer });
      const { skips = {}, startedMs = 0, endedMs = 0 } = view;
      if (writer.written) await reportIndex(flags, writer.written, skips, endedMs - startedMs);
      else await conclude(invocation, view, {});
    } finally {
      await writer.close();
      await target.close();
    }
  });
}
