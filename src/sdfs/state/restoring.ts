// `restore`: takes a file or a folder back out of the trash, or makes an old version the current one.

import { printable, quote, shellWord } from '../../base/index.ts';
import type { Applied, CommandOf } from '../commands.ts';
import { folderPrefix } from '../names.ts';
import { copyOf } from './copying.ts';
import { countOf, refusal } from './file-tree.ts';
import type { State } from './snapshot.ts';
import { changeIdOf, numberOf, type OldVersion, type Removal } from './trash.ts';
import { requireVersion, type Versioning } from './versioning.ts';

type Restore = CommandOf<'sdfs.restore'>;

interface Deletions {
  latest?: Removal;
  /** The latest of those that could bring a file back now. */
  restorable?: Removal;
  /** Set if `force` would bring back a file of `latest`. */
  canForce?: boolean;
}

function deletionsIn({ files, trash }: State, folder: string, force: boolean): Deletions {
  const hasRoom = files.roomChecker();
  const find = files.finder();
  const found: Deletions = {};
  for (const { name, versions } of trash.withPrefix(folderPrefix(folder))) {
    const removal = versions.findLast((version) => version.removal.deletionId !== undefined)?.removal;
    if (!removal || removal.serial <= (found.restorable?.serial ?? 0)) continue;
    if (removal.serial > (found.latest?.serial ?? 0))
      Object.assign(found, { latest: removal, canForce: false });
    if (!hasRoom(name)) continue;
    if (removal.serial === found.latest!.serial) found.canForce = true;
    if (force || !find(name)) found.restorable = removal;
  }
  return found;
}

function nothingToRestore({ files, trash }: State, name: string): Error {
  const shown = quote(name || '/');
  if (files.get(name)) return refusal('not-found', `${shown} has no earlier version.`);
  const wayOut = trash.withPrefix(folderPrefix(name)).next().done
    ? '`trash` lists what can be restored'
    : 'Files in it were replaced, and `trash` lists those. Restore one by its name, or all that one command replaced with --change';
  return refusal('not-found', `No deletion of ${shown} is kept. ${wayOut}.`);
}

/** The user means the latest deletion, so an earlier one is only offered. */
function writtenAgain(name: string, { restorable, canForce }: Deletions): Error {
  const sentences = [
    `The names that were last deleted from ${quote(name || '/')} have been written again.`,
    canForce
      ? 'Pass --force to replace those files, which are then kept as old versions.'
      : 'Rename what is in their way first.',
  ];
  if (restorable) {
    const { by, atMs, deletionId } = restorable;
    const earlier = `${printable(by)} deleted earlier, at ${new Date(atMs).toISOString()}`;
    sentences.push(`To bring back what ${earlier}, pass --change ${shellWord(deletionId!)}.`);
  }
  return refusal('name-taken', sentences.join(' '));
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

/** One step of undoing a deletion or a change. A name that has been written since is skipped, unless it is forced. */
function restoreFolder(
  versioning: Versioning,
  { name: folder, deletionId, changeId, start, maxCount, force, origin }: Restore,
): Applied {
  const { files, trash } = versioning.state;
  const hasRoom = files.roomChecker();
  const find = files.finder();
  const chosen: OldVersion[] = [];
  let skippedCount = 0;
  let next: string | undefined;
  let undone: Applied['undone'];
  const isWanted = ({ removal }: OldVersion): boolean =>
    changeId === undefined ? removal.deletionId === deletionId : changeIdOf(removal) === changeId;
  for (const { name, versions } of trash.withPrefix(folderPrefix(folder), start)) {
    const version = versions.findLast(isWanted);
    if (!version) continue;
    if (chosen.length + skippedCount >= maxCount) {
      next = name;
      break;
    }
    const { removal } = version;
    undone ??= { by: removal.by, atMs: removal.atMs };
    const isUntouched = removal.deletionId === undefined ? version === versions.at(-1) : !find(name);
    if ((force || isUntouched) && hasRoom(name)) chosen.push(version);
    else skippedCount++;
  }
  if (!undone && start === undefined)
    throw refusal(
      'not-found',
      `Nothing of that change is kept in the folder ${quote(folder || '/')}. \`trash --json\` shows the change of each old version.`,
    );
  const fitting = withoutClashes(chosen);
  trash.remove(fitting);
  const restored = fitting.map(({ file }) => file);
  versioning.place(restored, origin);
  versioning.report({ verb: 'restored', files: restored, folder }, origin);
  return {
    ...countOf(restored),
    skippedCount: skippedCount + chosen.length - fitting.length,
    deletionId,
    undone,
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
  const { name, version, deletionId, changeId, force } = command;
  if ((deletionId ?? changeId) !== undefined) return restoreFolder(versioning, command);
  const { state } = versioning;
  const versions = state.trash.versionsOf(name);
  if (version !== undefined) {
    const file = requireVersion(state, name, version);
    const old = versions.find((each) => each.file === file);
    return old ? restoreFile(versioning, old, command) : { fileCount: 0, sizeBytes: 0, version };
  }
  // The name may have been a file at one time and a folder at another.
  const newest = versions.at(-1);
  const deletions = deletionsIn(state, name, force);
  const { latest, restorable: deletion } = deletions;
  const isFile =
    newest && (!deletion || (newest.removal.serial > deletion.serial && !state.files.isFolder(name)));
  if (isFile) return restoreFile(versioning, newest, command);
  if (!latest) throw nothingToRestore(state, name);
  if (deletion?.deletionId !== latest.deletionId) throw writtenAgain(name, deletions);
  return restoreFolder(versioning, { ...command, deletionId: latest.deletionId });
}
