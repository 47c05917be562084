// Compares the keys of a kept job with those of the job that may resume it.

import type { ReuseReport, WorkKeys } from './work.ts';

/** A digest in `WorkKeys.programs` starts with this many characters that depend only on where the thing is. */
export const PLACE_CHARACTERS = 8;

/**
 * It ends the digest of something that a program only mentions, such as an interpreter or a variable. Those come and go
 * with each edit of the program, so one is reported only if both jobs have it.
 */
export const MENTION_MARK = '?';

function placeOf(digest: string): string {
  return digest.slice(0, PLACE_CHARACTERS);
}

function digestsByPlace({ programs }: WorkKeys): Map<string, string> {
  return new Map(Object.values(programs).map((digest) => [placeOf(digest), digest]));
}

/** The names of what has been edited, added or removed. Another spelling of a name is no change. */
export function changedPrograms(kept: WorkKeys, now: WorkKeys): string[] {
  const [before, after] = [digestsByPlace(kept), digestsByPlace(now)];
  const edited = Object.entries(now.programs).filter(([, digest]) => {
    const old = before.get(placeOf(digest));
    return old === undefined ? !digest.endsWith(MENTION_MARK) : old !== digest;
  });
  const removed = Object.entries(kept.programs).filter(
    ([, digest]) => !after.has(placeOf(digest)) && !digest.endsWith(MENTION_MARK),
  );
  return [...new Set([...edited, ...removed].map(([name]) => name))].sort();
}

/** A job may gain a `--file` or a juice's file, as that is a way to mend it. One that has lost any is another job. */
export function mayResume(kept: WorkKeys, now: WorkKeys): boolean {
  const paths = new Set(now.paths);
  return kept.job === now.job && (kept.paths ?? []).every((path) => paths.has(path));
}

/** Says why a job cannot resume the kept one that the user may have meant. `others` are given newest first. */
export function differenceFrom(others: WorkKeys[], now: WorkKeys): ReuseReport['keptJobDiffersIn'] {
  if (others.some((kept) => kept.job === now.job && !mayResume(kept, now))) return 'files';
  const nearest = others.find(({ job, recipe }) => job !== now.job && recipe.program === now.recipe.program);
  if (nearest === undefined) return undefined;
  return (
    (['variables', 'options'] as const).find((part) => nearest.recipe[part] !== now.recipe[part]) ?? 'other'
  );
}
