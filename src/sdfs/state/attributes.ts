// Changes a file's permission bits, its times, and the count of replicas that it should have.
// A folder has no entry of its own, so an empty file in it holds its attributes.

import type { AttributeUpdate } from '../backup-methods.ts';
import { DEFAULT_REPLICAS, type FileAttributes } from '../methods.ts';
import { attributesFileOf, fileName } from '../names.ts';
import type { StoredFile } from './block-table.ts';
import type { State } from './snapshot.ts';
import { blankFile } from './upload-table.ts';
import type { Versioning } from './versioning.ts';

/** It is undefined for a file that has none, as most have. */
export function attributesOf({ mode, mtimeMs, atimeMs }: FileAttributes): FileAttributes | undefined {
  return (mode ?? mtimeMs ?? atimeMs) === undefined ? undefined : { mode, mtimeMs, atimeMs };
}

/** The file is replaced by a copy, because a snapshot may still be reading it. */
function change({ files, blocks }: State, file: StoredFile, changes: Partial<StoredFile>): void {
  const copy: StoredFile = { ...file, ...changes };
  blocks.handOver(file, copy);
  files.put(copy);
}

/** An attribute that is left out stays as it is. */
export function setAttributes(
  versioning: Versioning,
  name: string,
  attributes: FileAttributes,
  nowMs: number,
): void {
  const { state } = versioning;
  const { files } = state;
  if (name !== '' && !files.isFolder(name)) return change(state, files.require(name), attributes);
  const holder = fileName(attributesFileOf(name));
  files.checkRoomFor(holder);
  if (!files.get(holder))
    versioning.place([{ ...blankFile(DEFAULT_REPLICAS), name: holder, modifiedMs: nowMs }], undefined);
  change(state, files.require(holder), attributes);
}

export function updateAttributes(state: State, updates: readonly AttributeUpdate[]): void {
  for (const { name, digest, attributes } of updates) {
    const file = state.files.get(name);
    if (file?.digest === digest) change(state, file, attributes);
  }
}

/** Repair then copies or drops replicas, as it does for any block that has too few or too many. */
export function setReplicas(state: State, name: string, replicas: number): void {
  change(state, state.files.require(name), { replicas });
}
