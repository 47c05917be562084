// Decides whether a job runs on this machine or on a cluster.

import { UsageError } from '../../base/index.ts';
import { isSdfsName } from '../../jobs/index.ts';
import type { Invocation } from '../command-entry.ts';

export function namesCluster({ operands, flags }: Pick<Invocation, 'operands' | 'flags'>): boolean {
  const paths = [operands, flags.maple, flags.combine, flags.juice, flags.file, flags.output].flat();
  const stored = paths.find((path): path is string => typeof path === 'string' && isSdfsName(path));
  if (!flags.local)
    return flags.node !== undefined || Boolean(process.env.MAPLEJUICE_NODE) || stored !== undefined;
  if (flags.node !== undefined)
    throw new UsageError('--local runs on this machine, and --node on a cluster. Leave one out.');
  if (stored !== undefined)
    throw new UsageError(
      `--local uses no cluster, and ${stored} is in one. Leave out --local, or use a local path.`,
    );
  return false;
}
