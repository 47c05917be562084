// Reads what a maple left under its PREFIX. No file is stored for a key: its lines are found in the runs.

export { keyName } from './key-names.ts';
export { lookupKeys, type VersionOptions } from './key-reader.ts';
export { findKeyViews, listKeys, measureKeyView, readKeyRange, readKeyView } from './views.ts';
