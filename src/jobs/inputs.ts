// Finds a job's input files, in order. A pipe is first saved to a file, as a task may have to read it twice.

import { createReadStream, createWriteStream, fstatSync, readdirSync, statSync, type Stats } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setImmediate } from 'node:timers/promises';
import { OperationError, UsageError, causeOf, isDiskFull } from '../base/index.ts';
import { FORMAT_MARK_BYTES, formatOf, readHead, refusalOf, type InputFile } from '../workers/index.ts';

const STDIN_NAME = '-';

/** Listing is synchronous, which is much quicker, so it pauses this often to notice a Ctrl-C. */
const FILES_BETWEEN_PAUSES = 1000;

export interface Source {
  name: string;
  stats?: Stats;
  /** Where its copy is, if the file itself is on a cluster. */
  copy?: string;
}

/** The local path of each file or folder that was fetched from a cluster, by the name that the job uses. */
export type Copies = ReadonlyMap<string, string>;

function reading<Result>(name: string, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    throw new UsageError(`Cannot read ${name}: ${causeOf(error)}.`);
  }
}

/** Hears of each file or folder that a walk leaves out for the start of its name. */
type OnPassedOver = (path: string) => void;

function* walk(name: string, ancestors: string[], onPassedOver?: OnPassedOver): Generator<Source> {
  const stats = reading(name, () => statSync(name));
  if (!stats.isDirectory()) {
    // A pipe or a device is read only when named.
    if (stats.isFile() || ancestors.length === 0) yield { name, stats };
    return;
  }
  const identity = `${stats.dev}:${stats.ino}`;
  if (ancestors.includes(identity))
    throw new UsageError(`${name} links back to a folder that holds it. Remove the link.`);
  for (const bytes of reading(name, () => readdirSync(name, 'buffer')).sort(Buffer.compare)) {
    const entry = bytes.toString();
    const path = `${name.replace(/\/+$/, '')}/${entry}`;
    if (/^[._]/.test(entry)) {
      onPassedOver?.(path);
      continue;
    }
    if (!bytes.equals(Buffer.from(entry)))
      throw new UsageError(`The name of ${path} is not UTF-8. Rename the file.`);
    yield* walk(path, [...ancestors, identity], onPassedOver);
  }
}

export function checkStandardInput(names: string[]): void {
  if (names.indexOf(STDIN_NAME) !== names.lastIndexOf(STDIN_NAME))
    throw new UsageError('Standard input (-) can be read only once.');
  // Node would read it as empty.
  if (names.includes(STDIN_NAME) && fstatSync(0).isDirectory())
    throw new UsageError('Standard input (-) is a folder. Name the folder as the input instead.');
}

function sourcesOf(name: string, copy: string | undefined, onPassedOver?: OnPassedOver): Iterable<Source> {
  if (copy !== undefined) return [{ name, copy, stats: statSync(copy) }];
  return name === STDIN_NAME ? [{ name }] : walk(name, [], onPassedOver);
}

/** The files of each input that has been walked already, by its name. */
export type Listed = ReadonlyMap<string, Source[]>;

export async function listSources(
  names: string[],
  signal: AbortSignal,
  { copies, listed, onPassedOver }: { copies?: Copies; listed?: Listed; onPassedOver?: OnPassedOver } = {},
): Promise<Source[]> {
  checkStandardInput(names.filter((name) => !copies?.has(name)));
  const sources: Source[] = [];
  for (const name of names) {
    for (const source of listed?.get(name) ?? sourcesOf(name, copies?.get(name), onPassedOver)) {
      if (sources.push(source) % FILES_BETWEEN_PAUSES === 0) await setImmediate(undefined, { signal });
    }
  }
  return sources;
}

/** Files under /proc and /sys misstate their size, and /dev/fd/N means another file in another process. */
export function isStreamed({ name, stats, copy }: Source): boolean {
  return stats?.isFile() !== true || /^\/(proc\/|sys\/|dev\/(fd\/|stdin$))/.test(copy ?? resolve(name));
}

/** Node gives its children sockets, which cannot be opened by name. */
export function isStandardInput(name: string): boolean {
  return name === STDIN_NAME || name === '/dev/stdin';
}

function openStream({ name }: Source): Readable {
  return isStandardInput(name) ? process.stdin : createReadStream(name);
}

/** Returns the file's first bytes. It throws if the file cannot be read, or is of a kind that is refused. */
export function checkFile(name: string, path: string): Buffer {
  const head = reading(name, () => readHead(path, FORMAT_MARK_BYTES));
  const refusal = refusalOf(name, head);
  if (refusal !== undefined) throw new OperationError(refusal);
  return head;
}

async function spool(source: Source, path: string, signal: AbortSignal): Promise<number> {
  const file = createWriteStream(path);
  // A read of a silent pipe cannot be interrupted, so a cancellation does not wait for it.
  const cancelled = new Promise((_resolve, reject) =>
    signal.addEventListener('abort', () => reject(signal.reason as Error)),
  );
  try {
    await Promise.race([pipeline(openStream(source), file, { signal }), cancelled]);
  } catch (error) {
    signal.throwIfAborted();
    const advice = isDiskFull(error)
      ? ' A pipe is saved to a temporary file first: name a larger disk with --tmp.'
      : '';
    throw new OperationError(`Cannot read ${source.name}: ${causeOf(error)}.${advice}`);
  }
  return file.bytesWritten;
}

/** Files that are taken whole are not opened here: they are never cut or refused, and their tasks find their formats. */
export async function openInputs(
  sources: Source[],
  encoding: string | undefined,
  spoolFolder: string,
  signal: AbortSignal,
  areTakenWhole: boolean = false,
): Promise<InputFile[]> {
  const files: InputFile[] = [];
  for (const [index, source] of sources.entries()) {
    const { name } = source;
    if (index % FILES_BETWEEN_PAUSES === FILES_BETWEEN_PAUSES - 1) await setImmediate(undefined, { signal });
    const isSpooled = isStreamed(source);
    const path = isSpooled ? join(spoolFolder, `input-${index}`) : (source.copy ?? resolve(name));
    const sizeBytes = isSpooled ? await spool(source, path, signal) : (source.stats?.size ?? 0);
    const format = areTakenWhole
      ? { encoding, textStart: 0, isSplittable: false }
      : formatOf(checkFile(name, path), encoding);
    if (sizeBytes > 0) files.push({ name, path, sizeBytes, ...format });
  }
  return files;
}
