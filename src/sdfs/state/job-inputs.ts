// Finds the files that a job's source stands for, in the order in which a local folder would be read.

import { ITEMS_PER_STEP, quote, sortInSteps, type Steps } from '../../base/index.ts';
import { isRpcError } from '../../net/method.ts';
import { slicesOf } from '../batches.ts';
import { Glob, alternativesOf } from '../glob.ts';
import {
  NameFilter,
  addSkip,
  partsOfPath,
  type InputRule,
  type SkipCause,
  type Skips,
} from '../input-rule.ts';
import { SOURCE_KINDS, type FileVersion, type PrefixMatch, type SourceKind } from '../methods.ts';
import { comparePaths, folderName, folderPrefix, namePrefix } from '../names.ts';
import { refusal, type FileTree } from './file-tree.ts';
import type { TreeView, ViewedFile } from './tree-view.ts';

export interface Expansion {
  kind: SourceKind;
  /** Empty files are included. The list is empty if everything that the source names is skipped. */
  files: FileVersion[];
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

/** The files that a source names, before any is skipped. */
interface SourceMatch {
  files: ViewedFile[];
  /** How many patterns `hides` may match a name with. */
  patternCount?: number;
  /** How many leading parts of each name the user has spelled out in full. */
  inputDepth: number;
  /**
   * Whether the part at this index is skipped as hidden. A part that the user has begun to spell out is never skipped.
   */
  hides(parts: string[], index: number): boolean;
}

type Matcher = (view: TreeView, source: string, filter: NameFilter) => Steps<SourceMatch | undefined>;

/** Matching a name with a pattern counts as one more item, so that many patterns make no step long. */
function* withPrefix(
  view: TreeView,
  prefix: string,
  selects: (name: string) => boolean = () => true,
  patternCount = 0,
): Steps<ViewedFile[]> {
  const pageLength = Math.ceil(ITEMS_PER_STEP / (1 + patternCount));
  const files: ViewedFile[] = [];
  for (let start = prefix; ;) {
    const page = view.page(prefix, start, pageLength);
    for (const file of page) if (selects(file.name)) files.push(file);
    yield (1 + page.length) * (1 + patternCount);
    if (page.length < pageLength) return files;
    start = `${page.at(-1)!.name}\0`;
  }
}

function* matchFile(view: TreeView, source: string): Steps<SourceMatch | undefined> {
  const file = view.get(folderName(source));
  yield 1;
  return file && { files: [file], inputDepth: partsOfPath(file.name).length, hides: () => false };
}

function* matchPrefix(view: TreeView, prefix: string, filter: NameFilter): Steps<SourceMatch | undefined> {
  const files = yield* withPrefix(view, prefix);
  if (files.length === 0) return undefined;
  const parts = prefix.split('/');
  const spelledCount = parts.filter((part) => part !== '').length;
  return {
    files,
    inputDepth: parts.length - 1,
    hides: (name, index) => index >= spelledCount && filter.isHidden(name[index]!),
  };
}

function* matchGlob(
  view: TreeView,
  source: string,
  { isHidden }: NameFilter,
): Steps<SourceMatch | undefined> {
  const pattern = folderName(source);
  const glob = new Glob(pattern);
  const patternCount = alternativesOf(pattern).length;
  const isVisible = (name: string): boolean =>
    !name.split('/').some(isHidden) || glob.selects(name, isHidden);
  let isAnyVisible = false;
  const selects = (name: string): boolean => {
    if (!glob.selects(name, () => false)) return false;
    isAnyVisible ||= isVisible(name);
    return true;
  };
  const files = yield* withPrefix(view, glob.prefix, selects, patternCount);
  if (!isAnyVisible) return undefined;
  const wildcardDepth = pattern.split('/').findIndex((part) => /[*?[{\\]/.test(part));
  const inputDepth = Math.max(wildcardDepth, 0);
  return {
    files,
    patternCount,
    inputDepth,
    hides: (parts, index) => index >= inputDepth && isHidden(parts[index]!) && !isVisible(parts.join('/')),
  };
}

const MATCHERS: Record<SourceKind, Matcher> = {
  file: matchFile,
  folder: (view, source, filter) => matchPrefix(view, folderPrefix(folderName(source)), filter),
  glob: matchGlob,
  prefix: (view, source, filter) => matchPrefix(view, namePrefix(source), filter),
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

function* select(
  kind: SourceKind,
  match: SourceMatch,
  filter: NameFilter,
  rule: InputRule | undefined,
): Steps<Expansion> {
  const output = folderName(rule?.output ?? '');
  const rejects = folderName(rule?.rejects ?? '');
  const outputFolder = `${output}/`;
  const skips: Skips = {};
  const skippedNames = new Set<string>();
  const skip = (cause: SkipCause, name: string): void => {
    if (!skippedNames.has(name)) addSkip(skips, cause, `sdfs:${name}`);
    skippedNames.add(name);
  };
  const files: FileVersion[] = [];
  let firstKeyed: string | undefined;
  // A folder's name is matched once for all of its files.
  let passed: string[] = [];
  const take = (file: ViewedFile): void => {
    const { name, isKeyed } = file;
    const parts = name.split('/');
    const passedDepth = parts.findIndex((part, at) => part !== passed[at] || at === parts.length - 1);
    const [cause, depth = parts.length] = findSkip(parts, kind, match, filter, passedDepth) ?? [];
    passed = parts.slice(0, depth - 1);
    if (cause) skip(cause, depth < parts.length ? `${parts.slice(0, depth).join('/')}/` : name);
    else if (kind !== 'file' && (name === output || name === rejects) && !isKeyed) skip('output', name);
    else if (kind !== 'file' && name.startsWith(outputFolder)) skip('output', outputFolder);
    else if (isKeyed) firstKeyed ??= name;
    else files.push(file);
  };
  const itemsPerFile = 1 + (match.patternCount ?? 0) + (rule?.exclude.length ?? 0);
  for (const batch of slicesOf(match.files, Math.ceil(ITEMS_PER_STEP / itemsPerFile))) {
    batch.forEach(take);
    yield batch.length * itemsPerFile;
  }
  if (firstKeyed !== undefined && files.length === 0)
    throw refusal('not-found', `${quote(firstKeyed)} holds the keys of a maple. Read them with juice.`);
  return { kind, files: yield* sortInSteps(files, (a, b) => comparePaths(a.name, b.name)), skips };
}

/** It expands sources against the files as they were when it was made, however long that takes. Close it afterwards. */
export class Listing {
  readonly #tree: FileTree;
  readonly #view: TreeView;
  readonly #rule: InputRule | undefined;
  #filter: NameFilter | undefined;

  constructor(tree: FileTree, rule: InputRule | undefined) {
    this.#tree = tree;
    this.#view = tree.openView();
    this.#rule = rule;
  }

  /** `kinds` are the ways to read the source, tried in order. */
  *expand(source: string, kinds: readonly SourceKind[] = SOURCE_KINDS): Steps<Expansion> {
    this.#filter ??= new NameFilter(this.#rule);
    for (const kind of kinds) {
      const match = yield* MATCHERS[kind](this.#view, source, this.#filter);
      if (match) return yield* select(kind, match, this.#filter, this.#rule);
    }
    const [set] = prefixesOf(this.#tree, source);
    if (set) {
      const cause = `${quote(source)} is no stored file, and a job cannot read single keys of ${quote(set.prefix)}`;
      throw refusal('not-found', `${cause}. Read them all with juice, or get one and put it as a file.`);
    }
    throw refusal('not-found', `Nothing in SDFS matches ${quote(source)}. \`ls\` shows what there is.`);
  }

  close(): void {
    this.#view.close();
  }
}
