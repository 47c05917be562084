// The decoder of each input format, and the conversion of text to UTF-8. ./detect.ts says how to add a format.

import { Readable, pipeline, type Transform } from 'node:stream';
import zlib from 'node:zlib';
import { causeOf } from '../../base/index.ts';
import { CHUNK_BYTES } from '../limits.ts';
import { TaskError, type Compression, type InputFile, type TaskFailure } from '../task.ts';
import { FORMAT_HEAD_BYTES, innerRefusalOf, textFormatOf } from './detect.ts';
import type { Chunks } from './lines.ts';

const DECODED_CHUNK_BYTES = 4 * CHUNK_BYTES;

/** `zstd --long` needs more than the decoder's default of 128 MiB. Only what a file uses is allocated. */
const MAX_ZSTD_WINDOW_LOG = 31;

/**
 * Each call of a TextDecoder gets at least this many bytes. Node sizes the output by the latest input, and throws if
 * invalid bytes held over from earlier calls overflow it.
 */
const MIN_CONVERTED_BYTES = 4;

/** The xz library's error codes, for a valid file that it cannot decode and for a damaged one. */
const XZ_UNSUPPORTED: Record<string, string> = {
  4: 'has a dictionary of more than 64 MiB',
  6: 'uses a SHA-256 check, or a filter such as --x86 or --delta',
};
const XZ_DAMAGE: Record<string, string> = {
  5: 'invalid header',
  7: 'invalid data',
  8: 'unexpected end of file',
};

/** The error has the code DAMAGED, by which a `mapleFile` can tell that it may skip the file and go on. */
function undecodable(message: string, details?: Partial<TaskFailure>): TaskError {
  return Object.assign(new TaskError('stop', message, details), { code: 'DAMAGED' });
}

async function* decompressBzip2(compressed: Iterator<Buffer>): AsyncGenerator<Buffer> {
  yield* (await import('./bzip2.ts')).decodeBzip2(compressed);
}

async function* decompressXz(compressed: Iterable<Buffer>, name: string): AsyncGenerator<Buffer> {
  const { XzReadableStream } = (await import('xz-decompress')).default;
  // The library holds a lock until a stream ends, and a task that fails leaves its stream unfinished. The next
  // stream then takes a new WebAssembly instance, which also lets the old dictionary be collected.
  const shared = XzReadableStream as unknown as { _contextMutex: { locked: boolean } };
  if (shared._contextMutex.locked) {
    shared._contextMutex.locked = false;
    Object.assign(shared, { _moduleInstance: undefined, _moduleInstancePromise: undefined });
  }
  try {
    const source = Readable.toWeb(Readable.from(compressed, { highWaterMark: 2 })) as ReadableStream;
    for await (const chunk of new XzReadableStream(source)) {
      yield Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
    }
  } catch (error) {
    const code = /error code (\d+)$/.exec((error as Error).message)?.[1] ?? '';
    if (code in XZ_DAMAGE) throw new Error(XZ_DAMAGE[code], { cause: error });
    if (!(code in XZ_UNSUPPORTED)) throw error;
    throw undecodable(
      `${name} ${XZ_UNSUPPORTED[code]}, which the built-in xz decoder cannot read. ` +
        'Unpack it into a pipe: <(xz -dc FILE).',
    );
  }
}

function inflate(compressed: Iterable<Buffer>, decoder: Transform): AsyncIterable<Buffer> {
  // An error reaches the reader through the decoder, which the pipeline destroys with it.
  return pipeline(Readable.from(compressed, { highWaterMark: 2 }), decoder, () => undefined);
}

/** Node's decoder stops silently at a zero byte after a member, so this checks that the rest is only padding. */
async function* decompressGzip(compressed: Iterator<Buffer>): AsyncGenerator<Buffer> {
  let readBytes = 0;
  let dataEnd = 0;
  function* measured(): Generator<Buffer> {
    for (let next = compressed.next(); !next.done; next = compressed.next()) {
      const last = next.value.findLastIndex((byte) => byte !== 0);
      if (last >= 0) dataEnd = readBytes + last + 1;
      readBytes += next.value.length;
      yield next.value;
    }
  }
  const decoder = zlib.createGunzip({ chunkSize: DECODED_CHUNK_BYTES });
  yield* inflate(measured(), decoder);
  const rest = measured();
  while (dataEnd <= decoder.bytesWritten) if (rest.next().done) return;
  throw new Error(`more data follows the zeros at byte ${decoder.bytesWritten}`);
}

