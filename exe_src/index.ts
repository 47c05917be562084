// The built-in applications, by the names that users type. Each is an ordinary module.

import type { Module } from '../src/base/module.ts';
import * as grep from './grep.ts';
import * as group from './group/group.ts';
import * as join from './join/join.ts';
import * as reverseLinks from './reverse-links.ts';
import * as searchIndex from './search/search-index.ts';
import * as sort from './sort.ts';
import * as urlShare from './url-share.ts';
import * as wordcount from './wordcount/wordcount.ts';

export * from './search/index-format.ts';

/** This application is not offered to users by name, because it needs the catalog that `search index` ships. */
export const SEARCH_INDEX = 'search-index';

export const applications: ReadonlyMap<string, Module> = new Map<string, Module>([
  ['wordcount', wordcount],
  ['url-share', urlShare],
  ['reverse-links', reverseLinks],
  ['grep', grep],
  ['sort', sort],
  ['group', group],
  ['join', join],
  [SEARCH_INDEX, searchIndex],
]);
