// The formats in which a result can be compressed.

import { constants, deflateRawSync, gzipSync, zstdCompressSync } from 'node:zlib';
import type { PartFormat } from '../task.ts';

export type PartCompression = NonNullable<PartFormat['compression']>;
export type Compress = (bytes: Buffer, isLast: boolean) => Buffer;

export const EXTENSIONS: Record<PartCompression, string> = { gzip: '.gz', zstd: '.zst', deflate: '.deflate' };

const ZLIB_HEADER = Buffer.of(0x78, 0x9c);
const ADLER_MODULUS = 65521;
/** Adler-32's sums stay below 2^31 over this many bytes, so they are reduced only that often. */
const ADLER_STRIDE = 2048;

/** Most readers of zlib stop after one stream, so all the calls together write a single stream (RFC 1950). */
function zlibCompressor(): Compress {
  let header = ZLIB_HEADER;
  let [low, high] = [1, 0];
  return (bytes, isLast) => {
    for (let at = 0; at < bytes.length;) {
      for (const end = Math.min(at + ADLER_STRIDE, bytes.length); at < end; at++) {
        low += bytes[at] as number;
        high += low;
      }
      low %= ADLER_MODULUS;
      high %= ADLER_MODULUS;
    }
    const blocks = deflateRawSync(bytes, {
      finishFlush: isLast ? constants.Z_FINISH : constants.Z_SYNC_FLUSH,
    });
    const checksum = isLast ? [Buffer.of(high >> 8, high & 0xff, low >> 8, low & 0xff)] : [];
    const stretch = Buffer.concat([header, blocks, ...checksum]);
    header = Buffer.alloc(0);
    return stretch;
  };
}

export const COMPRESSORS: Record<PartCompression, () => Compress> = {
  gzip: () => (bytes) => gzipSync(bytes),
  zstd: () => (bytes) => zstdCompressSync(bytes, { params: { [constants.ZSTD_c_checksumFlag]: 1 } }),
  deflate: zlibCompressor,
};
