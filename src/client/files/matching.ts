// Finds the stored files that a pattern matches. The matching is done here, so that a node only lists names.

import { quote, shellWord } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { allFiles, allPages } from '../../sdfs/batches.ts';
import { Glob } from '../../sdfs/glob.ts';
import { listFiles, listTrash, type ListedFile } from '../../sdfs/methods.ts';
import { compareNames, folderName, foldersAbove } from '../../sdfs/names.ts';
import type { Cluster, ReadOptions } from '../../sdfs/transfer/transfer.ts';
import { findKeyViews } from './keys.ts';

const LAST_CHARACTER = '\u{10ffff}';

export interface MatchOptions extends ReadOptions {
  /** If this is given, the files in a folder that matches are left out, and it is called for each such folder. */
  onFolder?: ((folder: string) => void) | undefined;
}

function isDotName(part: string): boolean {
  return part.startsWith('.');
}

/** As in a shell, a pattern that ends in `/` matches only folders, and `a/**` does not match a file named `a`. */
function globOf(pattern: string): Glob {
  const name = folderName(pattern);
  const parts = name === '' ? [] : [name];
  const needsMore = name === '' || pattern.endsWith('/') || /(^|\/)\*\*$/.test(name);
  return new Glob([...parts, ...(needsMore ? ['*'] : [])].join('/'));
}

/** If a page ends inside a folder where nothing can match, the next page starts after that folder. */
function skipAhead(glob: Glob, next: string | undefined): string | undefined {
  if (next === undefined) return undefined;
  const folder = foldersAbove(next).find((each) => !glob.mayMatchIn(each));
  const end = folder === undefined ? next : `${folder}/${LAST_CHARACTER}`;
  return compareNames(end, next) > 0 ? end : next;
}

async function noMatch(cluster: Cluster, pattern: string, glob: Glob, options: ReadOptions): Promise<Error> {
  const [view] = await findKeyViews(cluster, glob.prefix, options);
  const wayOut = view
    ? `A pattern matches no keys of a maple. \`ls --keys ${shellWord(view.prefix)}\` lists them.`
    : '`ls` shows what there is.';
  return new RpcError('not-found', `No file in SDFS matches ${quote(pattern)}. ${wayOut}`);
}

/**
 * Yields the matching files in pages, in the order of their names, and fails if there are none. A part of a name that
 * starts with a dot is matched only by a pattern that spells the dot.
 */
export async function* filesMatching(
  cluster: Cluster,
  pattern: string,
  options: MatchOptions = {},
): AsyncGenerator<ListedFile[]> {
  const { stale, signal, onFolder } = options;
  const glob = globOf(pattern);
  let lastFolder: string | undefined;
  const isMatch = ({ name }: ListedFile): boolean => {
    if (!glob.selects(name, isDotName)) return false;
    if (!onFolder || glob.matchesName(name, isDotName)) return true;
    const folder = foldersAbove(name).find((each) => glob.matchesName(each, isDotName));
    if (folder !== undefined && folder !== lastFolder) onFolder(folder);
    lastFolder = folder;
    return false;
  };
  let isFound = false;
  for await (const files of allPages(async (after) => {
    const request = { name: glob.prefix, isPrefix: true, after, stale };
    const page = await cluster.call(listFiles, request, { signal });
    return { files: page.files.filter(isMatch), next: skipAhead(glob, page.next) };
  })) {
    isFound ||= files.length > 0;
    yield files;
  }
  if (!isFound) throw await noMatch(cluster, pattern, glob, options);
}

/** The names that match as a whole and have old versions, whether or not a file has them now. */
export async function trashedNamesMatching(
  cluster: Cluster,
  pattern: string,
  signal: AbortSignal,
): Promise<string[]> {
  const glob = globOf(pattern);
  const folder = glob.prefix.slice(0, glob.prefix.lastIndexOf('/') + 1);
  const names = new Set<string>();
  for await (const { name } of allFiles((after) =>
    cluster.call(listTrash, { name: folder, after }, { signal }),
  ))
    if (glob.matchesName(name, isDotName)) names.add(name);
  return [...names];
}
