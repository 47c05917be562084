// Moves files between this machine and SDFS.

export {
  bytesOf,
  getFile,
  readFile,
  readName,
  type FetchedFile,
  type FileStream,
  type StreamOptions,
} from './get-file.ts';
export { getFolder, type GetFolderOptions } from './get-folder.ts';
export { appendFile, putFile, type AppendOptions, type StoredFile } from './put-file.ts';
export { putFolder, type PutFolderOptions, type StoredFolder } from './put-folder.ts';
export type { ReadOptions, TransferProgress, WriteOptions } from '../../sdfs/index.ts';
