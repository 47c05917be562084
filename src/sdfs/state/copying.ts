// `cp`. Blocks never change, so a copy shares those of its original, and one log entry makes it.

import { isDeepStrictEqual } from 'node:util';
import { formatCount, quote } from '../../base/index.ts';
import type { Applied, CommandOf } from '../commands.ts';
import { folderPrefix } from '../names.ts';
import type { StoredFile } from './block-table.ts';
import { checkNewNames, countOf, refusal } from './file-tree.ts';
import type { State } from './snapshot.ts';
import { requireVersion, type Versioning } from './versioning.ts';

/** Copying many more would hold back every node's heartbeats for long enough to fail it. */
export const MAX_COPIED_FILES = 250_000;

/** `place` tells apart the copies that one entry makes. */
export function copyOf(
  { blocks, position }: State,
  original: StoredFile,
  name: string,
  nowMs: number,
  place = 0,
): StoredFile {
  const { id: _id, version: _version, isGrowing: _isGrowing, ...content } = original;
  const copy: StoredFile = { ...content, name, modifiedMs: nowMs, blocks: original.blocks.slice() };
  if (copy.blocks.length > 0) copy.id = `copy-${position.epoch}-${position.index}-${place}`;
  blocks.share(copy);
  return copy;
}

/** Blocks are added only at the end, and joined in all their files at once, so the last one and the size tell the rest. */
function isCopyOf(file: StoredFile, original: StoredFile): boolean {
  const isSameContent =
    file.sizeBytes === original.sizeBytes && file.blocks.at(-1) === original.blocks.at(-1);
  const hasSameAttributes = file.mode === original.mode && file.mtimeMs === original.mtimeMs;
  // A keyed set can be empty, or gain a source that adds no bytes.
  return isSameContent && hasSameAttributes && isDeepStrictEqual(file.keying, original.keying);
}

function originalsOf(state: State, { from, to, version }: CommandOf<'sdfs.copy'>): StoredFile[] {
  const isFolder = version === undefined && state.files.isFolder(from);
  if (to === from || (isFolder && to.startsWith(folderPrefix(from))))
    throw refusal(
      'name-taken',
      `${quote(from)} cannot be copied ${to === from ? 'onto' : 'into'} itself. Choose another name.`,
    );
  if (!isFolder) return [requireVersion(state, from, version)];
  const originals = state.files.requireFolder(from, MAX_COPIED_FILES + 1);
  if (originals.length <= MAX_COPIED_FILES) return originals;
  const cause = `${quote(from)} has more than ${formatCount(MAX_COPIED_FILES, 'file')}`;
  throw refusal(
    'bad-request',
    `${cause}, which is the most that one cp copies. Copy its folders one by one.`,
  );
}

/** Copies a file or a whole folder, or throws and copies nothing. */
export function copy(versioning: Versioning, command: CommandOf<'sdfs.copy'>): Applied {
  const { from, to, force, origin } = command;
  const { state } = versioning;
  const { files } = state;
  const originals = originalsOf(state, command);
  const isFolder = originals[0]!.name !== from;
  checkNewNames(originals, from, to);
  if (!force && (isFolder ? files.isFolder(to) : files.get(to))) {
    const effect = isFolder ? 'copy into it' : 'replace it';
    throw refusal(
      'name-taken',
      `${quote(to)} already exists. Choose another name, or pass --force to ${effect}.`,
    );
  }
  const hasRoom = files.roomChecker();
  const find = files.finder();
  const wanted: { original: StoredFile; name: string }[] = [];
  for (const original of originals) {
    const name = to + original.name.slice(from.length);
    if (!hasRoom(name)) files.checkRoomFor(name);
    const existing = find(name);
    // Repeating a copy would otherwise push real versions out of the trash.
    if (!existing || !isCopyOf(existing, original)) wanted.push({ original, name });
  }
  const copies = wanted.map(({ original, name }, place) => copyOf(state, original, name, origin.atMs, place));
  versioning.place(copies, origin);
  return countOf(originals);
}
