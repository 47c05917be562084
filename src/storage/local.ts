// Where a job's result goes. It is joined from the last phase's parts, and appears whole or not at all.

import { once } from 'node:events';
import {
  createWriteStream,
  fstatSync,
  linkSync,
  lstatSync,
  mkdirSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { open, rm, type FileHandle } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import type { Writable } from 'node:stream';
import {
  DraftSync,
  MIB,
  OperationError,
  UsageError,
  alreadyExists,
  cannotWrite,
  draftBeside,
  errorCode,
  isDiskFull,
  makeDurableFolder,
  syncPath,
} from '../base/index.ts';
import type { FileRange } from '../workers/index.ts';

/** It is read once, and perhaps not at all. A chunk may be reused as soon as the next is asked for. */
export type Part = AsyncIterable<Uint8Array>;

export interface Destination {
  /** Parts are added in order, each after the one before has been. `name` is that of its file, in a folder. */
  add(part: Part, signal: AbortSignal, name?: string): Promise<void>;
  publish(signal: AbortSignal): Promise<void>;
  /** Removes whatever was not published. */
  close(): Promise<void>;
}

const COPY_BYTES = MIB;

/** Deletes the file once it has been read, so that the result is never on disk twice. */
export async function* consumeFile({ path, end }: FileRange): Part {
  const buffer = Buffer.allocUnsafe(Math.min(end, COPY_BYTES));
  const file = await open(path);
  try {
    for (let length; (length = (await file.read(buffer)).bytesRead) > 0;) yield buffer.subarray(0, length);
  } finally {
    await file.close();
  }
  await rm(path);
}

/** A stream cannot take anything back, so nothing goes to it until every task has succeeded. */
class StreamDestination implements Destination {
  readonly #name: string;
  readonly #open: () => Writable;
  readonly #parts: Part[] = [];

  constructor(name: string, openStream: () => Writable) {
    this.#name = name;
    this.#open = openStream;
  }

  add(part: Part): Promise<void> {
    this.#parts.push(part);
    return Promise.resolve();
  }

  async publish(signal: AbortSignal): Promise<void> {
    const stream = this.#open();
    // Each write's callback gets the error too.
    stream.on('error', () => undefined);
    try {
      // A reader that has stalled must not hold up a Ctrl-C.
      await Promise.race([this.#copyTo(stream), once(signal, 'abort')]);
    } catch (error) {
      // A reader such as `head` has seen enough.
      if (errorCode(error) !== 'EPIPE') throw cannotWrite(this.#name, error);
    }
    signal.throwIfAborted();
  }

  /** The stream is not ended: that would shut a socket that later commands of the user's script share. */
  async #copyTo(stream: Writable): Promise<void> {
    for (const part of this.#parts) {
      for await (const chunk of part) {
        await new Promise<void>((resolve, reject) =>
          stream.write(chunk, (error) => (error ? reject(error) : resolve())),
        );
      }
    }
  }

  close(): Promise<void> {
    return Promise.resolve();
  }
}

/** Grows a hidden file beside the target while tasks still run, and renames it at the end. */
class FileDestination implements Destination {
  readonly #name: string;
  readonly #target: string;
  readonly #draftPath: string;
  readonly #draft: FileHandle;
  readonly #sync: DraftSync;
  readonly #mayReplace: boolean;

  constructor(name: string, target: string, draftPath: string, draft: FileHandle, mayReplace: boolean) {
    this.#name = name;
    this.#target = target;
    this.#draftPath = draftPath;
    this.#draft = draft;
    this.#sync = new DraftSync(draftPath);
    this.#mayReplace = mayReplace;
  }

  async add(part: Part, signal: AbortSignal): Promise<void> {
    try {
      for await (const chunk of part) {
        if (signal.aborted) return;
        await this.#draft.writeFile(chunk);
        this.#sync.noteWritten(chunk.length);
      }
    } catch (error) {
      throw cannotWrite(this.#name, error);
    }
  }

  async publish(signal: AbortSignal): Promise<void> {
    try {
      await this.#sync.finish();
      const old = statSync(this.#target, { throwIfNoEntry: false });
      if (old !== undefined && this.#mayReplace) await this.#draft.chmod(old.mode);
      await this.#draft.close();
      if (!signal.aborted) {
        if (!this.#mayReplace) this.#claimName();
        renameSync(this.#draftPath, this.#target);
        return await syncPath(dirname(this.#target));
      }
    } catch (error) {
      throw cannotWrite(this.#name, error);
    }
    signal.throwIfAborted();
  }

  async close(): Promise<void> {
    await this.#draft.close();
    rmSync(this.#draftPath, { force: true });
  }

  /**
   * A link, unlike a rename, fails if the name is taken, and the rename that follows it changes nothing. On a file
   * system without hard links, only a last look guards the rename.
   */
  #claimName(): void {
    try {
      linkSync(this.#draftPath, this.#target);
    } catch {
      if (lstatSync(this.#target, { throwIfNoEntry: false }))
        throw new OperationError(alreadyExists(this.#name));
    }
  }
}

async function openFile(name: string, mayReplace: boolean): Promise<Destination> {
  const exists = lstatSync(name, { throwIfNoEntry: false }) !== undefined;
  const stats = statSync(name, { throwIfNoEntry: false });
  if (stats?.isDirectory() || name.endsWith('/'))
    throw new UsageError(`${name} is a folder. The result is one file: name that file.`);
  // A device or a pipe, such as /dev/null, is written to and never replaced.
  if (stats !== undefined && !stats.isFile())
    return new StreamDestination(name, () => createWriteStream(name));
  if (exists && !mayReplace) throw new UsageError(alreadyExists(name));
  const target = stats === undefined ? name : realpathSync(name);
  const draftPath = draftBeside(target);
  return new FileDestination(name, target, draftPath, await open(draftPath, 'wx'), mayReplace);
}

function openStandardOutput(): Writable {
  // On a file, process.stdout overlooks a short write, which is how a disk that fills up shows itself.
  const { fd } = process.stdout;
  return fstatSync(fd).isFile() ? createWriteStream('', { fd, autoClose: false }) : process.stdout;
}

export function isStandardOutput(name: string | undefined): name is undefined | '-' | '/dev/stdout' {
  return name === undefined || name === '-' || name === '/dev/stdout';
}

/** Refuses, before any work is done, a place that the result could not go. */
export async function openDestination(name: string | undefined, mayReplace: boolean): Promise<Destination> {
  if (isStandardOutput(name)) return new StreamDestination('to standard output', openStandardOutput);
  if (name === '') throw new UsageError('The name of the output is empty. Name a file, or leave out -o.');
  try {
    return await openFile(name, mayReplace);
  } catch (error) {
    throw cannotWrite(name, error, isDiskFull(error) ? OperationError : UsageError);
  }
}

// A result that is a folder, with a file for each task of the last phase. It appears whole or not at all.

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
  readonly #sync: DraftSync;

  constructor(name: string, draft: string) {
    this.#name = name;
    this.#draft = draft;
    this.#sync = new DraftSync(draft);
  }

  async add(part: Part, signal: AbortSignal, name: string = 'part-00000'): Promise<void> {
    try {
      // Joining to the root first keeps any name inside the draft.
      const path = join(this.#draft, join('/', name));
      mkdirSync(dirname(path), { recursive: true });
      await using file = await open(path, 'wx');
      for await (const chunk of part) {
        if (signal.aborted) return;
        await file.writeFile(chunk);
        this.#sync.noteWritten(chunk.length, path);
      }
    } catch (error) {
      throw cannotWrite(this.#name, error);
    }
  }

  async publish(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    try {
      writeFileSync(join(this.#draft, SUCCESS_FILE), '');
      await this.#sync.finish();
      if (!signal.aborted) {
        refuseTakenFolder(this.#name);
        renameSync(this.#draft, resolve(this.#name));
        return await syncPath(dirname(this.#draft));
      }
    } catch (error) {
      throw cannotWrite(this.#name, error);
    }
    signal.throwIfAborted();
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
    makeDurableFolder(dirname(draft));
    mkdirSync(draft);
    return new FolderDestination(name, draft);
  } catch (error) {
    throw cannotWrite(name, error, UsageError);
  }
}
