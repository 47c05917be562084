// An output's name says how it is compressed. A name that promises a format which jobs do not write is refused.

import { Readable, pipeline, type Transform } from 'node:stream';
import zlib from 'node:zlib';
import { UsageError, printable } from '../base/index.ts';
import type { OutputCompression } from '../workers/task.ts';

const COMPRESSIONS: [OutputCompression, RegExp][] = [
  ['gzip', /\.(gz|gzip)$/i],
  ['zstd', /\.(zst|zstd)$/i],
];

const OTHER_FORMAT =
  /\.(tar(\.\w+)?|tgz|zip|7z|bz2|xz|lzma|lz4|lzo|br|snappy|deflate|parquet|orc|avro|xlsx)$/i;

export function compressionOfOutput(name: string): OutputCompression | undefined {
  const compression = COMPRESSIONS.find(([, ending]) => ending.test(name))?.[0];
  const [ending] = OTHER_FORMAT.exec(name) ?? [];
  if (ending === undefined) return compression;
  const format = /parquet/i.test(ending) ? 'Parquet' : `${ending} files`;
  throw new UsageError(
    `Cannot write ${printable(name)}: a result is lines of text, and jobs do not write ${format}. ` +
      'Choose another name, which may end in .gz or .zst to compress it.',
  );
}

const CODECS: Record<OutputCompression, Record<'compress' | 'decompress', () => Transform>> = {
  gzip: { compress: () => zlib.createGzip(), decompress: () => zlib.createGunzip() },
  zstd: {
    compress: () => zlib.createZstdCompress({ params: { [zlib.constants.ZSTD_c_checksumFlag]: 1 } }),
    decompress: () => zlib.createZstdDecompress({ rejectGarbageAfterEnd: true }),
  },
};

/** A codec keeps the chunks that it is given, and their source may reuse its buffer. */
async function* copiesOf(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  for await (const chunk of chunks) yield Buffer.from(chunk);
}

async function* through(chunks: AsyncIterable<Buffer>, codec: () => Transform): AsyncGenerator<Buffer> {
  // An error reaches the reader through the codec, which the pipeline destroys with it.
  yield* pipeline(Readable.from(copiesOf(chunks), { highWaterMark: 2 }), codec(), () => undefined);
}

/** For an output that no task could compress as its name asks. It reads nothing before it is read itself. */
export function recompress(
  chunks: AsyncIterable<Buffer>,
  from: OutputCompression | undefined,
  to: OutputCompression | undefined,
): AsyncIterable<Buffer> {
  if (from === to) return chunks;
  const plain = from ? through(chunks, CODECS[from].decompress) : chunks;
  return to ? through(plain, CODECS[to].compress) : plain;
}
