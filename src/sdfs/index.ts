// The replicated file store: its methods, its state in the log, and its work on a node.

export * from './blocks/index.ts';
export type * from './commands.ts';
export * from './methods.ts';
export * from './names.ts';
export * from './paging.ts';
export type * from './host.ts';
export { Namespace } from './state/namespace.ts';
export { startSdfs } from './start.ts';
