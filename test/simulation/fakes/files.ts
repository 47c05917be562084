// Stands in for `node:fs`, `node:fs/promises` and `node:sqlite` in all of the product, with the files of the running
// machine's disk. It has only the functions and options that a node uses.

import { dirname } from 'node:path';
import { fileError, type File } from '../disk.ts';
import { random, sleep, world } from '../world.ts';

export { constants } from 'node:fs';

/** The product's own constant is not set yet when this file loads, as the product imports this file. */
const GIB = 2 ** 30;
/** The block store keeps 1 GiB of a disk of this size free, and tasks keep half of that. */
const DISK_BYTES = 100 * GIB;

const disk = () => world.running.machine.disk;
const nothing = () => undefined;
const textOf = (data: string | Uint8Array) => Buffer.from(data).toString('latin1');

export { nothing as accessSync, nothing as fsyncSync };

export function existsSync(path: string) {
  return path.endsWith('log.sqlite') ? disk().log !== undefined : disk().files.has(path);
}

export function statSync(path: string) {
  const { text, mtimeMs } = disk().fileAt(path);
  return { size: text?.length ?? 0, mtimeMs, dev: 1, isDirectory: () => text === undefined };
}

export function statfsSync() {
  const { room, capacityBytes } = disk();
  const freeBytes = capacityBytes === Infinity ? 50 * GIB : GIB + capacityBytes - disk().usedBytes;
  const sized = (bavail: number) => ({ frsize: 1, blocks: DISK_BYTES, bavail });
  if (room !== 'reserve') return sized(room === 'plenty' ? freeBytes : 0);
  // The program that fills the disk sometimes takes the half of the reserve that tasks may use, too.
  return sized((random.chance(0.85) ? 0.75 : 0.25) * GIB);
}

export function mkdirSync(path: string, options?: { recursive?: boolean }) {
  if (options?.recursive && existsSync(path)) return;
  if (options?.recursive) mkdirSync(dirname(path), options);
  disk().create(path, undefined);
}

export function readdirSync(path: string) {
  disk().fileAt(path);
  const prefix = `${path}/`;
  return [...disk().files.keys()]
    .filter((each) => each.startsWith(prefix) && !each.includes('/', prefix.length))
    .map((each) => each.slice(prefix.length));
}

export function rmSync(path: string, { force = false } = {}) {
  if (path.endsWith('consensus')) disk().log = undefined;
  if (force && !existsSync(path)) return;
  const isFolder = disk().fileAt(path).text === undefined;
  const inside = isFolder ? [...disk().files.keys()].filter((each) => each.startsWith(`${path}/`)) : [];
  for (const each of [path, ...inside]) {
    world.executorChecks.checkDeletion(each);
    disk().files.delete(each);
  }
}

export function renameSync(from: string, to: string) {
  disk().files.set(to, disk().fileAt(from));
  disk().files.delete(from);
}

/** Both names then have the same file. */
export function linkSync(from: string, to: string) {
  const file = disk().fileAt(from);
  disk().create(to, '');
  disk().files.set(to, file);
}

export function openSync(path: string, flags = 'r') {
  if (flags !== 'r') disk().checkRoom();
  if (flags === 'w') disk().files.delete(path);
  const file = flags === 'r' ? disk().fileAt(path) : disk().create(path, '');
  const { openFiles } = world.running;
  let descriptor = 3;
  while (openFiles.has(descriptor)) descriptor++;
  openFiles.set(descriptor, file);
  return descriptor;
}

function opened(descriptor: number) {
  const file = world.running.openFiles.get(descriptor);
  if (!file) throw fileError('EBADF', 'bad file descriptor');
  return file as File & { text: string };
}

export function closeSync(descriptor: number) {
  opened(descriptor);
  world.running.openFiles.delete(descriptor);
}

export function readSync(
  descriptor: number,
  target: Buffer,
  offset: number,
  length: number,
  position: number,
) {
  const bytes = Buffer.from(opened(descriptor).text.slice(position, position + length), 'latin1');
  target.set(bytes, offset);
  return bytes.length;
}

function writeAt(descriptor: number, data: string | Uint8Array, position: number) {
  disk().checkRoom();
  const [file, added] = [opened(descriptor), textOf(data)];
  const before = file.text.slice(0, position).padEnd(position, '\0');
  file.text = before + added + file.text.slice(position + added.length);
  return added.length;
}

export function readFileSync(source: string | number, encoding?: 'utf8') {
  const { text } = typeof source === 'number' ? opened(source) : disk().fileAt(source);
  const bytes = Buffer.from(text!, 'latin1');
  return encoding ? bytes.toString() : bytes;
}

export function writeFileSync(path: string, data: string | Uint8Array, { flag = 'w' } = {}) {
  const descriptor = openSync(path, flag);
  writeAt(descriptor, data, 0);
  closeSync(descriptor);
}

/** Each asynchronous operation takes a time of its own, so those that run together take effect in any order. */
function delayed<Args extends unknown[], Result>(operation: (...args: Args) => Result) {
  return (...args: Args) => sleep((random.fraction() * disk().fsyncMs) / 20).then(() => operation(...args));
}

export const link = delayed(linkSync);
export const mkdir = delayed(mkdirSync);
export const readdir = delayed(readdirSync);
export const readFile = delayed(readFileSync);
export const rename = delayed(renameSync);
export const rm = delayed(rmSync);
export const rmdir = delayed((path: string) => {
  if (readdirSync(path).length > 0) throw fileError('ENOTEMPTY', 'directory not empty');
  disk().files.delete(path);
});
export const stat = delayed(statSync);
export const truncate = delayed((path: string, length: number) =>
  writeFileSync(path, Buffer.from(readFileSync(path)).subarray(0, length)),
);
export const chmod = delayed(nothing);
export const realpath = async (path: string) => path;
export const statfs = async () => statfsSync();
export const utimes = delayed((path: string) => {
  disk().fileAt(path).mtimeMs = Date.now();
});

export async function writeFile(
  path: string,
  data: string | AsyncIterable<Buffer>,
  options?: { flag?: string },
) {
  const whole = typeof data === 'string' ? data : Buffer.concat(await Array.fromAsync(data));
  await delayed(writeFileSync)(path, whole, options);
}

export const open = delayed((path: string, flags?: string) => {
  const descriptor = openSync(path, flags);
  const close = delayed(() => closeSync(descriptor));
  return {
    read: delayed((target: Buffer, { position }: { position: number }) => ({
      bytesRead: readSync(descriptor, target, 0, target.length, position),
    })),
    write: delayed((bytes: Buffer, offset: number, length: number, position: number) => ({
      bytesWritten: writeAt(descriptor, bytes.subarray(offset, offset + length), position),
    })),
    close,
    [Symbol.asyncDispose]: close,
  };
});

/** The product only iterates over these streams. As in Node, `end` is the last byte that is read. */
export async function* createReadStream(
  path: string,
  { start = 0, end = Infinity, signal }: { start?: number; end?: number; signal?: AbortSignal } = {},
) {
  const bytes = (await readFile(path)) as Buffer;
  signal?.throwIfAborted();
  yield bytes.subarray(start, end + 1);
}

/** A node opens a database on its main thread only to lock its data folder. */
export class DatabaseSync {
  exec = nothing;
  close = nothing;
}
