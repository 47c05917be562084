// Decides whether a job runs on this machine or on a cluster.

import { isSdfsName } from '../../jobs/index.ts';
import type { Invocation } from '../command-entry.ts';

export function namesCluster({ operands, flags }: Pick<Invocation, 'operands' | 'flags'>): boolean {
  const paths = [operands, flags.maple, flags.combine, flags.juice, flags.file, flags.output].flat();
  return (
    flags.node !== undefined ||
    Boolean(process.env.MAPLEJUICE_NODE) ||
    paths.some((path) => typeof path === 'string' && isSdfsName(path))
  );
}
