// Turns a translated streaming job into a request, once its local inputs are known to exist.

import { expandLocalInput, type StreamingJob } from '../../interop/index.ts';
import { isSdfsName, type JobRequest } from '../../jobs/index.ts';
import { parseLocation, type Storage } from '../../storage/index.ts';
import type { Invocation } from '../command-entry.ts';
import { settingsOf, type RunFlags } from '../run/request.ts';

const LONGEST_PART_NAME = 'part-00000.deflate';

function runsOneTask({ task, rerun }: RunFlags): boolean {
  return (task ?? rerun) !== undefined;
}

export async function streamingRequest(
  { stage, inputs: patterns, output, files }: StreamingJob,
  { flags }: Invocation,
  storage: Storage,
): Promise<JobRequest> {
  const isOneTask = runsOneTask(flags);
  if (!isOneTask)
    await storage.checkOutput(parseLocation(output), { isFolder: true, longestName: LONGEST_PART_NAME });
  const inputs = patterns.flatMap((pattern) => (isSdfsName(pattern) ? [pattern] : expandLocalInput(pattern)));
  return {
    ...settingsOf(flags),
    programs: { stage },
    inputs,
    renamedFiles: files,
    output: isOneTask ? undefined : output,
    isFolder: true,
  };
}
