// Every file gains and loses its name here, so that whatever is deleted or replaced goes to the trash.
// An entry with no `origin` keeps nothing, because the entries that 0.1.0 logged have none.

import { quote } from '../../base/index.ts';
import type { Applied, CommandOf, Origin } from '../commands.ts';
import { compareNames, folderPrefix } from '../names.ts';
import type { StoredFile } from './block-table.ts';
import { countOf, refusal } from './file-tree.ts';
import type { State } from './snapshot.ts';
import { numberOf, type History, type OldVersion } from './trash.ts';

/** What a user did to some files, for the node log. */
export interface FileEvent {
  verb: 'deleted' | 'replaced' | 'purged' | 'restored';
  by: string;
  files: readonly StoredFile[];
  /** Set if the user named a folder. */
  folder?: string | undefined;
}

interface Host {
  state(): State;
  /** For a file that has neither a name nor a place in the trash any more. */
  retire(file: StoredFile): void;
  report(event: FileEvent): void;
}

export function byName(a: { name: string }, b: { name: string }): number {
  return compareNames(a.name, b.name);
}

/** The file that has that version of the name, whether it is the current one or an old one. */
export function requireVersion(
  { files, trash }: Pick<State, 'files' | 'trash'>,
  name: string,
  version?: number,
): StoredFile {
  const current = files.get(name);
  const old = trash.versionsOf(name);
  if (
    version === undefined &&
    !current &&
    old.at(-1)?.removal.deletionId !== undefined &&
    !files.isFolder(name)
  )
    throw refusal(
      'not-found',
      `There is no file ${quote(name)} in SDFS. It was deleted, and \`restore\` brings it back.`,
    );
  if (version === undefined || (!current && old.length === 0)) return files.require(name);
  const found = [current, ...old.map(({ file }) => file)].find((file) => file && numberOf(file) === version);
  if (found) return found;
  throw refusal(
    'not-found',
    `${quote(name)} has no version ${version}. \`versions\` lists those that are kept.`,
  );
}

export class Versioning {
  readonly #host: Host;

  constructor(host: Host) {
    this.#host = host;
  }

  get state(): State {
    return this.#host.state();
  }

  /** Gives these files their names, which are in byte order and have been checked. */
  place(placed: readonly StoredFile[], origin: Origin | undefined): void {
    const { files } = this.state;
    const find = files.finder();
    const replaced: StoredFile[] = [];
    for (const { name } of placed) {
      const file = find(name);
      if (file) replaced.push(file);
    }
    files.removeAll(replaced);
    files.addAll(placed);
    this.#keepReplaced(replaced, placed, origin);
  }

  rename({ from, to, force, origin }: CommandOf<'sdfs.rename'>): Applied {
    const { moved, replaced } = this.state.files.rename(from, to, force);
    this.#keepReplaced(replaced ? [replaced] : [], moved, origin);
    return countOf(moved);
  }

  deleteNamed({ names, ignoreMissing, origin, purge }: CommandOf<'sdfs.delete'>): Applied {
    const { files, trash } = this.state;
    const distinct = [...new Set(names)];
    const old = purge ? distinct.flatMap((name) => trash.versionsOf(name)) : [];
    const mayLack = (name: string): boolean =>
      ignoreMissing || (purge === true && trash.versionsOf(name).length > 0);
    const found = distinct.flatMap((name) => (mayLack(name) ? (files.get(name) ?? []) : files.require(name)));
    this.#purge(old, origin);
    return {
      ...this.#delete(found.sort(byName), origin, purge),
      ...(purge && { purged: countOf(old.map(({ file }) => file)) }),
    };
  }

  deleteFolder({ folder, maxCount, origin, purge }: CommandOf<'sdfs.delete-folder'>): Applied {
    const { files, trash } = this.state;
    const isOnlyInTrash =
      purge && !files.isFolder(folder) && !trash.withPrefix(folderPrefix(folder)).next().done;
    return this.#delete(isOnlyInTrash ? [] : files.requireFolder(folder, maxCount), origin, purge, folder);
  }

