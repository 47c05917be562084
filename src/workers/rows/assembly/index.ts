// The loops that touch every byte of rows. ../kernel.ts lays out their memory.

export { countLineEnds, findCells, setColumns, setDialect } from './csv';
export { writeJson } from './json';
