// Locations, and the one interface through which the files at them are read and written.

export * from './location.ts';
