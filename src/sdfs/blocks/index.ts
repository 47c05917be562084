// The block store, and the ways to reach one over the network.

export { inGroups } from './groups.ts';
export { findReplica } from './in-place.ts';
export * from './methods.ts';
export { SMALL_BLOCK_BYTES, isSmall, makeRecord, type BlockRecord } from './record.ts';
export { ReplicaReader, blame } from './replica-reader.ts';
export { startRowThread } from './rows.ts';
export { serveBlocks, type BlockServer } from './serve.ts';
export { PIECE_BYTES, StreamSource } from './sources.ts';
