// Moves bytes to and from the holders of blocks, for clients and for the tasks of a node.

export * from './by-id.ts';
export { Digest } from './digest.ts';
export { Download } from './download.ts';
export { Overwriting } from './lease.ts';
export * from './local-source.ts';
export * from './objects.ts';
export { clusterThrough } from './own-node.ts';
export { askForRoom } from './room.ts';
export * from './transfer.ts';
export { Upload } from './upload.ts';
