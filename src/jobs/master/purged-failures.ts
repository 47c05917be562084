// A failure's report quotes the input that caused it. A purge of that input takes the quotes out of the history of jobs.

import type { KeptInput } from '../kept/work.ts';
import { parseLocator } from '../locators.ts';
import type { PurgeTest } from './kept-table.ts';
import type { JobEntry, JobRecord } from './state.ts';

const MESSAGE = 'It failed on a file that has since been purged.';

/** `describeExcess` lists rejects in lines of this form. */
const LISTED_REJECT = /^ {2}(.+?), line \d+, /gm;

function hasFailedOn({ failed, error = '' }: JobRecord, inputs: KeptInput[], isPurged: PurgeTest): boolean {
  const task = failed?.planned.task;
  // Whatever follows the first maples has read every input.
  if (failed && !failed.planned.id.startsWith('maple-')) return inputs.some(isPurged);
  if (task?.kind !== 'maple')
    return error.matchAll(LISTED_REJECT).some(([, name = '']) => isPurged({ name }));
  return task.pieces.some(({ file: { name, path } }) => {
    const located = parseLocator(path);
    return isPurged({ name, version: located.kind === 'replicated' ? located.fileId : undefined });
  });
}

/**
 * `inputs` are those of the job's kept work, as the history lists none. A program's error often repeats the line that it
 * failed on, so the errors of all attempts go too.
 */
export function withoutPurgedInput(entry: JobEntry, inputs: KeptInput[], isPurged: PurgeTest): JobEntry {
  const { record, attempts } = entry;
  if (!hasFailedOn(record, inputs, isPurged)) return entry;
  return {
    ...entry,
    record: { ...record, error: MESSAGE, failed: undefined },
    attempts: attempts.map((attempt) => (attempt.error ? { ...attempt, error: MESSAGE } : attempt)),
  };
}
