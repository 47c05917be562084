// Stands in for what the data folder and the block store use of `node:fs`, `node:fs/promises` and `node:sqlite`.

import { GIB } from '../../../src/base/index.ts';
import { world } from '../world.ts';

const disk = () => world.running.machine.disk;
const nothing = () => undefined;

export {
  nothing as closeSync,
  nothing as fsyncSync,
  nothing as mkdirSync,
  nothing as openSync,
  nothing as statSync,
  nothing as mkdir,
  nothing as open,
  nothing as readdir,
};

export function existsSync(path: string) {
  return path.endsWith('log.sqlite') ? disk().log !== undefined : disk().files.has(path);
}

export function readFileSync(path: string) {
  if (!disk().files.has(path)) throw Object.assign(new Error('no such file'), { code: 'ENOENT' });
  return disk().files.get(path);
}

export function writeFileSync(path: string, text: string) {
  disk().checkRoom();
  disk().files.set(path, text);
}

export function renameSync(from: string, to: string) {
  disk().files.set(to, readFileSync(from)!);
  disk().files.delete(from);
}

export function rmSync(path: string) {
  if (path.endsWith('consensus')) disk().log = undefined;
  else disk().files.delete(path);
}

export const readFile = async (path: string) => readFileSync(path);
export const writeFile = async (path: string, text: string) => writeFileSync(path, text);
export const rename = async (from: string, to: string) => renameSync(from, to);

/** The block store keeps 1 GiB of a disk of this size in reserve. */
export async function statfs() {
  const { room, capacityBytes } = disk();
  const freeBytes = capacityBytes === Infinity ? 50 * GIB : GIB + capacityBytes - disk().usedBytes;
  return { frsize: 1, blocks: 100 * GIB, bavail: room === 'plenty' ? freeBytes : 0 };
}

/** The folder's lock. */
export class DatabaseSync {
  exec = nothing;
  close = nothing;
}
