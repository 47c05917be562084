// Adds the stages that shape a job's result after the user's own. They are stages like any other, so they are retried,
// resumed and freed in the same way, on one machine and on a cluster.

import { compressionOfOutput } from '../storage/compression.ts';
import { withOrderStages } from './ordering.ts';
import type { JobRequest } from './request.ts';
import { wholeJobOptions } from './spec.ts';
import type { StageSpec } from './stages.ts';

/** Only a result of lines is shaped: not a PREFIX, Hadoop's folder or an index. */
export function withResultStages(stages: StageSpec[], request: JobRequest): StageSpec[] {
  const { programs, destination, output, folder } = request;
  const makesPrefix = 'command' in programs && programs.command === 'maple';
  if (makesPrefix || 'stage' in programs || destination) return stages;
  // Each file of `each` is what a command wrote, whatever its name says.
  if (folder?.isShared) return stages.with(-1, { ...(stages.at(-1) as StageSpec), folder });
  const compression = compressionOfOutput(folder?.template ?? output.text);
  const options = wholeJobOptions({ stages });
  const ordered = withOrderStages(stages, options, folder?.template.includes('{key}') ?? false);
  const last = ordered.at(-1) as StageSpec;
  return ordered.with(-1, { ...last, ...(compression && { compression }), ...(folder && { folder }) });
}
