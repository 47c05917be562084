// A command's data, which goes to stdout: as text for people, or as JSON.

import { OperationError, printable } from '../base/index.ts';
import { formatJson, printLine, writeStdout } from './terminal.ts';

/** The reader has had enough, as `head` does. The command ends quietly, and that is no failure. */
export class OutputClosed extends Error {}

/** Resolves when stdout has taken the data, so a slow reader holds the writer back. */
export async function writeOutput(data: string | Uint8Array): Promise<void> {
  const outcome = await writeStdout(data);
  if (outcome === 'closed') throw new OutputClosed();
  if (outcome !== 'written') throw new OperationError(outcome.message);
}

/** Prints `value` under `--json`, and otherwise the lines, with any control characters spelled out. */
export function report(flags: Record<string, unknown>, value: unknown, lines: string[]): Promise<void> {
  return writeOutput(
    (flags.json ? [formatJson(value)] : lines.map(printable)).map((line) => `${line}\n`).join(''),
  );
}

/** The sentence is a message, not data, so it goes to stderr. */
export async function reportDone(
  flags: Record<string, unknown>,
  value: unknown,
  sentence: string,
): Promise<void> {
  if (flags.json) await report(flags, value, []);
  else printLine(printable(sentence));
}

/** Pads each column to its widest cell. */
export function alignColumns(rows: string[][]): string[] {
  const widths: number[] = [];
  for (const row of rows)
    row.forEach((cell, index) => (widths[index] = Math.max(widths[index] ?? 0, cell.length)));
  return rows.map((row) =>
    row
      .map((cell, index) => cell.padEnd(widths[index] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}
