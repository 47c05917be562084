// A result that is a folder, with a file for each task of the last phase. It appears whole or not at all.

import { lstatSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { UsageError, cannotWrite, draftBeside } from '../base/index.ts';
import type { Destination, Part } from './destination.ts';

/** Other tools take this empty file to mean that the folder is complete. */
export const SUCCESS_FILE = '_SUCCESS';

export class OutputExists extends UsageError {
  constructor(name: string) {
    super(`${name} already exists. Remove it, or choose another name.`);
  }
}

class FolderDestination implements Destination {
  readonly #name: string;
  readonly #draft: string;

  constructor(name: string, draft: string) {
    this.#name = name;
    this.#draft = draft;
  }

  async add(part: Part, signal: AbortSignal, name: string = 'part-00000'): Promise<void> {
    try {
      await using file = await open(join(this.#draft, basename(name)), 'wx');
      for await (const chunk of part) {
        if (signal.aborted) return;
        await file.writeFile(chunk);
      }
    } catch (error) {
      throw cannotWrite(this.#name, error);
    }
  }

  publish(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    refuseTakenFolder(this.#name);
    try {
      writeFileSync(join(this.#draft, SUCCESS_FILE), '');
      renameSync(this.#draft, resolve(this.#name));
    } catch (error) {
      throw cannotWrite(this.#name, error);
    }
    return Promise.resolve();
  }

  close(): Promise<void> {
    rmSync(this.#draft, { recursive: true, force: true });
    return Promise.resolve();
  }
}

export function refuseTakenFolder(name: string): void {
  if (lstatSync(resolve(name), { throwIfNoEntry: false }) !== undefined) throw new OutputExists(name);
}

/** Makes the folders above it, if they are missing. */
export function openFolderDestination(name: string): Destination {
  try {
    refuseTakenFolder(name);
    const draft = draftBeside(resolve(name));
    mkdirSync(dirname(draft), { recursive: true });
    mkdirSync(draft);
    return new FolderDestination(name, draft);
  } catch (error) {
    throw cannotWrite(name, error, UsageError);
  }
}
