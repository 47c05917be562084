// The package has types only for its index, which would also bundle decoders for the codecs that node:zlib has.

declare module 'hyparquet-compressors/src/lz4.js' {
  export { decompressLz4, decompressLz4Raw } from 'hyparquet-compressors';
}
