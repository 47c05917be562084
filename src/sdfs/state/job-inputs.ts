// Finds the files that a job's source stands for, in the order in which a local folder would be read.

import { quote } from '../../base/index.ts';
import { isRpcError } from '../../net/method.ts';
import { Glob } from '../glob.ts';
import {
  NameFilter,
  addSkip,
  partsOfPath,
  type InputRule,
  type SkipCause,
  type Skips,
} from '../input-rule.ts';
import { SOURCE_KINDS, type PrefixMatch, type SourceKind } from '../methods.ts';
import { compareNames, folderName, folderPrefix, namePrefix } from '../names.ts';
import type { StoredFile } from './block-table.ts';
import { refusal, type FileTree } from './file-tree.ts';

export interface Expansion<File> {
  kind: SourceKind;
  /** Empty files are included. The list is empty if everything that the source names is skipped. */
  files: File[];
  skips: Skips;
}

/** Finds the keyed sets for which the name could be `PREFIX_K`, the longest PREFIX first. */
export function prefixesOf(files: FileTree, name: string): PrefixMatch[] {
  const matches: PrefixMatch[] = [];
  for (const { index } of name.matchAll(/_/g)) {
    try {
      const file = files.get(folderName(name.slice(0, index)));
      if (file?.keying) matches.unshift({ prefix: file.name, keyStart: index + 1 });
    } catch (error) {
      // A key may hold characters that a name cannot, so a bad name just means that this is no PREFIX.
      if (!isRpcError(error, 'bad-name')) throw error;
    }
  }
  return matches;
}

/** Sorts folder by folder, as a local disk is read: `a/z` comes before `a.txt`, although `/` is the greater byte. */
function inInputOrder(files: StoredFile[]): StoredFile[] {
  return files
    .filter(({ keying }) => !keying)
    .map((file) => ({ file, path: file.name.replaceAll('/', '\0') }))
    .sort((a, b) => compareNames(a.path, b.path))
    .map(({ file }) => file);
}

/** The files that a source names, before any is skipped. */
interface SourceMatch {
  files: StoredFile[];
  /** How many leading parts of each name the user has spelled out in full. */
  inputDepth: number;
  /**
   * Whether the part at this index is skipped as hidden. A part that the user has begun to spell out is never skipped.
   */
  hides(parts: string[], index: number): boolean;
}

type Matcher = (tree: FileTree, source: string, filter: NameFilter) => SourceMatch | undefined;

function matchFile(tree: FileTree, source: string): SourceMatch | undefined {
  const file = tree.get(folderName(source));
  return file && { files: [file], inputDepth: partsOfPath(file.name).length, hides: () => false };
}

function matchPrefix(tree: FileTree, prefix: string, filter: NameFilter): SourceMatch | undefined {
  const files = [...tree.withPrefix(prefix)];
  if (files.length === 0) return undefined;
  const parts = prefix.split('/');
  const spelledCount = parts.filter((part) => part !== '').length;
  return {
    files,
    inputDepth: parts.length - 1,
    hides: (name, index) => index >= spelledCount && filter.isHidden(name[index]!),
  };
}

function matchGlob(tree: FileTree, source: string, { isHidden }: NameFilter): SourceMatch | undefined {
  const pattern = folderName(source);
  const glob = new Glob(pattern);
  const files = [...tree.withPrefix(glob.prefix)].filter(({ name }) => glob.selects(name, () => false));
  const isVisible = (name: string): boolean =>
    !name.split('/').some(isHidden) || glob.selects(name, isHidden);
  if (!files.some(({ name }) => isVisible(name))) return undefined;
  const wildcardDepth = pattern.split('/').findIndex((part) => /[*?[{\\]/.test(part));
  const inputDepth = Math.max(wildcardDepth, 0);
  return {
    files,
    inputDepth,
    hides: (parts, index) => index >= inputDepth && isHidden(parts[index]!) && !isVisible(parts.join('/')),
  };
}

const MATCHERS: Record<SourceKind, Matcher> = {
  file: matchFile,
  folder: (tree, source, filter) => matchPrefix(tree, folderPrefix(folderName(source)), filter),
  glob: matchGlob,
  prefix: (tree, source, filter) => matchPrefix(tree, namePrefix(source), filter),
};

/**
 * Why the file is left out, if it is, and how many parts of its name make the file or folder that is skipped.
 * The first `passedDepth` parts are known not to be excluded.
 */
function findSkip(
  parts: string[],
  kind: SourceKind,
  match: SourceMatch,
  filter: NameFilter,
  passedDepth: number,
): [cause: SkipCause, depth: number] | undefined {
  const { inputDepth } = match;
  const isNamed = kind === 'file' || kind === 'folder';
  if (
    isNamed &&
    passedDepth < inputDepth &&
    filter.excludesInput(parts.slice(0, inputDepth), kind === 'folder')
  )
    return ['excluded', inputDepth];
  for (let depth = inputDepth + 1; depth <= parts.length; depth++) {
    if (match.hides(parts, depth - 1)) return ['hidden', depth];
    if (depth > passedDepth && filter.excludes(parts.slice(0, depth), inputDepth, depth < parts.length))
      return ['excluded', depth];
  }
  return undefined;
}

function select(
  kind: SourceKind,
  match: SourceMatch,
  filter: NameFilter,
  output: string,
): Expansion<StoredFile> {
  const skips: Skips = {};
  const skippedNames = new Set<string>();
  const skip = (cause: SkipCause, name: string): void => {
    if (!skippedNames.has(name)) addSkip(skips, cause, `sdfs:${name}`);
    skippedNames.add(name);
  };
  const files: StoredFile[] = [];
  // This runs on every node's main thread, so a folder's name is matched once for all of its files.
  let passed: string[] = [];
  for (const file of match.files) {
    const { name } = file;
    const parts = name.split('/');
    const passedDepth = parts.findIndex((part, at) => part !== passed[at] || at === parts.length - 1);
    const [cause, depth = parts.length] = findSkip(parts, kind, match, filter, passedDepth) ?? [];
    passed = parts.slice(0, depth - 1);
    if (cause) skip(cause, depth < parts.length ? `${parts.slice(0, depth).join('/')}/` : name);
    else if (kind !== 'file' && name === output && !file.keying) skip('output', name);
    else if (kind !== 'file' && name.startsWith(`${output}/`)) skip('output', `${output}/`);
    else files.push(file);
  }
  const [first] = files;
  if (first && files.every(({ keying }) => keying))
    throw refusal('not-found', `${quote(first.name)} holds the keys of a maple. Read them with juice.`);
  return { kind, files: inInputOrder(files), skips };
}

export function expandSource(
  tree: FileTree,
  source: string,
  kinds: readonly SourceKind[] = SOURCE_KINDS,
  rule?: InputRule,
): Expansion<StoredFile> {
  const filter = new NameFilter(rule);
  for (const kind of kinds) {
    const match = MATCHERS[kind](tree, source, filter);
    if (match) return select(kind, match, filter, folderName(rule?.output ?? ''));
  }
  const [set] = prefixesOf(tree, source);
  if (set) {
    const cause = `${quote(source)} is no stored file, and a job cannot read single keys of ${quote(set.prefix)}`;
    throw refusal('not-found', `${cause}. Read them all with juice, or get one and put it as a file.`);
  }
  throw refusal('not-found', `Nothing in SDFS matches ${quote(source)}. \`ls\` shows what there is.`);
}
