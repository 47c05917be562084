// Stands in for the files of large blocks. Simulated blocks are all small, so there are none.

const NONE = { blockCount: 0, sizeBytes: 0 };

export const SHARD_COUNT = 1;
export const findReplica = async () => undefined;
export const syncFolder = async () => undefined;
export { sumUsage } from '../../../src/sdfs/blocks/block-files.ts';

export class BlockFiles {
  prepare = async () => undefined;
  list = async () => [];
  delete = async () => NONE;
  setAside = async () => NONE;
  release = async () => NONE;
  usage = async () => ({ stored: NONE, aside: NONE });
}
