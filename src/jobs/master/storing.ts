// Chooses where a task's output is stored, so that one slow node does not set the pace of all the others.

import { DEFAULT_REPLICAS } from '../../sdfs/index.ts';
import type { Storing } from '../cluster/agent-methods.ts';
import type { JobSpec } from '../cluster/spec.ts';

/**
 * Where every node would hold a replica, none could be avoided. A result that the client fetches can spare
 * one: it still outlasts more failures than a cluster of that size keeps a master through.
 */
export function storingOf(spec: JobSpec, nodeCount: number, slowNodeIds: string[]): Storing {
  const isFetched = spec.command === 'run' && spec.output === undefined;
  const mayLeaveOneOut = isFetched && nodeCount === DEFAULT_REPLICAS;
  return { replicas: mayLeaveOneOut ? DEFAULT_REPLICAS - 1 : undefined, slowNodeIds };
}
