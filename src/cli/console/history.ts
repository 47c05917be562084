// A console's history, kept between runs. It is a convenience, so a file that fails is passed over.

import { appendFile, readFile, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';

export const HISTORY_SIZE = 1000;
const PRIVATE = { mode: 0o600 };

function historyFile(): string {
  return join(homedir(), '.maplejuice', 'history');
}

function ignore(): void {}

/** The newest line first, as readline wants it. */
export async function loadHistory(): Promise<string[]> {
  const lines = (await readFile(historyFile(), 'utf8').catch(() => '')).split('\n').filter(Boolean);
  const kept = lines.slice(-HISTORY_SIZE);
  if (lines.length > 2 * HISTORY_SIZE) await writeFile(historyFile(), `${kept.join('\n')}\n`).catch(ignore);
  return kept.reverse();
}

/** Appends, so that several consoles can share the file. */
export async function remember(line: string): Promise<void> {
  if (line.trim() !== '') await appendFile(historyFile(), `${line}\n`, PRIVATE).catch(ignore);
}
