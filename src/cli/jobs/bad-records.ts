// What a user is told of the records and files that a job set aside, of damaged files that failed it, and of a sample.

import { formatCount, printable } from '../../base/index.ts';
import { countRejects, isListForClient, type RejectTotals } from '../../jobs/rejects.ts';
import type { FailedAttempt, TaskTotals } from '../../jobs/report.ts';
import type { JobRequest } from '../../jobs/request.ts';
import { countSkips, type Skips } from '../../sdfs/input-rule.ts';
import type { TaskFailure } from '../../workers/task.ts';

export interface DamageReport {
  damagedFiles?: TaskFailure['damagedFiles'];
  /** How many more were found than are listed. */
  unlistedDamagedFiles?: number | undefined;
  /** Set if the job ended before it had checked all of its files. */
  hasUncheckedFiles?: true | undefined;
}

type Totals = RejectTotals & Pick<TaskTotals, 'sample'>;

/** The names that the listing left out, and the files that tasks set aside. */
export function skipsWithDamage(skips: Skips | undefined, totals: RejectTotals | undefined): Skips {
  return { ...skips, ...(totals?.damaged && { damaged: totals.damaged }) };
}

export function badRecordsJson(listingSkips: Skips | undefined, totals: Totals): object {
  const { rejected = 0, rejectsFile, sample } = totals;
  const skips = skipsWithDamage(listingSkips, totals);
  const skippedFiles = countSkips(skips);
  return { rejected, rejectsFile, sample, skippedFiles, skips: skippedFiles > 0 ? skips : undefined };
}

/** Gives printable lines. They end in no full stop after a file's name, which a user may want to copy. */
export function describeBadRecords(totals: Totals, placeNote: string = ''): string[] {
  const { rejected, damaged, rejectsFile, sample } = totals;
  const lines: string[] = [];
  const place = rejectsFile === undefined ? '' : `, listed${placeNote} in ${rejectsFile}`;
  if (rejected || damaged) lines.push(printable(`Set aside ${countRejects(totals)}${place}`));
  if (sample !== undefined)
    lines.push(`This was a sample of at most the first ${formatCount(sample, 'record')} of the input.`);
  return lines;
}

export function describeListedJob({ id, totals = {} }: { id: string; totals?: Totals }): string[] {
  return describeBadRecords(totals, isListForClient(id, totals) ? ' until a client fetches them' : '');
}

export function damageReportOf({ failure: { damagedFiles = [] }, survey }: FailedAttempt): DamageReport {
  if (damagedFiles.length === 0) return {};
  return {
    damagedFiles,
    unlistedDamagedFiles: (survey && survey.damagedCount - damagedFiles.length) || undefined,
    hasUncheckedFiles: survey?.isWhole === false || undefined,
  };
}

/** It follows the error. `streaming` and `search index` have no `--skip-bad`. */
export function damageAdviceOf(
  { planned: { task }, failure, survey }: FailedAttempt,
  request?: JobRequest,
): string {
  const count = survey?.damagedCount ?? failure.damagedFiles?.length ?? 0;
  const hasOption = task.kind === 'maple' && !task.settings.pairing && !request?.searchIndex;
  if (count === 0 || !hasOption || failure.message.includes('--skip-bad')) return '';
  return ` To go on without ${count === 1 ? 'it' : `the ${count} damaged files`}, pass --skip-bad ${count}.`;
}

/** The lines of a failure report, which need not repeat an error that names the only damaged file. */
export function describeDamage(report: DamageReport): string | undefined {
  const { damagedFiles = [], unlistedDamagedFiles, hasUncheckedFiles } = report;
  if (damagedFiles.length <= 1 && !hasUncheckedFiles) return undefined;
  return [
    ...damagedFiles.map(({ file, error }) => `${file}: ${error}`),
    ...(unlistedDamagedFiles ? [`and ${unlistedDamagedFiles} more`] : []),
    ...(hasUncheckedFiles ? ['There may be more, as the job ended before it had checked every file.'] : []),
  ].join('\n');
}
