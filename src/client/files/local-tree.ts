// Lists the files of a local folder, for `putdir`. Hidden files count, and links are followed, as for a job's input.

import { isUtf8 } from 'node:buffer';
import { accessSync, constants, readdirSync, statSync, type BigIntStats } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { UsageError, causeOf, errorCode, printable } from '../../base/index.ts';
import {
  cannotRead,
  folderName,
  folderPrefix,
  localAttributes,
  type FileAttributes,
  type Omissions,
} from '../../sdfs/index.ts';
import type { BackupFile, KeysHeader } from './backup-format.ts';

/** The calls block, being many times quicker so. Between turns, Ctrl-C is noticed. */
const ENTRIES_PER_TURN = 1000;

export interface LocalFile {
  path: string;
  name: string;
  sizeBytes: number;
  attributes: FileAttributes;
  /** Only a backup gives these. */
  replicas?: number | undefined;
  keys?: BackupFile<KeysHeader>;
}

export interface LocalTree {
  files: LocalFile[];
  /** The names of what is there but could not be listed. It must not count as deleted. */
  omittedNames: Set<string>;
}

class Scan {
  readonly tree: LocalTree = { files: [], omittedNames: new Set() };
  readonly #omissions: Omissions;
  readonly #signal: AbortSignal | undefined;
  /** The folders from the top down to the one being read. */
  readonly #ancestors = new Set<string>();
  #entryCount = 0;

  constructor(omissions: Omissions, signal: AbortSignal | undefined) {
    this.#omissions = omissions;
    this.#signal = signal;
  }

  async addFolder(path: string, name: string, { dev, ino }: BigIntStats): Promise<void> {
    const identity = `${dev}:${ino}`;
    if (this.#ancestors.has(identity))
      return this.#skip(path, name, 'it links back to a folder that holds it');
    const entries = readdirSync(path, 'buffer').sort(Buffer.compare);
    this.#ancestors.add(identity);
    for (const entry of entries) {
      if (++this.#entryCount % ENTRIES_PER_TURN === 0) await nextTurn();
      this.#signal?.throwIfAborted();
      await this.#addEntry(path.replace(/\/*$/, '/'), folderPrefix(name), entry);
    }
    this.#ancestors.delete(identity);
  }

  async #addEntry(pathPrefix: string, namePrefix: string, entry: Buffer): Promise<void> {
    const path = pathPrefix + entry.toString();
    const name = namePrefix + entry.toString();
    try {
      if (!isUtf8(entry)) throw new Error('its name is not UTF-8');
      folderName(name);
      const stats = statSync(path, { bigint: true });
      if (stats.isDirectory()) await this.addFolder(path, name, stats);
      else if (stats.isFile()) this.#addFile(path, name, stats);
      else this.#skip(path, name, 'it is a pipe, a socket or a device');
    } catch (error) {
      this.#signal?.throwIfAborted();
      if (['ENOENT', 'ELOOP'].includes(errorCode(error) ?? ''))
        return this.#skip(path, name, 'it leads to no file');
      this.tree.omittedNames.add(name);
      const oneLine = printable(path).replaceAll('\n', '\\x0a');
      this.#omissions.fail(`Cannot store ${oneLine}: ${causeOf(error).replace(/\.$/, '')}.`);
    }
  }

  /** What cannot be read has to be known before anything is deleted. */
  #addFile(path: string, name: string, stats: BigIntStats): void {
    accessSync(path, constants.R_OK);
    this.tree.files.push({ path, name, sizeBytes: Number(stats.size), attributes: localAttributes(stats) });
  }

  /** For what has no content to store, so that nothing is lost. */
  #skip(path: string, name: string, reason: string): void {
    this.tree.omittedNames.add(name);
    this.#omissions.warn(`Skipped ${printable(path)}: ${reason}.`);
  }
}

export async function scanTree(
  path: string,
  folder: string,
  omissions: Omissions,
  signal: AbortSignal | undefined,
): Promise<LocalTree> {
  const scan = new Scan(omissions, signal);
  try {
    await scan.addFolder(path, folder, statSync(path, { bigint: true }));
  } catch (error) {
    signal?.throwIfAborted();
    if (errorCode(error) !== 'ENOTDIR') throw cannotRead(path, error);
    throw new UsageError(`${printable(path)} is not a folder. Store a file with put.`);
  }
  return scan.tree;
}
