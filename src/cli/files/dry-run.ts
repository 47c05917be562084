// What `--dry-run` prints: a line for each change that the command would make, or one JSON object.

import { printable } from '../../base/index.ts';
import type { PlannedChange } from '../../client/index.ts';
import { slicesOf } from '../../sdfs/index.ts';
import type { Invocation } from '../command-entry.ts';
import { writeOutput } from '../output.ts';
import { formatJson, printLine } from '../terminal.ts';

const CHANGES_PER_WRITE = 2000;
const ACTION_WIDTH = 'replace'.length;

/** `result` is what the real command would print under `--json`, and `sentence` says the same for people. */
export async function reportDryRun(
  flags: Invocation['flags'],
  changes: PlannedChange[],
  result: object,
  sentence: string,
): Promise<void> {
  if (flags.json) {
    const rows = changes.map(({ action, name, sizeBytes }) => ({ action, name, size: sizeBytes }));
    return writeOutput(`${formatJson({ ...result, dryRun: true, changes: rows })}\n`);
  }
  for (const slice of slicesOf(changes, CHANGES_PER_WRITE)) {
    const lines = slice.map(({ action, name }) => `${action.padEnd(ACTION_WIDTH)}  ${printable(name)}\n`);
    await writeOutput(lines.join(''));
  }
  printLine(printable(`${sentence} Nothing was changed.`));
}
