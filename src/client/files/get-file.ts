// Reads one stored file or its last versions, as a stream or into a local file.

import { realpathSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { UsageError, printable, quote } from '../../base/index.ts';
import { RpcError, isRpcError } from '../../net/method.ts';
import {
  listVersions,
  lookupFile,
  type FileAttributes,
  type LocatedFile,
  type VersionInfo,
} from '../../sdfs/methods.ts';
import { fileName } from '../../sdfs/names.ts';
import { Download } from '../../sdfs/transfer/download.ts';
import { ProgressMeter, type Cluster, type ReadOptions } from '../../sdfs/transfer/transfer.ts';
import { findKeyViews, readKeyRange, readKeyView, type VersionOptions } from './keys.ts';
import { attributesForJob, cannotSave, syncNames, writeDraft, writeThrough } from './local-target.ts';

export interface StreamOptions extends ReadOptions {
  /** Only the bytes from `start` up to `end`. */
  start?: number | undefined;
  end?: number | undefined;
}

export interface FileStream {
  file: LocatedFile;
  /** The verified bytes. Nothing is held open before the generator starts, or after it ends or is returned. */
  bytes: AsyncGenerator<Buffer>;
}

export interface NamedBytes {
  name: string;
  attributes?: FileAttributes | undefined;
  bytes: AsyncGenerator<Buffer>;
}

export interface FetchedFile {
  name: string;
  /** The local path that was written. */
  path: string;
  sizeBytes: number;
}

export async function* bytesOf(
  cluster: Cluster,
  file: LocatedFile,
  options: StreamOptions = {},
): AsyncGenerator<Buffer> {
  const end = Math.min(options.end ?? Infinity, file.sizeBytes);
  const start = Math.min(options.start ?? 0, end);
  const meter = new ProgressMeter(options, end - start, 1);
  const download = new Download(cluster, options);
  download.keep([file]);
  try {
    for await (const buffer of download.read(file, start, end)) {
      meter.add(buffer.length);
      yield buffer;
    }
    meter.add(0, 1);
  } finally {
    await download.close();
  }
}

/** The bytes are those of the file as it is now, even if it is replaced or deleted while they are read. */
export async function readFile(
  cluster: Cluster,
  name: string,
  options: StreamOptions = {},
): Promise<FileStream> {
  const file = await cluster.call(lookupFile, { name, stale: options.stale }, { signal: options.signal });
  if (file.isKeyed)
    throw new RpcError('not-found', `${quote(file.name)} holds the keys of a maple. Name a file.`);
  return { file, bytes: bytesOf(cluster, file, options) };
}

/**
 * Reads a file, or else a PREFIX as all its lines by key, or else `PREFIX_K`. The last fails when read if K has no
 * line.
 */
export async function readName(
  cluster: Cluster,
  name: string,
  options: VersionOptions & Pick<StreamOptions, 'end'> = {},
): Promise<NamedBytes> {
  const { stale, version, signal } = options;
  try {
    const file = await cluster.call(lookupFile, { name: fileName(name), stale, version }, { signal });
    const bytes = file.isKeyed
      ? readKeyRange(cluster, file.name, {}, options)
      : bytesOf(cluster, file, options);
    return { name: file.name, attributes: file.attributes, bytes };
  } catch (error) {
    const views = isRpcError(error, 'not-found', 'bad-name')
      ? await findKeyViews(cluster, name, options)
      : [];
    if (views.length === 0) throw error;
    return { name, bytes: readKeyView(cluster, views, options) };
  }
}

/** A link that the user names is followed, as a shell's `>` would. */
function resolveTarget(target: string, name: string): { path: string; isDevice: boolean } {
  if (target === '') throw new UsageError('The name of the local file is empty. Name a file or a folder.');
  try {
    const stats = statSync(target, { throwIfNoEntry: false });
    if (stats?.isDirectory()) {
      const path = join(target, basename(name));
      return statSync(path, { throwIfNoEntry: false })?.isDirectory()
        ? { path, isDevice: false }
        : resolveTarget(path, name);
    }
    if (target.endsWith('/')) throw new UsageError(`There is no folder ${printable(target)}. Make it first.`);
    return { path: stats?.isFile() ? realpathSync(target) : target, isDevice: stats?.isFile() === false };
  } catch (error) {
    throw cannotSave(target, error);
  }
}

/** A file appears whole or not at all, with its stored mode. A folder as target gets the file under its base name. */
export async function saveBytes(
  found: NamedBytes,
  target: string,
  signal: AbortSignal = new AbortController().signal,
): Promise<FetchedFile> {
  const { path, isDevice } = resolveTarget(target, found.name);
  let sizeBytes = 0;
  async function* counted(): AsyncGenerator<Buffer> {
    for await (const buffer of found.bytes) {
      sizeBytes += buffer.length;
      yield buffer;
    }
  }
  if (isDevice) {
    await writeThrough(path, counted(), signal);
  } else {
    const publish = await writeDraft(path, counted(), signal, { mode: found.attributes?.mode });
    await publish();
    await syncNames(dirname(path));
  }
  return { name: found.name, path, sizeBytes };
}

export async function getFile(
  cluster: Cluster,
  name: string,
  target: string,
  options: VersionOptions & { isForJob?: boolean } = {},
): Promise<FetchedFile> {
  const found = await readName(cluster, name, options);
  const attributes = options.isForJob ? attributesForJob(found.attributes) : found.attributes;
  return saveBytes({ ...found, attributes }, target, options.signal);
}

const LINE_FEED = 0x0a;
const READ_AND_WRITE_BITS = 0o666;

function headingOf({ name, version, sizeBytes, modifiedMs, isKeyed }: VersionInfo): string {
  // The size lets a program cut the versions apart exactly, whatever they hold.
  const size = isKeyed ? '' : `, ${sizeBytes} bytes`;
  return `==> ${name}, version ${version}, ${new Date(modifiedMs).toISOString()}${size} <==\n`;
}

async function* bytesOfAll(
  cluster: Cluster,
  versions: VersionInfo[],
  options: ReadOptions,
): AsyncGenerator<Buffer> {
  let isAtLineStart = true;
  for (const info of versions) {
    // The current version may have been added to since it was listed.
    const end = info.sizeBytes;
    const { bytes } = await readName(cluster, info.name, { ...options, version: info.version, end });
    yield Buffer.from((isAtLineStart ? '' : '\n') + headingOf(info));
    isAtLineStart = true;
    for await (const buffer of bytes) {
      if (buffer.length > 0) isAtLineStart = buffer.at(-1) === LINE_FEED;
      yield buffer;
    }
  }
}

/** The file with all the versions gets only the permissions that they all have, and is never executable. */
function sharedMode(versions: VersionInfo[]): number | undefined {
  const modes = versions.flatMap(({ attributes }) => attributes?.mode ?? []);
  return modes.length === 0 ? undefined : modes.reduce((shared, mode) => shared & mode, READ_AND_WRITE_BITS);
}

export async function readVersions(
  cluster: Cluster,
  name: string,
  maxCount: number,
  options: ReadOptions = {},
): Promise<NamedBytes & { versions: VersionInfo[] }> {
  const { stale, signal } = options;
  const versions = (await cluster.call(listVersions, { name, stale }, { signal })).slice(0, maxCount);
  return {
    name: fileName(name),
    versions,
    attributes: { mode: sharedMode(versions) },
    bytes: bytesOfAll(cluster, versions, options),
  };
}
