// Finds a job's input files, in order. A pipe is first saved to a file, as a task may have to read it twice.

import { createReadStream, createWriteStream, fstatSync, readdirSync, statSync, type Stats } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setImmediate } from 'node:timers/promises';
import { OperationError, UsageError, causeOf, isDiskFull } from '../base/index.ts';
import { FORMAT_MARK_BYTES, formatOf, readFileAt, refusalOf, type InputFile } from '../workers/index.ts';

const STDIN_NAME = '-';

/** Listing is synchronous, which is much quicker, so it pauses this often to notice a Ctrl-C. */
const FILES_BETWEEN_PAUSES = 1000;

export interface Source {
  name: string;
  stats?: Stats;
}

export function refuseClusterName(name: string): void {
  if (!name.startsWith('sdfs:')) return;
  throw new UsageError(
    `${name} names a file on a cluster, and this version runs on one machine. For a local file, write ./${name}.`,
  );
}

function reading<Result>(name: string, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    throw new UsageError(`Cannot read ${name}: ${causeOf(error)}.`);
  }
}

function byBytes(a: Buffer, b: Buffer): number {
  return a.compare(b);
}

function* walk(name: string, ancestors: string[]): Generator<Source> {
  const stats = reading(name, () => statSync(name));
  if (!stats.isDirectory()) {
    // A pipe or a device is read only when named.
    if (stats.isFile() || ancestors.length === 0) yield { name, stats };
    return;
  }
  const identity = `${stats.dev}:${stats.ino}`;
  if (ancestors.includes(identity))
    throw new UsageError(`${name} links back to a folder that holds it. Remove the link.`);
  for (const bytes of reading(name, () => readdirSync(name, 'buffer')).sort(byBytes)) {
    const entry = bytes.toString();
    if (/^[._]/.test(entry)) continue;
    const path = `${name.replace(/\/+$/, '')}/${entry}`;
    if (!bytes.equals(Buffer.from(entry)))
      throw new UsageError(`The name of ${path} is not UTF-8. Rename the file.`);
    yield* walk(path, [...ancestors, identity]);
  }
}

export async function listSources(names: string[], signal: AbortSignal): Promise<Source[]> {
  if (names.indexOf(STDIN_NAME) !== names.lastIndexOf(STDIN_NAME))
    throw new UsageError('Standard input (-) can be read only once.');
  // Node would read it as empty.
  if (names.includes(STDIN_NAME) && fstatSync(0).isDirectory())
    throw new UsageError('Standard input (-) is a folder. Name the folder as the input instead.');
  const sources: Source[] = [];
  for (const name of names) {
    refuseClusterName(name);
    for (const source of name === STDIN_NAME ? [{ name }] : walk(name, [])) {
      if (sources.push(source) % FILES_BETWEEN_PAUSES === 0) await setImmediate(undefined, { signal });
    }
  }
  return sources;
}

function isPipe({ stats }: Source): boolean {
  return stats?.isFile() !== true;
}

function openStream({ name }: Source): Readable {
  // Node gives its children sockets, which cannot be opened by name.
  return name === STDIN_NAME || name === '/dev/stdin' ? process.stdin : createReadStream(name);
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

export async function openInputs(
  sources: Source[],
  encoding: string | undefined,
  spoolFolder: string,
  signal: AbortSignal,
): Promise<InputFile[]> {
  const files: InputFile[] = [];
  const buffer = Buffer.alloc(FORMAT_MARK_BYTES);
  for (const [index, source] of sources.entries()) {
    const { name } = source;
    if (index % FILES_BETWEEN_PAUSES === FILES_BETWEEN_PAUSES - 1) await setImmediate(undefined, { signal });
    // Files under /proc and /sys misstate their size, and /dev/fd/N means another file in another process.
    const isStreamed = isPipe(source) || /^\/(proc\/|sys\/|dev\/(fd\/|stdin$))/.test(resolve(name));
    const path = isStreamed ? join(spoolFolder, `input-${index}`) : resolve(name);
    const sizeBytes = isStreamed ? await spool(source, path, signal) : (source.stats?.size ?? 0);
    const head = buffer.subarray(
      0,
      reading(name, () => readFileAt(path, buffer, 0)),
    );
    const refusal = refusalOf(name, head);
    if (refusal !== undefined) throw new OperationError(refusal);
    if (sizeBytes > 0) files.push({ name, path, sizeBytes, ...formatOf(head, encoding) });
  }
  return files;
}
