// Moves files between this machine and SDFS.

export { Deletion, countOf, refuseSlip, type PlannedChange } from './deletion.ts';
export { bytesOf, getFile, readFile, readName, saveBytes } from './get-file.ts';
export { getFolder } from './get-folder.ts';
export { readVersions } from './get-versions.ts';
export { filesMatching, trashedNamesMatching } from './matching.ts';
export { appendFile, putFile, type AppendOptions } from './put-file.ts';
export { putFolder, type StoredFolder } from './put-folder.ts';
export type { ReadOptions, TransferProgress, WriteOptions } from '../../sdfs/index.ts';
