// SETPERMISSION, SETTIMES and SETREPLICATION. Permissions are kept and shown, but only tokens decide access.

import { randomUUID } from 'node:crypto';
import { quote } from '../../base/index.ts';
import * as sdfs from '../../sdfs/index.ts';
import type { Answer, Call } from './call.ts';
import { Fault } from './faults.ts';

/** What is shown for a file or a folder whose permission bits nobody has set. */
export const DEFAULT_MODES = { file: 0o644, folder: 0o755 } as const;

export function permissionOf(call: Call): number | undefined {
  const text = call.text('permission');
  if (text === undefined) return undefined;
  if (/^0*1?[0-7]{1,3}$/.test(text)) return parseInt(text, 8);
  const cause = `permission must be an octal number from 0 to 1777, not ${quote(text)}.`;
  throw new Fault('IllegalArgumentException', cause);
}

async function store({ cluster, name, signal }: Call, attributes: sdfs.FileAttributes): Promise<void> {
  await cluster.call(sdfs.setAttributes, { requestId: randomUUID(), name, attributes }, { signal });
}

/** Hadoop's client names a permission for all that it makes, so the usual one is not stored. */
export function firstAttributes(kind: 'file' | 'folder', mode?: number): sdfs.FileAttributes | undefined {
  return mode === undefined || mode === DEFAULT_MODES[kind] ? undefined : { mode };
}

export async function setFolderMode(call: Call, mode?: number): Promise<void> {
  const attributes = firstAttributes('folder', mode);
  if (attributes) await store(call, attributes);
}

export async function setPermission(call: Call): Promise<Answer> {
  // HDFS takes a missing parameter for 755, even on a file.
  const mode = permissionOf(call) ?? DEFAULT_MODES.folder;
  await call.require();
  await store(call, { mode });
  return {};
}

export async function setTimes(call: Call): Promise<Answer> {
  // Hadoop's client sends -1 for a time that is to stay as it is.
  const timeOf = (key: string): number | undefined =>
    call.text(key) === '-1' ? undefined : call.count(key, 0, sdfs.MAX_TIME_MS);
  const [mtimeMs, atimeMs] = [timeOf('modificationtime'), timeOf('accesstime')];
  await call.require();
  if ((mtimeMs ?? atimeMs) !== undefined) await store(call, { mtimeMs, atimeMs });
  return {};
}

export async function setReplication(call: Call): Promise<Answer> {
  const { cluster, name, signal } = call;
  const replicas = call.count('replication', 1, sdfs.MAX_REPLICAS) ?? sdfs.DEFAULT_REPLICAS;
  const isFile = (await call.require()).kind === 'file';
  if (isFile) await cluster.call(sdfs.setReplicas, { requestId: randomUUID(), name, replicas }, { signal });
  return { json: { boolean: isFile } };
}
