// The replicated file store: its methods, its state in the log, and its work on a node.

export * from './actor.ts';
export * from './backup-methods.ts';
export * from './blocks/index.ts';
export type * from './commands.ts';
export { runFsck } from './fsck-report.ts';
export { Glob, alternativesOf, escapeGlob, startsWithDotOrUnderscore } from './glob.ts';
export * from './input-rule.ts';
export * from './methods.ts';
export * from './names.ts';
export * from './object-methods.ts';
export * from './paging.ts';
export * from './room-methods.ts';
export { slicesOf } from './slices.ts';
export * from './transfer/index.ts';
export * from './tree-methods.ts';
export * from './version-methods.ts';
export type * from './host.ts';
export type { JobData, NewKeying } from './state/job-data.ts';
export { Namespace } from './state/namespace.ts';
export { startSdfs } from './start.ts';
