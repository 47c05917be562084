// A failure's report quotes the input that caused it. A purge of that input takes the quotes out of the history of jobs.

import { parseLocator } from '../locators.ts';
import type { PurgeTest } from './kept-table.ts';
import type { JobEntry, JobRecord } from './state.ts';

const MESSAGE = 'It failed on a file that has since been purged.';

/** `describeExcess` lists rejects in lines of this form. */
const LISTED_REJECT = /^ {2}(.+?), line \d+, /gm;

function hasFailedOn({ failed, error = '' }: JobRecord, isPurged: PurgeTest): boolean {
  const task = failed?.planned.task;
  if (task?.kind !== 'maple')
    return error.matchAll(LISTED_REJECT).some(([, name = '']) => isPurged({ name }));
  return task.pieces.some(({ file: { name, path } }) => {
    const located = parseLocator(path);
    return isPurged({ name, version: located.kind === 'replicated' ? located.fileId : undefined });
  });
}

/** A program's error often repeats the line that it failed on, so the errors of all attempts go too. */
export function withoutPurgedInput(entry: JobEntry, isPurged: PurgeTest): JobEntry {
  const { record, attempts } = entry;
  if (!hasFailedOn(record, isPurged)) return entry;
  return {
    ...entry,
    record: { ...record, error: MESSAGE, failed: undefined },
    attempts: attempts.map((attempt) => (attempt.error ? { ...attempt, error: MESSAGE } : attempt)),
  };
}
