// Where a file or a folder is: on this machine, or in SDFS. A path that a user writes is parsed once, here, so that no
// other code needs to know how each storage is spelled.

import { UsageError, shellWord } from '../base/index.ts';

export type Scheme = 'local' | 'sdfs';

export interface Location {
  readonly scheme: Scheme;
  /** A local path, or a name in SDFS. It is not normalised, and it may be a pattern. */
  readonly path: string;
  /** The location as a user writes it, such as `sdfs:books`. Messages show this. */
  readonly text: string;
  /** Set for an input that was named with `--input TAG=PATH`, and for each of its files. */
  readonly tag?: string | undefined;
}

export const MAX_TAG_CHARACTERS = 100;

/** A tag has no `/` or `:`, so that a path such as `logs/day=1` is not taken for `TAG=PATH`. */
export function isTag(text: string): boolean {
  return text.length <= MAX_TAG_CHARACTERS && /^[^/:=\p{Cc}]+$/u.test(text);
}

/** An item with no tag gets no such field, because the Raft log stores lists of very many. */
export function tagged<Item extends object>(
  item: Item,
  tag: string | undefined,
): Item & Pick<Location, 'tag'> {
  return tag === undefined ? item : { ...item, tag };
}

/** Tells a file that is read under one tag from the same file under another. `id` is its name or its id. */
export function taggedId(id: string, tag: string | undefined): string {
  return tag === undefined ? id : `${id}\0${tag}`;
}

const PREFIXES: Record<Scheme, string> = { local: '', sdfs: 'sdfs:' };

/** Takes `path` literally, even if it starts like a prefix. */
export function locationIn(scheme: Scheme, path: string): Location {
  return { scheme, path, text: PREFIXES[scheme] + path };
}

/** Text with no prefix is in `defaultScheme`. The operands of `maple` and `juice`, for example, are in SDFS. */
export function parseLocation(text: string, defaultScheme: Scheme = 'local'): Location {
  if (text.startsWith(PREFIXES.sdfs)) return locationIn('sdfs', text.slice(PREFIXES.sdfs.length));
  return locationIn(defaultScheme, text);
}

/** Parses a list of paths, of which those with no prefix are local. */
export function parseLocations(texts: readonly string[]): Location[] {
  return texts.map((text) => parseLocation(text));
}

/** The location of `name` inside `folder`. */
export function childOf(folder: Location, name: string): Location {
  const isSeparated = folder.path === '' || folder.path.endsWith('/');
  return locationIn(folder.scheme, isSeparated ? folder.path + name : `${folder.path}/${name}`);
}

/** Whether only a cluster can reach the location. A job that names such a location runs on the cluster. */
export function needsCluster(location: Location | undefined): boolean {
  return location?.scheme === 'sdfs';
}

/** Refuses an SDFS output that ends in `/`. SDFS would drop the `/`, and make a file where a folder is expected. */
export function checkFileName({ scheme, text }: Location): void {
  if (scheme === 'local' || !/\/\.?$/.test(text)) return;
  const example = `${text.replace(/\.$/, '')}result.tsv`;
  throw new UsageError(
    `${text} names a folder, and this output is one file. Name a file, such as ${shellWord(example)}.`,
  );
}
