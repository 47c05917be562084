// The replicated file store: its methods, its state in the Raft log, and its work on a node.

export * from './batches.ts';
export { findReplica } from './blocks/block-files.ts';
export * from './blocks/methods.ts';
export { ReplicaReader, describeHolderError } from './blocks/reading.ts';
export * from './blocks/record.ts';
export { startRowThread } from './blocks/rows.ts';
export { serveBlocks, type BlockServer } from './blocks/server.ts';
export type * from './context.ts';
export { Glob, alternativesOf, escapeGlob, startsWithDotOrUnderscore } from './glob.ts';
export * from './input-rule.ts';
export * from './methods.ts';
export * from './names.ts';
export { startSdfs } from './start.ts';
export type * from './state/commands.ts';
export type { JobData, NewKeying } from './state/job-data.ts';
export { Namespace } from './state/namespace.ts';
export * from './transfer/download.ts';
export * from './transfer/local-source.ts';
export * from './transfer/objects.ts';
export { askForRoom } from './transfer/replication.ts';
export * from './transfer/transfer.ts';
export { OverwritePolicy, Upload } from './transfer/upload.ts';
