// Where an index goes: a local folder, or one in SDFS. It is drafted elsewhere, and appears whole or not at all.

import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, realpathSync, renameSync, rmSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { UsageError, alreadyExists, cannotWrite, draftBeside, syncPath, syncTree } from '../../base/index.ts';
import { withSdfsMark } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import {
  BLOCK_BYTES,
  Meter,
  Overwriting,
  Upload,
  actorOf,
  deleteFiles,
  deleteFolder,
  fileName,
  listFiles,
  openSource,
  rename,
  type Cluster,
  type WrittenFile,
} from '../../sdfs/index.ts';
import { isIndexFileName } from '../store/manifest.ts';

/** It has a time of its own, because it must also run after a Ctrl-C. */
const CLEAN_UP_MS = 3000;

export interface IndexTarget {
  /** An empty local folder, in which to write the index. */
  draft: string;
  publish(files: string[], signal: AbortSignal): Promise<void>;
  /** Removes whatever was not published. */
  close(): void;
}

/** `entries` are what is there now. Even `--force` deletes nothing but an index. */
function checkReplaceable(name: string, entries: string[] | 'file', mayReplace: boolean): void {
  if (entries === 'file' || !entries.every(isIndexFileName))
    throw new UsageError(`${name} already exists, and is not just a search index. Choose another name.`);
  if (entries.length > 0 && !mayReplace) throw new UsageError(alreadyExists(name));
}

function entriesOf(path: string): string[] | 'file' {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats === undefined ? [] : stats.isDirectory() ? readdirSync(path) : 'file';
}

function opening<Result>(name: string, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    throw cannotWrite(name, error, UsageError);
  }
}

/** An old index is deleted only once the new one's name is on disk. */
async function renameFolder(draft: string, path: string, isTaken: boolean): Promise<void> {
  const old = `${draft}.old`;
  if (isTaken) renameSync(path, old);
  try {
    renameSync(draft, path);
  } catch (error) {
    if (isTaken) renameSync(old, path);
    throw error;
  }
  await syncPath(dirname(path));
  rmSync(old, { recursive: true, force: true });
}

export function localTarget(name: string, mayReplace: boolean): IndexTarget {
  return opening(name, () => {
    const path = existsSync(name) ? realpathSync(name) : resolve(name);
    const isTaken = (): boolean => {
      const entries = entriesOf(path);
      checkReplaceable(name, entries, mayReplace);
      return entries.length > 0;
    };
    isTaken();
    const draft = draftBeside(path);
    mkdirSync(draft);
    const publish = async (signal: AbortSignal): Promise<void> => {
      await syncTree(draft);
      signal.throwIfAborted();
      await renameFolder(draft, path, isTaken());
    };
    return {
      draft,
      publish: (_files, signal) =>
        publish(signal).catch((error: unknown) => {
          signal.throwIfAborted();
          throw cannotWrite(name, error);
        }),
      close: () => rmSync(draft, { recursive: true, force: true }),
    };
  });
}

/** `draft` is made here, and is the caller's to remove. */
export async function storedTarget(
  cluster: Cluster,
  name: string,
  mayReplace: boolean,
  draft: string,
  onWarning?: (message: string) => void,
): Promise<IndexTarget> {
  const folder = fileName(name.replace(/\/+$/, ''));
  const namesFrom = async (prefix: string): Promise<string[]> =>
    (await cluster.call(listFiles, { name: prefix, isPrefix: true })).files.map((file) => file.name);
  const checkedEntries = async (): Promise<string[]> => {
    const entries = (await namesFrom(`${folder}/`)).map((each) => each.slice(folder.length + 1));
    checkReplaceable(
      withSdfsMark(folder),
      (await namesFrom(folder))[0] === folder ? 'file' : entries,
      mayReplace,
    );
    return entries;
  };
  // Only a rename refuses a taken name in the same step that gives it, so a new index is stored beside its place.
  const storedAt = mayReplace ? folder : draftBeside(folder);
  const send = async (upload: Upload, files: string[]): Promise<string[]> => {
    const written: WrittenFile[] = [];
    for (const file of files) {
      const source = await openSource(join(draft, file));
      written.push(await upload.sendFile(`${storedAt}/${file}`, source).finally(() => source.close()));
    }
    const oldFiles = await checkedEntries();
    await upload.finish(written);
    return oldFiles;
  };
  const store = async (files: string[], signal: AbortSignal): Promise<void> => {
    const options = { signal, force: true, onWarning };
    const meter = new Meter(options, undefined, files.length);
    const plan = { names: [], sizeBytes: BLOCK_BYTES, overwriting: new Overwriting(options), meter };
    const oldFiles = await Upload.run(cluster, plan, options, (upload) => send(upload, files));
    const names = oldFiles.filter((file) => !files.includes(file)).map((file) => `${folder}/${file}`);
    if (names.length > 0)
      await cluster.call(deleteFiles, {
        requestId: randomUUID(),
        names,
        ignoreMissing: true,
        by: actorOf(cluster),
      });
  };
  const publish = async (files: string[], signal: AbortSignal): Promise<void> => {
    if (mayReplace) return store(files, signal);
    try {
      await store(files, signal);
      await cluster.call(rename, { requestId: randomUUID(), from: storedAt, to: folder }, { signal });
    } catch (error) {
      const request = { requestId: randomUUID(), folder: storedAt, purge: true, by: actorOf(cluster) };
      await cluster
        .call(deleteFolder, request, { signal: AbortSignal.timeout(CLEAN_UP_MS) })
        .catch(() => undefined);
      if (isRpcError(error, 'name-taken')) await checkedEntries();
      throw error;
    }
  };
  await checkedEntries();
  mkdirSync(draft);
  return { draft, publish, close: () => undefined };
}
