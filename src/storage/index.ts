// Locations, and the one interface through which the files at them are read and written.

export * from './compression.ts';
export * from './local-listing.ts';
export * from './local.ts';
export * from './location.ts';
export * from './sdfs.ts';
export * from './storage.ts';