  /** One step of emptying the trash of a name, of a folder, or of both. */
  emptyTrash({
    name,
    isFolderOnly,
    lastSerial = Infinity,
    start,
    maxCount,
    origin,
  }: CommandOf<'sdfs.empty-trash'>): Applied {
    const { trash } = this.state;
    const isDue = ({ removal }: OldVersion): boolean => removal.serial <= lastSerial;
    const versions = isFolderOnly || start !== undefined ? [] : trash.versionsOf(name).filter(isDue);
    let next: string | undefined;
    for (const history of trash.withPrefix(folderPrefix(name), start)) {
      if (versions.length >= maxCount) {
        next = history.name;
        break;
      }
      versions.push(...history.versions.filter(isDue));
    }
    this.#purge(versions, origin);
    return { ...countOf(versions.map(({ file }) => file)), next };
  }

  /** Those that were restored or dropped since the master chose them are left alone. */
  dropChosen({ versions }: CommandOf<'sdfs.drop-versions'>): Applied {
    const { trash } = this.state;
    const found = new Set(
      versions.flatMap(([name, serial]) =>
        trash.versionsOf(name).filter(({ removal }) => removal.serial === serial),
      ),
    );
    this.drop([...found]);
    return countOf([...found].map(({ file }) => file));
  }

  drop(versions: readonly OldVersion[]): void {
    this.state.trash.remove(versions);
    for (const { file } of versions) this.#host.retire(file);
  }

  /** Gives each of these files, which are in byte order, a number above those of its name's old versions. */
  number(files: readonly StoredFile[]): void {
    const find = this.state.trash.finder();
    for (const file of files) {
      const newest = find(file.name)?.versions.at(-1)?.file;
      if (newest && numberOf(file) <= numberOf(newest)) file.version = numberOf(newest) + 1;
    }
  }

  report(event: Omit<FileEvent, 'by'>, origin: Origin | undefined): void {
    if (origin && event.files.length > 0) this.#host.report({ ...event, by: origin.by });
  }

  #delete(files: StoredFile[], origin: Origin | undefined, purge = false, folder?: string): Applied {
    this.state.files.removeAll(files);
    const isKept = this.#keep(files, purge ? undefined : origin);
    this.report({ verb: isKept ? 'deleted' : 'purged', files, folder }, origin);
    return { ...countOf(files), ...(isKept && { isKept }) };
  }

  #keepReplaced(replaced: StoredFile[], placed: readonly StoredFile[], origin: Origin | undefined): void {
    this.#keep(replaced, origin);
    this.number(placed);
    this.report({ verb: 'replaced', files: replaced }, origin);
  }

  #purge(versions: OldVersion[], origin: Origin | undefined): void {
    this.drop(versions);
    this.report({ verb: 'purged', files: versions.map(({ file }) => file) }, origin);
  }

  /** Whether the files went to the trash. They are in byte order, and have just lost their names. */
  #keep(files: readonly StoredFile[], origin: Origin | undefined): boolean {
    const { trash } = this.state;
    const { retention, clockMs } = trash.header;
    if (!origin || retention.keepMs === 0 || files.length === 0) {
      for (const file of files) this.#host.retire(file);
      return false;
    }
    const added = trash.add(files, { serial: ++trash.header.lastSerial, clockMs, ...origin });
    const surplus: OldVersion[] = [];
    for (const { history } of added) surplus.push(...surplusOf(history, retention.maxVersions));
    this.drop(surplus);
    return true;
  }
}

const NONE: readonly OldVersion[] = [];

export function surplusOf({ versions }: History, maxVersions: number): readonly OldVersion[] {
  return versions.length > maxVersions ? versions.slice(0, -maxVersions) : NONE;
}
