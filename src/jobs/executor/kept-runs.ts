// The local runs that a node keeps beyond their job, for `--resume` and `--incremental`. Each finished attempt's file
// gets a second name, in a folder of the node's cluster. `RunSweeper` decides how long it stays.

import { link, mkdir, rm, rmdir, stat, statfs } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errorCode, namesIn } from '../../base/index.ts';
import { sizeInChecksum } from '../../workers/files.ts';
import type { RunsRoom } from './methods.ts';
import { discard, measureScratch, ownerNameOf, taskReserveBytes } from './scratch.ts';

export class KeptRuns {
  readonly #tmp: string;
  readonly #dataFolder: string;
  /** A link cannot leave its file system. So runs are kept in the data folder if they can be, and else in --tmp. */
  readonly #roots: [inData: string, inTmp: string];
  #clusterId = '';
  /** By attempt id. */
  readonly #paths = new Map<string, string>();

  constructor(tmp: string, dataFolder: string) {
    this.#tmp = tmp;
    this.#dataFolder = dataFolder;
    this.#roots = [join(dataFolder, 'kept-runs'), join(tmp, `${ownerNameOf(dataFolder)}.kept`)];
  }

  /** Returns the attempts whose runs the node has. Those of another cluster are deleted, as its ids are the same. */
  async open(clusterId: string): Promise<string[]> {
    this.#clusterId = clusterId;
    this.#paths.clear();
    for (const root of this.#roots) {
      for (const name of await namesIn(root).catch(() => [])) {
        if (name !== clusterId) await discard(join(root, name));
        else for (const id of await namesIn(join(root, name))) this.#paths.set(id, join(root, name, id));
      }
    }
    return [...this.#paths.keys()];
  }

  /** It never throws, because runs that cannot be kept are only made again. */
  async add(attemptId: string, path: string): Promise<void> {
    await this.remove([attemptId]);
    for (const root of this.#roots) {
      const target = join(root, this.#clusterId, attemptId);
      try {
        await link(path, target).catch(async (error: unknown) => {
          if (errorCode(error) !== 'ENOENT') throw error;
          await mkdir(dirname(target), { recursive: true, mode: 0o700 });
          await link(path, target);
        });
        this.#paths.set(attemptId, target);
        return;
      } catch (error) {
        if (errorCode(error) !== 'EXDEV') return;
      }
    }
  }

  /** Returns how many of the attempts had runs here. It never throws. */
  async remove(attemptIds: string[]): Promise<number> {
    let count = 0;
    for (const id of attemptIds) {
      const path = this.#paths.get(id);
      if (path === undefined) continue;
      this.#paths.delete(id);
      await rm(path, { force: true }).catch(() => undefined);
      count++;
    }
    return count;
  }

  /** Leaves nothing in --tmp if no run is kept. Call it only while no attempt is running. */
  async removeEmptyFolders(): Promise<void> {
    if (this.#paths.size > 0) return;
    for (const folder of [join(this.#roots[1], this.#clusterId), this.#roots[1]])
      await rmdir(folder).catch(() => undefined);
  }

  async removeAll(): Promise<void> {
    this.#paths.clear();
    await Promise.all(this.#roots.map(discard));
  }

  /** Only the size is checked. The task that reads a damaged run finds that out, and the run is then made again. */
  async has(attemptId: string, checksum: string): Promise<boolean> {
    const path = this.pathOf(attemptId);
    const stats = path === undefined ? undefined : await stat(path).catch(() => undefined);
    return stats?.size === sizeInChecksum(checksum);
  }

  pathOf(attemptId: string): string | undefined {
    return this.#paths.get(attemptId);
  }

  async measure(): Promise<RunsRoom> {
    const [data, reserveBytes, shared] = await Promise.all([
      statfs(this.#dataFolder),
      taskReserveBytes(this.#dataFolder),
      measureScratch(this.#tmp, this.#dataFolder),
    ]);
    // Blocks leave twice the reserve that tasks do.
    const dataRoomBytes = Math.max(0, data.bavail * data.frsize - 2 * reserveBytes);
    if (shared) return { dataRoomBytes };
    const { bavail, frsize } = await statfs(this.#tmp).catch(() => statfs(dirname(this.#tmp)));
    return { dataRoomBytes, tmpRoomBytes: bavail * frsize };
  }
}
