// `maplejuice logs`, and `--log-dir` for a job on a cluster.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { OperationError, causeOf, formatCount, printable } from '../../base/index.ts';
import { readLogs, type AttemptLog } from '../../client/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { printLine, printWarning, report, writeOutput } from '../terminal.ts';

function warnOfMissing(count: number): void {
  if (count > 0)
    printWarning(`No log for ${formatCount(count, 'attempt')}: the node is down, or no longer keeps it.`);
}

function sectionOf({ task, number, node, state, log }: AttemptLog): string {
  return printable(
    `==> ${task}, attempt ${number} on ${node}: ${state} <==\n${log?.replace(/\r?\n$/, '')}\n`,
  );
}

export async function showLogs({ cluster, operands, flags, signal }: ClusterInvocation): Promise<void> {
  const [id = '', task] = operands;
  const logs = readLogs(cluster, { id, task }, signal);
  if (flags.json) return report(flags, await Readable.from(logs).toArray(), []);
  let missingCount = 0;
  let shownCount = 0;
  for await (const attempt of logs) {
    if (attempt.log === null) missingCount++;
    if (!attempt.log) continue;
    shownCount++;
    await writeOutput(sectionOf(attempt));
  }
  warnOfMissing(missingCount);
  if (missingCount + shownCount === 0) printLine('Nothing has been logged.');
}

export async function keepLogs(
  { cluster, flags, signal }: ClusterInvocation,
  id: string,
  folder: string,
): Promise<void> {
  let missingCount = 0;
  for await (const { task, number, log } of readLogs(cluster, { id }, signal)) {
    if (log === null) missingCount++;
    try {
      if (log) writeFileSync(join(folder, `${task}.${number}.log`), log);
    } catch (error) {
      throw new OperationError(
        `Cannot write a log to ${folder}: ${causeOf(error)}. Read it with logs ${id}.`,
      );
    }
  }
  if (!flags.json) warnOfMissing(missingCount);
}
