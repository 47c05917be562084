// What a folder of two names and their old versions must do, one operation at a time.

import type { Retention } from '../../src/sdfs/index.ts';
import type { Model } from '../support/linearizability.ts';

export type Side = 0 | 1;

/** `rename` and `cp` go from `side` to the other. `drop` and `set` are what the log did to the trash. */
export type Input =
  | { kind: 'put'; side: Side; value: string }
  | { kind: 'get' | 'cp' | 'restore'; side: Side; version?: number }
  | { kind: 'versions' | 'delete' | 'purge' | 'rename' | 'empty'; side: Side }
  | { kind: 'deletedir' | 'restoredir' }
  | { kind: 'drop'; versions: [Side, number][] }
  | { kind: 'set'; retention: Retention };

interface Version {
  number: number;
  value: string;
  /** On an old version that was deleted. A later deletion has a higher one. */
  deletion?: number;
}

interface Name {
  current?: Version;
  /** Oldest first. */
  old: Version[];
}

interface Folder {
  retention: Retention;
  names: Name[];
}

export const DONE = 'done';
export const MISSING = 'not-found';
export const TAKEN = 'name-taken';

function lastDeletionOf(names: Name[]) {
  return Math.max(0, ...names.flatMap(({ old }) => old.map(({ deletion = 0 }) => deletion)));
}

function find({ current, old }: Name, version?: number) {
  return version === undefined ? current : [current, ...old].find((each) => each?.number === version);
}

function remove({ keepMs, maxVersions }: Retention, name: Name, deletion?: number) {
  if (name.current && keepMs > 0) name.old = [...name.old, { ...name.current, deletion }].slice(-maxVersions);
  name.current = undefined;
}

function place(retention: Retention, name: Name, value: string, number = 1) {
  remove(retention, name);
  name.current = { number: Math.max(number, (name.old.at(-1)?.number ?? 0) + 1), value };
}

function restoreFile(retention: Retention, name: Name, version?: number) {
  const chosen = version === undefined ? name.old.at(-1) : find(name, version);
  if (!chosen) return MISSING;
  if (chosen === name.current) return `${chosen.number}`;
  const movesBack = !name.current && chosen === name.old.at(-1);
  if (movesBack || (name.current && name.old.length >= retention.maxVersions))
    name.old = name.old.filter((each) => each !== chosen);
  place(retention, name, chosen.value, movesBack ? chosen.number : 1);
  return `${chosen.number}`;
}

function restoreFolder({ retention, names }: Folder) {
  const free = names.filter(({ current }) => !current);
  const deletion = lastDeletionOf(free);
  if (deletion !== lastDeletionOf(names)) return TAKEN;
  if (deletion === 0) return MISSING;
  for (const name of free) {
    const chosen = name.old.find((each) => each.deletion === deletion);
    name.old = name.old.filter((each) => each !== chosen);
    if (chosen) place(retention, name, chosen.value, chosen.number);
  }
  return DONE;
}

/** It changes the folder, and gives what the client is told. */
function perform(folder: Folder, input: Input): string {
  const { retention, names } = folder;
  const [name, other] = 'side' in input && input.side === 1 ? names.toReversed() : names;
  const { current } = name;
  const all = [...name.old, ...(current ? [current] : [])];
  switch (input.kind) {
    case 'put':
      place(retention, name, input.value);
      return DONE;
    case 'get':
      return find(name, input.version)?.value ?? MISSING;
    case 'versions':
      return all.map(({ number, value }) => `${number}:${value.length}`).join() || MISSING;
    case 'delete':
      remove(retention, name, lastDeletionOf(names) + 1);
      return current ? DONE : MISSING;
    case 'deletedir': {
      if (!current && !other.current) return MISSING;
      const deletion = lastDeletionOf(names) + 1;
      for (const each of names) remove(retention, each, deletion);
      return DONE;
    }
    case 'purge':
      Object.assign(name, { current: undefined, old: [] });
      return all.length > 0 ? DONE : MISSING;
    case 'empty':
      return `${name.old.splice(0).length}`;
    case 'rename':
      if (current) place(retention, other, current.value, current.number);
      name.current = undefined;
      return current ? DONE : MISSING;
    case 'cp': {
      const value = find(name, input.version)?.value;
      if (value !== undefined && value !== other.current?.value) place(retention, other, value);
      return value === undefined ? MISSING : DONE;
    }
    case 'restore':
      return restoreFile(retention, name, input.version);
    case 'restoredir':
      return restoreFolder(folder);
    case 'drop':
      for (const [side, version] of input.versions)
        names[side].old = names[side].old.filter(({ number }) => number !== version);
      return DONE;
    case 'set':
      folder.retention = input.retention;
      return DONE;
  }
}

export function folderModel(retention: Retention): Model<Folder, Input, string> {
  return {
    initial: { retention, names: [{ old: [] }, { old: [] }] },
    step(before, input, output) {
      const names = before.names.map(({ current, old }) => ({ current, old: [...old] }));
      const folder = { ...before, names };
      const expected = perform(folder, input);
      return (output ?? expected) === expected ? [folder] : [];
    },
  };
}
