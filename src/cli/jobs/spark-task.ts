// The hidden `run --spark-task`, which Spark's driver and executors start. It answers each line of JSON with one.

import { createInterface } from 'node:readline';
import { OperationError, UsageError } from '../../base/index.ts';
import {
  skipCausesOf,
  splittingOf,
  type NamesRequest,
  type SplittingRequest,
} from '../../interop/spark/inputs.ts';
import { checkDeployMode } from '../../interop/spark/job.ts';
import {
  endPhase,
  runSparkTask,
  type PhaseEndRequest,
  type SparkTaskRequest,
} from '../../interop/spark/task.ts';
import { JobFailure } from '../../jobs/report.ts';
import { Pool } from '../../workers/pool.ts';
import type { Invocation } from '../command-entry.ts';
import { failureReportOf } from './failure-report.ts';

type DriverRequest =
  | SparkTaskRequest
  | PhaseEndRequest
  | NamesRequest
  | SplittingRequest
  | { kind: 'deploy-mode'; settings: string[] };

function failureOf(error: unknown): object {
  if (error instanceof JobFailure) return failureReportOf(error.failed);
  if (error instanceof OperationError) return { error: error.message, isUsage: error instanceof UsageError };
  throw error;
}

export async function sparkTask({ signal }: Invocation): Promise<void> {
  const orphaned = new AbortController();
  const lines = createInterface({ input: process.stdin, signal });
  lines.once('close', () => orphaned.abort(new OperationError('Spark has ended this task.')));
  let pool: Pool | undefined;

  async function answer(request: DriverRequest): Promise<unknown> {
    if (request.kind === 'deploy-mode') return checkDeployMode(request.settings);
    if (request.kind === 'names') return skipCausesOf(request);
    if (request.kind === 'splitting') return splittingOf(request);
    if (request.kind === 'phase-end') return endPhase(request);
    pool ??= new Pool(1);
    const report = await runSparkTask(request, pool, orphaned.signal);
    process.stderr.write(report.log);
    return report;
  }

  try {
    for await (const line of lines) {
      const reply = await answer(JSON.parse(line) as DriverRequest).then(
        (value) => ({ answer: value ?? null }),
        (error: unknown) => ({ failure: failureOf(error) }),
      );
      process.stdout.write(`${JSON.stringify(reply)}\n`);
    }
  } finally {
    await pool?.close();
    process.stdin.destroy();
  }
}
