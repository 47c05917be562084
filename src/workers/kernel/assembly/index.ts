// The kernel's exports. It allocates nothing: the host lays out the memory and passes addresses in.

export { closeBlock, openBlockWriter, setKeyRange, writeLines } from './blocks';
export { addKeys, addLines } from './input';
export { addMergeSource, mergeGroups, mergeIntoBlocks, mergeLines, startMerge } from './merge';
export { separator, setRecordFormat } from './records';
export { openTable, spillTable } from './table';
