// A node's scratch: one folder in --tmp for each job that it works on. Nodes and local runs may share that
// place, so the folders' names say whose they are, and a node that starts deletes those of its last life.

import { createHash } from 'node:crypto';
import { mkdir, realpath, rm, stat, statfs, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { MIB, causeOf, isDiskFull, namesIn } from '../../base/index.ts';
import { askForRoom, type Cluster } from '../../sdfs/index.ts';
import { TaskError, removeFolder } from '../../workers/index.ts';
import type { BundleCache } from './caches.ts';
import type { TaskAssignment } from './methods.ts';

export interface JobFolder {
  path: string;
  shippedFolder: string;
  /** What tasks must leave free on that disk. */
  reserveBytes: number;
}

/** Half of what blocks leave free, so that a node whose store is full can still run tasks. */
export async function reserveBytesOf(dataFolder: string): Promise<number> {
  const { blocks, frsize } = await statfs(dataFolder);
  return Math.min(Math.max(Math.floor((blocks * frsize) / 40), 4 * MIB), 512 * MIB);
}

export function discard(folder: string): Promise<void> {
  return rm(folder, { recursive: true, force: true }).catch(() => removeFolder(folder));
}

export class JobFolders {
  readonly #tmp: string;
  readonly #dataFolder: string;
  readonly #bundles: BundleCache;
  readonly #prefix: string;
  readonly #jobs = new Map<string, { folder: Promise<JobFolder>; ending: AbortController }>();

  constructor(tmp: string, dataFolder: string, bundles: BundleCache) {
    this.#tmp = tmp;
    this.#dataFolder = dataFolder;
    this.#bundles = bundles;
    const owner = createHash('sha256').update(`${hostname()}:${dataFolder}`).digest('hex').slice(0, 12);
    this.#prefix = `maplejuice-${owner}-`;
  }

  /** The job's first attempt makes it. If that fails, the next tries again. */
  open(job: string, bundle: TaskAssignment['bundle']): Promise<JobFolder> {
    const known = this.#jobs.get(job);
    if (known) return known.folder;
    const ending = new AbortController();
    const folder = this.#make(job, bundle, ending.signal);
    this.#jobs.set(job, { folder, ending });
    folder.catch(() => this.#jobs.delete(job));
    return folder;
  }

  async remove(job: string): Promise<void> {
    const known = this.#jobs.get(job);
    known?.ending.abort();
    await known?.folder.catch(() => undefined);
    this.#jobs.delete(job);
    await discard(join(this.#tmp, this.#prefix + job));
  }

  async removeLeftovers(): Promise<void> {
    for (const name of await namesIn(this.#tmp))
      if (name.startsWith(this.#prefix)) await discard(join(this.#tmp, name));
  }

  async #make(job: string, bundle: TaskAssignment['bundle'], signal: AbortSignal): Promise<JobFolder> {
    const path = await this.#makeEmpty(this.#prefix + job);
    const shippedFolder = join(path, '.shipped');
    const [scratch, data] = await Promise.all([
      stat(path),
      stat(this.#dataFolder),
      // Keeps a package.json further up from deciding whether a `.js` module is ESM or CommonJS.
      writeFile(join(path, 'package.json'), '{}'),
    ]);
    await (bundle ? this.#bundles.unpack(bundle, shippedFolder, signal) : mkdir(shippedFolder));
    return {
      path,
      shippedFolder,
      reserveBytes: scratch.dev === data.dev ? await reserveBytesOf(this.#dataFolder) : 0,
    };
  }

  async #makeEmpty(name: string): Promise<string> {
    try {
      await mkdir(this.#tmp, { recursive: true });
      const path = join(await realpath(this.#tmp), name);
      await discard(path);
      await mkdir(path, { mode: 0o700 });
      return path;
    } catch (error) {
      if (isDiskFull(error)) throw error;
      throw new TaskError(
        'retry',
        `Cannot keep temporary files in ${this.#tmp}: ${causeOf(error)}. Start that node with another --tmp.`,
      );
    }
  }
}

// Room from the trash for a task that no node's disk could take. Nobody knows how much a task needs, so each of
// its failures doubles what it had.

export interface ScratchRoom {
  roomBytes: number;
  reserveBytes: number;
}

/** Undefined if tasks write to another disk than the one that has the trash. */
export async function measureScratch(tmp: string, dataFolder: string): Promise<ScratchRoom | undefined> {
  const [scratch, data, { bavail, frsize }, reserveBytes] = await Promise.all([
    stat(tmp).catch(() => stat(dirname(tmp))),
    stat(dataFolder),
    statfs(dataFolder),
    reserveBytesOf(dataFolder),
  ]);
  if (scratch.dev !== data.dev) return undefined;
  return { roomBytes: Math.max(bavail * frsize - reserveBytes, 0), reserveBytes };
}

/** Whether the node now has more room than it had. */
export function widenScratch(
  cluster: Cluster,
  nodeId: string,
  { roomBytes, reserveBytes }: ScratchRoom,
  signal: AbortSignal,
): Promise<boolean> {
  // The master counts from the blocks' reserve, which is twice the tasks'.
  const sizeBytes = Math.max(2 * roomBytes, reserveBytes) - reserveBytes;
  const leastBytes = Math.min(roomBytes + MIB - reserveBytes, sizeBytes);
  return askForRoom(cluster, { nodeIds: [nodeId], neededCount: 1, sizeBytes, leastBytes }, signal);
}
