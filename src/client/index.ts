// The typed client that the commands and the services use.

export * from './cluster-methods.ts';
export * from './connection.ts';
export { KnownClusters } from './known-clusters.ts';
export * from './log-search.ts';
export { Deletion, countOf, refuseLikelyMistake, type PlannedChange } from './files/deletion.ts';
export { bytesOf, getFile, readFile, readName, readVersions, saveBytes } from './files/get-file.ts';
export { getFolder } from './files/get-folder.ts';
export { filesMatching, trashedNamesMatching } from './files/matching.ts';
export { appendFile, putFile, type AppendOptions } from './files/put-file.ts';
export { putFolder, type StoredFolder } from './files/put-folder.ts';
export type { ReadOptions, TransferProgress, WriteOptions } from '../sdfs/index.ts';
export {
  findKeyViews,
  keyName,
  listKeys,
  lookupKeys,
  measureKeyView,
  readKeyRange,
  readKeyView,
  type VersionOptions,
} from './files/keys.ts';
export type * from './jobs/backend.ts';
export { ClusterBackend } from './jobs/cluster-backend.ts';
export { LocalBackend } from './jobs/local-backend.ts';
export { hasStoredFile } from './jobs/sdfs-copies.ts';
export { readLogs, waitForJob, type AttemptLog } from './jobs/wait.ts';
