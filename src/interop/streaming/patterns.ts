// Finds the local files and folders that a pattern of `-input` stands for, by the same rules as for patterns in SDFS.

import { existsSync, lstatSync, readdirSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { OperationError, UsageError, causeOf } from '../../base/index.ts';
import { Glob, alternativesOf, startsWithDotOrUnderscore } from '../../sdfs/glob.ts';

export class MissingInput extends OperationError {
  constructor(path: string) {
    super(`The input ${path} does not exist, and matches no file.`);
  }
}

function isFolder(path: string): boolean {
  return existsSync(path) && statSync(path).isDirectory();
}

function namesIn(folder: string): string[] {
  try {
    return isFolder(folder) ? readdirSync(folder) : [];
  } catch (error) {
    throw new UsageError(`Cannot read ${folder}: ${causeOf(error)}.`);
  }
}

/**
 * Yields the folder and every folder under it that is not hidden. A folder that links lead to twice is entered once.
 */
function* foldersUnder(folder: string, seen: Set<string> = new Set()): Generator<string> {
  if (!isFolder(folder) || seen.has(realpathSync.native(folder))) return;
  seen.add(realpathSync.native(folder));
  yield folder;
  for (const name of namesIn(folder))
    if (!startsWithDotOrUnderscore(name)) yield* foldersUnder(join(folder, name), seen);
}

/** `pattern` must have had its alternatives in braces expanded. */
function matchesOf(pattern: string): string[] {
  const parts = pattern.split('/').filter((part) => part !== '');
  // A trailing `**` adds nothing, because an input folder is read with everything under it.
  while (parts.at(-1) === '**') parts.pop();
  let paths = [pattern.startsWith('/') ? '/' : process.cwd()];
  for (const part of parts) {
    const glob = new Glob(part);
    paths = paths.flatMap((path) => {
      if (part === '**') return [...foldersUnder(path)];
      const names = glob.prefix === part ? [part] : namesIn(path).filter((name) => glob.selects(name));
      return names.map((name) => join(path, name));
    });
  }
  // A name that is not UTF-8 cannot be looked up here, so it is kept for the job's listing of inputs to find.
  return paths.filter((path) => existsSync(path) || path.includes('\ufffd'));
}

/** Leaves out each path that lies inside another of the paths, or that leads to the same file. */
function withoutOverlaps(paths: string[]): string[] {
  const byRealPath = new Map<string, string>();
  for (const path of paths) {
    const isFound = existsSync(path);
    const real = isFound ? realpathSync.native(path) : path;
    if (!byRealPath.has(real) || (isFound && !lstatSync(path).isSymbolicLink())) byRealPath.set(real, path);
  }
  const isHeld = (real: string): boolean => {
    const folder = dirname(real);
    if (folder === real || startsWithDotOrUnderscore(basename(real))) return false;
    return byRealPath.has(folder) || isHeld(folder);
  };
  return [...byRealPath].filter(([real]) => !isHeld(real)).map(([, path]) => path);
}

/** The absolute paths that a local input stands for. An exact name wins over a pattern. */
export function expandLocalInput(path: string): string[] {
  if (existsSync(path)) return [resolve(path)];
  const matches = withoutOverlaps(alternativesOf(path).flatMap(matchesOf));
  if (matches.length === 0) throw new MissingInput(path);
  // SDFS sorts whole names, in which a folder is followed by a slash.
  const keyed = matches.map((match) => ({ match, key: Buffer.from(isFolder(match) ? `${match}/` : match) }));
  return keyed.sort((a, b) => a.key.compare(b.key)).map(({ match }) => match);
}
