// Shapes the result of a job on Spark. Spark runs the user's stages and orders the result. Shards, files by key and
// formats need the whole result first, so its lines come to this machine, and our own engine runs the write stage.

import { statSync } from 'node:fs';
import { UsageError, printable, usableCores } from '../../base/index.ts';
import type { LocalJobTotals } from '../../jobs/local-job.ts';
import { runPlan } from '../../jobs/local.ts';
import { countFiles, filesOfTask } from '../../jobs/output-template.ts';
import { planAfter } from '../../jobs/plan.ts';
import { taskTotalsOf } from '../../jobs/report.ts';
import type { JobRequest } from '../../jobs/request.ts';
import type { Scratch } from '../../jobs/scratch.ts';
import type { StageSpec } from '../../jobs/stages.ts';
import { consumeFile } from '../../storage/local.ts';
import type { Destination } from '../../storage/storage.ts';
import { defaultMemoryBytes } from '../../workers/limits.ts';
import { Pool } from '../../workers/pool.ts';
import { isUri } from './job.ts';

export interface DividedStages {
  onSpark: StageSpec[];
  /** It is set if the result's lines are not yet what the user has asked for. */
  write?: StageSpec;
}

export function divideStages(stages: StageSpec[], { output }: JobRequest): DividedStages {
  const { folder, compression, ...last } = stages.at(-1) as StageSpec;
  const hasWriteStage = last.purpose === 'write';
  if (!hasWriteStage && folder === undefined) return { onSpark: stages };
  if (!isUri(output.text)) {
    const write: StageSpec = {
      ...(hasWriteStage ? last : { purpose: 'write', options: {} }),
      folder,
      compression,
    };
    return { onSpark: hasWriteStage ? stages.slice(0, -1) : stages.with(-1, last), write };
  }
  if (!hasWriteStage && folder?.template === 'part-{n}') return { onSpark: stages.with(-1, last) };
  throw new UsageError(
    `Spark writes ${printable(output.text)} as a folder of plain lines, with names of its own. A template, --shards, ` +
      '--output-format, and a .csv or .tsv name for rows need a local output.',
  );
}

type Written = Pick<LocalJobTotals, 'outputBytes' | 'outputFiles' | 'guardedCells'>;

/** Adds the lines in the file at `path` to the destination, through the write stage if there is one. */
export async function deliverResult(
  path: string,
  { onSpark, write }: DividedStages,
  destination: Destination,
  { scratch, signal }: { scratch: Scratch; signal: AbortSignal },
): Promise<Written> {
  const lines = { path, start: 0, end: statSync(path).size };
  if (write === undefined) {
    await destination.add(consumeFile(lines), signal);
    return { outputBytes: lines.end };
  }
  const slots = usableCores();
  const stages = [...onSpark, write];
  const job = {
    stages,
    inputs: [],
    shippedFolder: scratch.folder,
    slots,
    memoryBytes: defaultMemoryBytes(slots),
  };
  const pool = new Pool(slots);
  const running = runPlan(planAfter(job, onSpark.length, [{ lines }]), {
    pool,
    scratch,
    observer: {},
    signal,
  });
  const { results, commits } = await running.finally(() => pool.close());
  for (const [index, result] of results.entries()) {
    const files = filesOfTask(result, write.folder, index, results.length);
    if (result.lines) await destination.add(consumeFile(result.lines), signal, files);
  }
  const { outputBytes, guardedCells } = taskTotalsOf(commits, results);
  return { outputBytes, guardedCells, outputFiles: write.folder && countFiles(results, write.folder) };
}
