// A job as `--json` prints it. The master's view also holds planned tasks and ids of objects, which are no promise.

import { describeJob } from '../../jobs/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { reportOf } from '../run/failure-report.ts';

export async function readJobJson({ cluster }: ClusterInvocation, id: string): Promise<object> {
  const {
    failed,
    result: _,
    searchIndex: _outline,
    totals,
    exitStatus: _status,
    ...job
  } = await cluster.call(describeJob, { id });
  return {
    ...job,
    totals: totals && { ...totals, counters: Object.fromEntries(totals.counters) },
    ...(failed && reportOf(failed)),
  };
}
