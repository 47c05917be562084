// What becomes of the files that an attempt wrote: they stay on this disk or go into SDFS, and either way
// the result names them by locators.

import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import {
  PIECE_BYTES,
  writeObjects,
  type Cluster,
  type WriteOptions,
  type WrittenObjects,
} from '../../sdfs/index.ts';
import type { TaskResult } from '../../workers/index.ts';
import type { Storing } from './methods.ts';

/** The files that hold any bytes. */
export function outputPathsOf({ lines, runs = [] }: TaskResult): string[] {
  const ranges = lines ? [lines, ...runs] : runs;
  return [...new Set(ranges.filter(({ end }) => end > 0).map(({ path }) => path))];
}

export function sidePathsOf({ sideFiles = [] }: TaskResult): string[] {
  return sideFiles.filter(({ end }) => end > 0).map(({ path }) => path);
}

/** Side files are part of the job's result, so they are in SDFS even where the task's runs are kept. */
export function withLocators(
  result: TaskResult,
  locatorOf: (path: string) => string,
  storedLocatorOf: (path: string) => string,
): TaskResult {
  const { lines, runs, sideFiles } = result;
  return {
    ...result,
    lines: lines && { ...lines, path: locatorOf(lines.path) },
    sideFiles: sideFiles?.map((file) => ({ ...file, path: storedLocatorOf(file.path) })),
    runs: runs?.map((run) => ({ ...run, path: locatorOf(run.path) })),
  };
}

export async function checksumOf(paths: string[], signal: AbortSignal): Promise<string> {
  let checksum = 0;
  let sizeBytes = 0;
  for (const path of paths) {
    for await (const bytes of createReadStream(path, {
      highWaterMark: PIECE_BYTES,
      signal,
    }) as AsyncIterable<Buffer>) {
      checksum = crc32(bytes, checksum);
      sizeBytes += bytes.length;
    }
  }
  return `${sizeBytes}-${checksum.toString(16)}`;
}

/** `name` is what errors about the objects call them. */
export async function storeOutputs(
  cluster: Cluster,
  paths: string[],
  name: string,
  options: Partial<Storing> & Pick<WriteOptions, 'signal' | 'onWarning'>,
): Promise<WrittenObjects> {
  const sources = await Promise.all(
    paths.map(async (from) => ({ from, name, sizeBytes: (await stat(from)).size })),
  );
  return writeObjects(cluster, sources, options);
}
