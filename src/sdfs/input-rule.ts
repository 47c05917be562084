// Which names under its inputs a job leaves out. Local folders and SDFS share this rule. Every node applies it to
// Raft entries, so a change to what a stored `InputRule` means needs a new field.

import { Glob, startsWithDotOrUnderscore } from './glob.ts';

/** Other tools take this empty file to mean that a folder is complete. */
export const SUCCESS_FILE = '_SUCCESS';

export const MAX_EXCLUDES = 256;
export const MAX_EXCLUDE_LENGTH = 1024;

/** A job with no rule follows Hadoop's, and skips the names that start with `.` or `_`. */
export interface InputRule {
  exclude: string[];
  /** A folder that is the only input was not put there by a shell's `*`, so its own name does not exclude it. */
  isOnlyInput: boolean;
  /** The SDFS file or folder that the job writes. */
  output?: string | undefined;
  /** The SDFS file in which the job lists its rejects, if the user has named it. */
  rejects?: string | undefined;
}

/** Matches the names that Hadoop, Spark, Delta Lake, Python and macOS leave beside data. */
const MARKER =
  /^(_SUCCESS|_temporary|_logs|_metadata|_common_metadata|_started_.*|_committed_.*|_delta_log|_spark_metadata|__pycache__|__MACOSX)$/s;

export const SKIP_CAUSES = [
  'hidden',
  'excluded',
  'output',
  'link',
  'broken',
  'loop',
  'special',
  'held',
  'damaged',
] as const;
export type SkipCause = (typeof SKIP_CAUSES)[number];

/** How many names were skipped for each cause, and the first few. A folder counts once, and its name ends in `/`. */
export type Skips = Partial<Record<SkipCause, { count: number; names: string[] }>>;

const MAX_SKIPS_NAMED = 5;

export function addSkip(skips: Skips, cause: SkipCause, name: string): void {
  const { count, names } = skips[cause] ?? { count: 0, names: [] };
  skips[cause] = { count: count + 1, names: names.length < MAX_SKIPS_NAMED ? [...names, name] : names };
}

export function mergeSkips(all: Skips[]): Skips {
  const merged: Skips = {};
  for (const cause of SKIP_CAUSES) {
    const groups = all.flatMap((skips) => skips[cause] ?? []);
    if (groups.length === 0) continue;
    merged[cause] = {
      count: groups.reduce((total, { count }) => total + count, 0),
      names: groups.flatMap(({ names }) => names).slice(0, MAX_SKIPS_NAMED),
    };
  }
  return merged;
}

export function countSkips(skips: Skips): number {
  return Object.values(skips).reduce((total, { count }) => total + count, 0);
}

export function partsOfPath(path: string): string[] {
  return path.split('/').filter((part) => part !== '' && part !== '.');
}

interface Exclusion {
  glob: Glob;
  /** Set if the pattern has a `/` before its end, so that it matches a path and not a single name. */
  isPath: boolean;
  isForFolders: boolean;
}

function exclusionOf(typed: string): Exclusion {
  // eslint-disable-next-line no-restricted-syntax -- The Raft log holds the patterns as they were typed.
  const pattern = typed.replace(/^sdfs:/, '/');
  return {
    glob: new Glob(partsOfPath(pattern).join('/')),
    isPath: /\/[^/]/.test(pattern),
    isForFolders: pattern.endsWith('/'),
  };
}

/** Paths are given as parts. The first `inputDepth` of them are the input as the user typed it. */
export class NameFilter {
  readonly isHidden: (part: string) => boolean;
  readonly #exclusions: Exclusion[];
  readonly #isOnlyInput: boolean;

  constructor(rule: InputRule | undefined) {
    this.isHidden = rule ? (part) => part.startsWith('.') || MARKER.test(part) : startsWithDotOrUnderscore;
    this.#exclusions = (rule?.exclude ?? []).map(exclusionOf);
    this.#isOnlyInput = rule?.isOnlyInput ?? false;
  }

  /** Whether a file or folder under an input is excluded. The folders between them must have passed already. */
  excludes(path: readonly string[], inputDepth: number, isFolder: boolean): boolean {
    return this.#exclusions.some(({ glob, isPath, isForFolders }) => {
      if (isForFolders && !isFolder) return false;
      if (!isPath) return glob.matchesPath(path.slice(-1));
      return glob.matchesPath(path) || glob.matchesPath(path.slice(inputDepth));
    });
  }

  /** Whether an input itself is excluded. The user may have named it through a shell's `*`. */
  excludesInput(path: readonly string[], isFolder: boolean): boolean {
    if (path.length === 0 || (isFolder && this.#isOnlyInput)) return false;
    if (this.excludes(path, 0, isFolder)) return true;
    return this.#exclusions.some(
      ({ glob, isPath }) => isPath && path.slice(1).some((_, at) => glob.matchesPath(path.slice(0, at + 1))),
    );
  }
}
