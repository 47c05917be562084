// The join's inner loops. ../kernel.ts lists them for JavaScript.

export { closeJuice, joinLines, openJuice, openSide, writeHeld } from './juice';
export { encodeRows, firstByteOfCells, measureCells } from './maple';
