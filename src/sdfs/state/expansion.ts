// Finds the files that a job's source stands for, in the order in which a local folder would be read.

import { quote } from '../../base/index.ts';
import { isRpcError } from '../../net/index.ts';
import { Glob, isHidden } from '../glob.ts';
import { compareNames, folderName, folderPrefix, namePrefix } from '../names.ts';
import { SOURCE_KINDS, type PrefixMatch, type SourceKind } from '../object-methods.ts';
import type { StoredFile } from './block-table.ts';
import { refusal, type FileTree } from './file-tree.ts';

export interface Expansion<File> {
  kind: SourceKind;
  /** Empty files are among them. There are none if all that the source names is hidden. */
  files: File[];
}

/** The keyed sets of which the name may be a key, the longest first. */
export function prefixesOf(files: FileTree, name: string): PrefixMatch[] {
  const matches: PrefixMatch[] = [];
  for (const { index } of name.matchAll(/_/g)) {
    try {
      const file = files.get(folderName(name.slice(0, index)));
      if (file?.keying) matches.unshift({ prefix: file.name, keyStart: index + 1 });
    } catch (error) {
      // A key need not be fit for a name.
      if (!isRpcError(error, 'bad-name')) throw error;
    }
  }
  return matches;
}

/** Folder by folder: `a/z` comes before `a.txt`, although `/` is the greater byte. */
function inInputOrder(files: StoredFile[]): StoredFile[] {
  return files
    .filter(({ keying }) => !keying)
    .map((file) => ({ file, path: file.name.replaceAll('/', '\0') }))
    .sort((a, b) => compareNames(a.path, b.path))
    .map(({ file }) => file);
}

/** A part of a name that the user has begun to spell out is never hidden. */
function visibleWithPrefix(tree: FileTree, prefix: string): StoredFile[] | undefined {
  const files = [...tree.withPrefix(prefix)];
  if (files.length === 0) return undefined;
  const spelledCount = prefix.split('/').filter((part) => part !== '').length;
  return files.filter(({ name }) => !name.split('/').slice(spelledCount).some(isHidden));
}

function namedFile(tree: FileTree, source: string): StoredFile[] | undefined {
  const file = tree.get(folderName(source));
  return file && [file];
}

function matchesOf(tree: FileTree, source: string): StoredFile[] | undefined {
  const glob = new Glob(folderName(source));
  const files = [...tree.withPrefix(glob.prefix)].filter(({ name }) => glob.selects(name));
  return files.length > 0 ? files : undefined;
}

const READINGS: Record<SourceKind, (tree: FileTree, source: string) => StoredFile[] | undefined> = {
  file: namedFile,
  folder: (tree, source) => visibleWithPrefix(tree, folderPrefix(folderName(source))),
  glob: matchesOf,
  prefix: (tree, source) => visibleWithPrefix(tree, namePrefix(source)),
};

export function expandSource(
  tree: FileTree,
  source: string,
  kinds: readonly SourceKind[] = SOURCE_KINDS,
): Expansion<StoredFile> {
  for (const kind of kinds) {
    const files = READINGS[kind](tree, source);
    if (files === undefined) continue;
    const [first] = files;
    if (first && files.every(({ keying }) => keying))
      throw refusal('not-found', `${quote(first.name)} holds the keys of a maple. Read them with juice.`);
    return { kind, files: inInputOrder(files) };
  }
  const [set] = prefixesOf(tree, source);
  if (set) {
    const cause = `${quote(source)} is no stored file, and a job cannot read single keys of ${quote(set.prefix)}`;
    throw refusal('not-found', `${cause}. Read them all with juice, or get one and put it as a file.`);
  }
  throw refusal('not-found', `Nothing in SDFS matches ${quote(source)}. \`ls\` shows what there is.`);
}