/** The decoder stops at the end of a stream, so each of several joined streams gets its own. Zeros may follow. */
async function* decompressZlib(compressed: Iterator<Buffer, void>): AsyncGenerator<Buffer> {
  let unread = compressed.next().value;
  async function feed(decoder: zlib.Inflate): Promise<void> {
    for (; unread; unread = compressed.next().value) {
      const chunk = unread;
      const start = decoder.bytesWritten;
      await new Promise((resolve) => decoder.write(chunk, resolve));
      unread = chunk.subarray(decoder.bytesWritten - start);
      if (unread.length > 0 || decoder.destroyed) break;
    }
    decoder.end();
  }
  do {
    const decoder = zlib.createInflate({ chunkSize: DECODED_CHUNK_BYTES });
    const feeding = feed(decoder).catch((error: Error) => decoder.destroy(error));
    yield* decoder;
    await feeding;
  } while (unread && unread[0] !== 0);
  for (; unread; unread = compressed.next().value) {
    if (unread.some((byte) => byte !== 0)) throw new Error('more data follows the zeros after a stream');
  }
}

function decompressZstd(compressed: Iterable<Buffer>): AsyncIterable<Buffer> {
  const decoder = zlib.createZstdDecompress({
    chunkSize: DECODED_CHUNK_BYTES,
    // Further frames are still read. Without this option, any other trailing data would be dropped silently.
    rejectGarbageAfterEnd: true,
    params: { [zlib.constants.ZSTD_d_windowLogMax]: MAX_ZSTD_WINDOW_LOG },
  });
  return inflate(compressed, decoder);
}

/** Turns a file's bytes into those of its text. `name` is for error messages. */
type Decoder = (bytes: Generator<Buffer>, name: string) => AsyncIterable<Buffer>;

const DECODERS: Record<Compression, Decoder> = {
  gzip: decompressGzip,
  zstd: decompressZstd,
  bzip2: decompressBzip2,
  xz: decompressXz,
  deflate: decompressZlib,
};

function* copies(chunks: Iterable<Buffer>): Generator<Buffer> {
  for (const chunk of chunks) yield Buffer.from(chunk);
}

async function* decompressFile(
  file: InputFile,
  compression: Compression,
  raw: Iterable<Buffer>,
): AsyncGenerator<Buffer> {
  try {
    // The chunks are copied because decoders keep them, and the reader reuses its buffer.
    yield* DECODERS[compression](copies(raw), file.name);
  } catch (error) {
    if (error instanceof TaskError) throw error;
    const damage = `damaged or cut short (${compression}: ${causeOf(error)})`;
    throw undecodable(`${file.name} is ${damage}. Get a whole copy of it.`, {
      damagedFiles: [{ file: file.name, error: damage }],
    });
  }
}

async function* convert(chunks: Chunks, encoding: string): AsyncGenerator<Buffer> {
  // A UTF-8 byte order mark has been skipped by now, and a U+FEFF at the start of a later split is data.
  const decoder = new TextDecoder(encoding, { ignoreBOM: encoding === 'utf-8' });
  let held = Buffer.alloc(0);
  for await (const chunk of chunks) {
    held = Buffer.concat([held, chunk]);
    if (held.length < 2 * MIN_CONVERTED_BYTES) continue;
    yield Buffer.from(decoder.decode(held.subarray(0, -MIN_CONVERTED_BYTES), { stream: true }));
    held = held.subarray(-MIN_CONVERTED_BYTES);
  }
  yield Buffer.from(decoder.decode(held));
}

function toUtf8(chunks: Chunks, encoding: string | undefined): Chunks {
  return encoding === undefined ? chunks : convert(chunks, encoding);
}

async function* prepend(head: Buffer, rest: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  yield head;
  yield* rest;
}

/** Decompresses a file, and then detects the format of what it holds, which may start with a byte order mark. */
async function* decodeCompressed(
  file: InputFile,
  compression: Compression,
  raw: Iterable<Buffer>,
  takesAnyKind: boolean,
): AsyncGenerator<Buffer> {
  const chunks = decompressFile(file, compression, raw);
  let head = Buffer.alloc(0);
  while (head.length < FORMAT_HEAD_BYTES) {
    const next = await chunks.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  const refusal = innerRefusalOf(file.name, head);
  if (refusal !== undefined && !takesAnyKind) throw new TaskError('stop', refusal);
  const { encoding, textStart } = textFormatOf(head, file.encoding);
  yield* toUtf8(prepend(head.subarray(textStart), chunks), encoding);
}

/**
 * Returns a file's text as UTF-8. `raw` must be the whole file, unless the file is splittable: then any whole lines do.
 */
export function decode(file: InputFile, raw: Iterable<Buffer>, takesAnyKind: boolean = false): Chunks {
  return file.compression === undefined
    ? toUtf8(raw, file.encoding)
    : decodeCompressed(file, file.compression, raw, takesAnyKind);
}
