// Appends to one file, which the master compacts meanwhile, with copies and slow readers of it. The file only grows,
// so whatever anyone has read must be a beginning of what it holds in the end.

import { randomUUID } from 'node:crypto';
import { isRpcError } from '../../src/net/method.ts';
import { runsOf } from '../../src/sdfs/master/compaction.ts';
import { copyFiles, lookupFile } from '../../src/sdfs/methods.ts';
import { replicasToKeep } from '../../src/sdfs/state/joining.ts';
import type { Namespace } from '../../src/sdfs/state/namespace.ts';
import { Download } from '../../src/sdfs/transfer/download.ts';
import { ProgressMeter, type Cluster } from '../../src/sdfs/transfer/transfer.ts';
import { OverwritePolicy, Upload } from '../../src/sdfs/transfer/upload.ts';
import { readFile } from './file-load.ts';
import { random, sleep, world } from './world.ts';

const NAME = 'journal';
const COPY = 'journal-copy';
/** Longer than a pass of the compactor and the readers' grace together, whatever the seed's settings. */
const SLOWEST_READ_MS = 25_000;

/** A file that should have been compacted by now. Lost blocks, and those that a dead member still counts for, stay. */
export function uncompacted({ files }: Namespace, nodeCount: number) {
  const mayJoin = (block) => replicasToKeep([block]) <= nodeCount;
  const file = files.all().find(({ blocks, keying }) => !keying && runsOf(blocks, mayJoin).length > 0);
  return world.isWithinPromise && file ? `"${file.name}" has ${file.blocks.length} blocks.` : undefined;
}

export class AppendLoad {
  /** By the text of each append: whether it was acknowledged. */
  readonly #appends = new Map<string, boolean>();
  readonly #reads: string[] = [];

  act(cluster: Cluster) {
    const append = () => this.#append(cluster, random.between(1, 9));
    return random.pick([
      ...[append, append, append, append],
      () => this.#read(cluster, random.pick([NAME, NAME, COPY]), random.between(0, 4000)),
      () => cluster.call(copyFiles, { requestId: randomUUID(), from: NAME, to: COPY, force: true }),
    ])();
  }

  /** It first reads across a compaction after the faults, when no read may fail. */
  async check(cluster: Cluster) {
    if (this.#appends.size === 0) return;
    await this.#append(cluster, 9);
    if (random.chance(0.2)) await this.#read(cluster, NAME, SLOWEST_READ_MS);
    const content = await readFile(cluster, NAME);
    const copy = await readFile(cluster, COPY).catch((error) =>
      isRpcError(error, 'not-found') ? '' : Promise.reject(error),
    );
    const different = [...this.#reads, copy].find((read) => !content.startsWith(read));
    if (different !== undefined)
      world.fail('appends stay', `A read gave ${different}, and the file holds ${content}.`);
    const found = content.split(/(?<=;)/);
    const isSound = found.every((text) => this.#appends.has(text)) && new Set(found).size === found.length;
    const isWhole = [...this.#appends].every(
      ([text, isAcknowledged]) => !isAcknowledged || found.includes(text),
    );
    if (!isSound || !isWhole)
      world.fail('appends stay', `The file holds ${content} after ${JSON.stringify([...this.#appends])}.`);
  }

  async #append(cluster: Cluster, blockCount: number) {
    const parts = Array.from(
      { length: blockCount },
      (_, at) => `${this.#appends.size}.${at}${at + 1 < blockCount ? ',' : ';'}`,
    );
    const text = parts.join('');
    this.#appends.set(text, false);
    const overwritePolicy = new OverwritePolicy({ force: true });
    const plan = {
      names: [NAME],
      sizeBytes: 100,
      overwritePolicy,
      meter: new ProgressMeter({}, 0, 1),
      appends: {},
    };
    await Upload.run(cluster, plan, {}, async (upload) => {
      const written = await upload.sendSmallFiles(
        parts.map((part) => ({ name: NAME, data: Buffer.from(part) })),
      );
      await upload.finish([{ ...written[0], blocks: written.flatMap(({ blocks }) => blocks) }]);
    });
    this.#appends.set(text, true);
    world.reach('append to the journal', text);
  }

  async #read(cluster: Cluster, name: string, pauseMs: number) {
    const stale = world.isInjectingFaults && random.chance(0.3);
    const file = await cluster.call(lookupFile, { name, stale });
    const download = new Download(cluster, { stale });
    download.keep([file]);
    try {
      const middle = random.between(0, file.sizeBytes);
      const head = await Array.fromAsync(download.read(file, 0, middle));
      await sleep(pauseMs);
      const text = [...head, ...(await Array.fromAsync(download.read(file, middle)))].join('');
      if (text.length !== file.sizeBytes)
        world.fail('appends stay', `${text} is not ${file.sizeBytes} bytes long.`);
      this.#reads.push(text);
      if (world.safety.namespace?.statusOfBlock(file.blocks.at(-1).id) === 'garbage')
        world.reach('read across a join', text);
    } finally {
      await download.close();
    }
  }
}
