// Runs a job under --skip-bad, and reads what it has set aside.

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Reject } from '../../../src/workers/task.ts';
import { temporaryFolder, type Files } from '../../support/folders.ts';
import { succeed } from './shell.ts';

/** Copies its input, counts it, and exits with 3 on a line that has BAD in it, after it has printed and counted that. */
export const PICKY = `#!/usr/bin/awk -f
  { print; print "reporter:counter:g,lines,1" > "/dev/stderr" }
  /BAD/ { print "cannot do " $0 > "/dev/stderr"; exit 3 }`;

export interface Skipped {
  stdout: string;
  stderr: string;
  rejects: Reject[];
}

export async function skipping(words: string, files: Files): Promise<Skipped> {
  const folder = temporaryFolder(files);
  const { stdout, stderr } = await succeed(
    `maplejuice run --skip-bad 500 --rejects out.jsonl ${words}`,
    folder,
  );
  const path = join(folder, 'out.jsonl');
  const listed = existsSync(path) ? readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
  return { stdout, stderr, rejects: listed.map((line) => JSON.parse(line) as Reject) };
}

export function placesOf({ rejects }: Skipped): [number | undefined, string | undefined][] {
  return rejects.map(({ line, record }) => [line, record]);
}
