// Search: making an index, serving it from replicated shards, and asking it.

export * from './config.ts';
export * from './index-files.ts';
export * from './indexing.ts';
export * from './master.ts';
export * from './query.ts';
export * from './shard-server.ts';
