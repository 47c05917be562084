// `maplejuice run` on a cluster.

import { UsageError } from '../../base/index.ts';
import { isSdfsName, withoutSdfsMark, type IndexOutline, type JobRequest } from '../../jobs/index.ts';
import { checkFileName, locationIn } from '../../storage/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { requestOf } from '../run/request.ts';
import { programWords } from '../run/rerun.ts';
import { launch, withWorkbench } from './launch.ts';
import { type Order } from './order.ts';

export function orderOfRun(request: JobRequest, searchIndex?: IndexOutline): Order {
  const { programs, inputs, output } = request;
  if ([...inputs, output].includes('sdfs:'))
    throw new UsageError('sdfs: needs a name after it, as in sdfs:books. For every file, write sdfs:/.');
  const stored = output !== undefined && isSdfsName(output) ? withoutSdfsMark(output) : undefined;
  if (stored !== undefined && !request.isFolder) checkFileName(locationIn('sdfs', stored));
  return {
    request,
    words: ['run', ...programWords(programs), ...inputs, ...(output === undefined ? [] : ['-o', output])],
    specOf: (stages, basics) => ({
      ...basics,
      stages,
      output:
        stored === undefined
          ? { kind: 'result', searchIndex }
          : { kind: 'file', name: stored, force: request.force ?? false },
    }),
  };
}

export async function runOnCluster(invocation: ClusterInvocation): Promise<void> {
  const order = orderOfRun(requestOf(invocation));
  await withWorkbench(invocation, (workbench) => launch(invocation, order, workbench));
}
