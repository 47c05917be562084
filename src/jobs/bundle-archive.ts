// A job's bundle as one stream of bytes, which SDFS carries to the workers. Format 1:
//
//   one line of JSON   {"format": 1, "entries": [{"name", "mode", "sizeBytes"}]}; a folder has no size
//   bytes              the files' contents, in the order of the entries
//
// Names are sorted and no times are kept, so the same files always give the same digest.

import { createHash } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { chmod, mkdir, open, readdir, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import { KIB, OperationError } from '../base/index.ts';

const FORMAT = 1;
const PERMISSION_BITS = 0o777;
const READ_BYTES = 64 * KIB;

function staysInside(name: string): boolean {
  return !name.includes('\0') && name.split('/').every((part) => !['', '.', '..'].includes(part));
}

const contentsSchema = z.object({
  format: z.literal(FORMAT),
  entries: z.array(
    z.object({
      name: z.string().refine(staysInside),
      mode: z.int().min(0).max(PERMISSION_BITS),
      sizeBytes: z.int().min(0).optional(),
    }),
  ),
});

type Entry = z.infer<typeof contentsSchema>['entries'][number];

export interface PackedBundle {
  /** The archive's SHA-256, in hexadecimal. */
  digest: string;
  sizeBytes: number;
  /** An empty bundle need not be sent. */
  isEmpty: boolean;
}

async function listEntries(folder: string): Promise<Entry[]> {
  const entries: Entry[] = [];
  for (const name of (await readdir(folder, { recursive: true })).sort()) {
    const stats = await stat(join(folder, name));
    const sizeBytes = stats.isDirectory() ? undefined : stats.size;
    entries.push({ name, mode: stats.mode & PERMISSION_BITS, sizeBytes });
  }
  return entries;
}

/** Packs a `JobBundle`'s folder, which holds only files and folders, into a file outside it. */
export async function packBundle(
  folder: string,
  archivePath: string,
  signal?: AbortSignal,
): Promise<PackedBundle> {
  const entries = await listEntries(folder);
  const hash = createHash('sha256');
  const archive = createWriteStream(archivePath);
  async function* parts(): AsyncGenerator<Buffer> {
    yield Buffer.from(`${JSON.stringify({ format: FORMAT, entries })}\n`);
    for (const { name, sizeBytes } of entries) if (sizeBytes) yield* createReadStream(join(folder, name));
  }
  async function* hashed(): AsyncGenerator<Buffer> {
    for await (const part of parts()) {
      hash.update(part);
      yield part;
    }
  }
  await pipeline(hashed, archive, { signal });
  return { digest: hash.digest('hex'), sizeBytes: archive.bytesWritten, isEmpty: entries.length === 0 };
}

function unreadable(): OperationError {
  return new OperationError(
    "The job's programs and files are damaged, or were packed by another release. Submit the job again.",
  );
}

/** Whether each name comes once, and after its folder. */
function isTree(entries: Entry[]): boolean {
  const isFolder = new Map([['.', true]]);
  for (const { name, sizeBytes } of entries) {
    if (isFolder.has(name) || !isFolder.get(dirname(name))) return false;
    isFolder.set(name, sizeBytes === undefined);
  }
  return true;
}

async function readContents(archivePath: string): Promise<{ entries: Entry[]; dataStart: number }> {
  const parts: Buffer[] = [];
  for await (const part of createReadStream(archivePath) as AsyncIterable<Buffer>) {
    const lineEnd = part.indexOf('\n');
    parts.push(lineEnd < 0 ? part : part.subarray(0, lineEnd + 1));
    if (lineEnd >= 0) break;
  }
  const line = Buffer.concat(parts);
  try {
    return { ...contentsSchema.parse(JSON.parse(line.toString())), dataStart: line.length };
  } catch {
    throw unreadable();
  }
}

/** `folder` must not exist yet. No entry can be a link or name a parent, so nothing is written outside it. */
export async function unpackBundle(archivePath: string, folder: string): Promise<void> {
  const { entries, dataStart } = await readContents(archivePath);
  if (!isTree(entries)) throw unreadable();
  await using archive = await open(archivePath);
  let position = dataStart;
  async function* take(sizeBytes: number): AsyncGenerator<Buffer> {
    for (const end = position + sizeBytes; position < end;) {
      const part = Buffer.allocUnsafe(Math.min(READ_BYTES, end - position));
      if ((await archive.read(part, { position })).bytesRead < part.length) throw unreadable();
      position += part.length;
      yield part;
    }
  }
  await mkdir(folder);
  for (const { name, sizeBytes } of entries) {
    if (sizeBytes === undefined) await mkdir(join(folder, name));
    else await writeFile(join(folder, name), take(sizeBytes), { flag: 'wx' });
  }
  // Modes are set last and from the inside out, because a read-only folder could not be filled.
  for (const { name, mode } of entries.toReversed()) await chmod(join(folder, name), mode);
}
