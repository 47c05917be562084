// `maplejuice search index` on a cluster. The nodes make the blocks, and this command files them into shards.

import { join } from 'node:path';
import { OperationError } from '../../base/index.ts';
import { JobFailure, isSdfsName, withoutSdfsMark, type JobRequest } from '../../jobs/index.ts';
import { localTarget, storedTarget, type IndexWriter } from '../../search/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { awaitResult, reasonOf } from '../jobs/attend.ts';
import { submitOrder, warnOfNodeSettings, withWorkbench, type Workbench } from '../jobs/launch.ts';
import { orderOfRun } from '../jobs/run.ts';
import { makeIndex, type IndexFlags } from './indexing.ts';

async function runJob(
  invocation: ClusterInvocation,
  workbench: Workbench,
  request: JobRequest,
  writer: IndexWriter,
): Promise<void> {
  const { output = '', json, quiet }: IndexFlags = invocation.flags;
  const order = { ...orderOfRun(request), words: ['search', 'index', ...request.inputs, '-o', output] };
  if (!json && !quiet) warnOfNodeSettings(request);
  const id = await submitOrder(invocation, order, workbench);
  const submitted = { order: { ...order, request: { ...request, output } }, startedMs: performance.now() };
  const view = await awaitResult(invocation, id, { submitted, destination: writer, isResultPrivate: true });
  if (view.failed) throw new JobFailure(view.failed);
  if (view.state !== 'succeeded') throw new OperationError(reasonOf(view));
}

export function indexOnCluster(invocation: ClusterInvocation): Promise<void> {
  const { cluster } = invocation;
  return withWorkbench(invocation, (workbench) =>
    makeIndex(invocation, workbench.scratch, {
      cluster,
      openTarget: (output, mayReplace) =>
        isSdfsName(output)
          ? storedTarget(
              cluster,
              withoutSdfsMark(output),
              mayReplace,
              join(workbench.scratch.folder, 'index'),
            )
          : localTarget(output, mayReplace),
      run: (request, writer) => runJob(invocation, workbench, request, writer),
    }),
  );
}
