// Reads a name's last versions as one stream, newest first, each after a line that names it.

import {
  fileName,
  listVersions,
  type Cluster,
  type ReadOptions,
  type VersionInfo,
} from '../../sdfs/index.ts';
import { readName, type NamedBytes } from './get-file.ts';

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
    for await (const piece of bytes) {
      if (piece.length > 0) isAtLineStart = piece.at(-1) === LINE_FEED;
      yield piece;
    }
  }
}

/** The file that holds them all is as private as the most private of them, and is no program. */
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
