// Search: making an index, serving it from replicated shards, and asking it.

export * from './config.ts';
export * from './excerpt.ts';
export * from './indexing/corpus.ts';
export * from './indexing/index-writer.ts';
export type { Status } from './master/coordinator.ts';
export * from './master/master.ts';
export * from './master/query.ts';
export * from './settings.ts';
export * from './shard-server.ts';
export * from './store/index-source.ts';
export { MAX_SHARDS, SHARD_ROLES, type Manifest, type ShardRole } from './store/manifest.ts';
