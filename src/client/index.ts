// The typed client that the commands and the services use.

export * from './cluster-methods.ts';
export * from './connection.ts';
export type * from './http-host.ts';
export { KnownClusters } from './known-clusters.ts';
export * from './log-search.ts';
export * from './vitals.ts';
export * from './files/index.ts';
export * from './keys/index.ts';
export * from './jobs/index.ts';
