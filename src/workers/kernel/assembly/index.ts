// The kernel's exports. The kernel allocates nothing: ../kernel.ts lays out the memory and passes addresses in.
//
// A maple task's records go through input.ts and hot-keys.ts into the key table (table.ts, slots.ts and values.ts).
// spill.ts sorts a full table (sort.ts) and writes it as blocks (blocks.ts). A juice task reads those with merge.ts.

export { closeBlock, limitBlockWeight, openBlockWriter, setKeyRange, writeLines } from './blocks';
export { addKeys, addLines } from './input';
export { addMergeSource, mergeGroups, mergeIntoBlocks, mergeLines, startMerge } from './merge';
export { separator, setRecordFormat } from './records';
export { setMinBlocksPerRun } from './spill';
export { openTable, spillTable } from './table';
