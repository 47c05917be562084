// `restore`: takes a file or a folder back out of the trash, or makes an old version the current one.

import { quote } from '../../base/index.ts';
import type { Applied, CommandOf } from '../commands.ts';
import { folderPrefix } from '../names.ts';
import { copyOf } from './copying.ts';
import { countOf, refusal } from './file-tree.ts';
import type { State } from './snapshot.ts';
import { numberOf, type OldVersion, type Removal } from './trash.ts';
import { requireVersion, type Versioning } from './versioning.ts';

type Restore = CommandOf<'sdfs.restore'>;

/** Of the deletions in the folder that could bring a file back now, the one that came last. */
function latestDeletionIn({ files, trash }: State, folder: string, force: boolean): Removal | undefined {
  const hasRoom = files.roomChecker();
  const find = files.finder();
  let latest: Removal | undefined;
  for (const { name, versions } of trash.withPrefix(folderPrefix(folder))) {
    const removal = versions.findLast((version) => version.removal.deletionId !== undefined)?.removal;
    if (!removal || (latest && removal.serial <= latest.serial)) continue;
    if ((force || !find(name)) && hasRoom(name)) latest = removal;
  }
  return latest;
}

function nothingToRestore(state: State, name: string): Error {
  const shown = quote(name || '/');
  const isBlocked = state.trash
    .withPrefix(folderPrefix(name))
    .some(({ versions }) => versions.some(({ removal }) => removal.deletionId !== undefined));
  if (state.files.get(name) && !isBlocked) return refusal('not-found', `${shown} has no earlier version.`);
  if (!isBlocked)
    return refusal('not-found', `No deletion of ${shown} is kept. \`trash\` lists what can be restored.`);
  const cause = `The names that were deleted from ${shown} have been written again`;
  const wayOut = latestDeletionIn(state, name, true)
    ? 'Pass --force to replace those files, which are then kept as old versions'
    : 'Rename what is in their way first';
  return refusal('name-taken', `${cause}. ${wayOut}.`);
}

/**
 * A deleted file gets its name back. Any other version is copied to a new one, so that every number goes on
 * standing for the same bytes, and a second `restore` undoes the first.
 */
function restoreFile(versioning: Versioning, old: OldVersion, { name, origin }: Restore): Applied {
  const { state } = versioning;
  const { files, trash } = state;
  files.checkRoomFor(name);
  const { versions } = old.history;
  const current = files.get(name);
  const movesBack = !current && old === versions.at(-1);
  const file = movesBack ? old.file : copyOf(state, old.file, name, origin.atMs);
  if (movesBack) trash.remove([old]);
  // The current file needs a place in the trash, and this is the one version whose bytes are not lost with it.
  else if (current && versions.length >= trash.header.retention.maxVersions) versioning.drop([old]);
  versioning.place([file], origin);
  versioning.report({ verb: 'restored', files: [file] }, origin);
  return { ...countOf([file]), version: numberOf(old.file) };
}

/** One step of undoing a deletion. A name that has been written since is skipped, unless it is forced. */
function restoreFolder(
  versioning: Versioning,
  deletionId: string,
  { name: folder, start, maxCount, force, origin }: Restore,
): Applied {
  const { files, trash } = versioning.state;
  const hasRoom = files.roomChecker();
  const find = files.finder();
  const chosen: OldVersion[] = [];
  let skippedCount = 0;
  let next: string | undefined;
  for (const { name, versions } of trash.withPrefix(folderPrefix(folder), start)) {
    const version = versions.findLast(({ removal }) => removal.deletionId === deletionId);
    if (!version) continue;
    if (chosen.length + skippedCount >= maxCount) {
      next = name;
      break;
    }
    if ((force || !find(name)) && hasRoom(name)) chosen.push(version);
    else skippedCount++;
  }
  const fitting = withoutClashes(chosen);
  trash.remove(fitting);
  const restored = fitting.map(({ file }) => file);
  versioning.place(restored, origin);
  versioning.report({ verb: 'restored', files: restored, folder }, origin);
  return {
    ...countOf(restored),
    skippedCount: skippedCount + chosen.length - fitting.length,
    deletionId,
    next,
  };
}

/** A deletion in several entries can hold both `a` and `a/b`, if someone wrote between them. `a` wins. */
function withoutClashes(versions: OldVersion[]): OldVersion[] {
  const beginnings: string[] = [];
  return versions.filter(({ file: { name } }) => {
    while (beginnings.length > 0 && !name.startsWith(beginnings.at(-1)!)) beginnings.pop();
    if (beginnings.some(({ length }) => name[length] === '/')) return false;
    beginnings.push(name);
    return true;
  });
}

export function restore(versioning: Versioning, command: Restore): Applied {
  const { name, version, deletionId, force } = command;
  if (deletionId !== undefined) return restoreFolder(versioning, deletionId, command);
  const { state } = versioning;
  const versions = state.trash.versionsOf(name);
  if (version !== undefined) {
    const file = requireVersion(state, name, version);
    const old = versions.find((each) => each.file === file);
    return old ? restoreFile(versioning, old, command) : { fileCount: 0, sizeBytes: 0, version };
  }
  // The name may have been a file at one time and a folder at another.
  const newest = versions.at(-1);
  const deletion = latestDeletionIn(state, name, force);
  const isFile =
    newest && (!deletion || (newest.removal.serial > deletion.serial && !state.files.isFolder(name)));
  if (isFile) return restoreFile(versioning, newest, command);
  if (!deletion) throw nothingToRestore(state, name);
  return restoreFolder(versioning, deletion.deletionId!, command);
}
