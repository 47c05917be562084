// A spreadsheet runs a cell that starts with `=`, `+`, `-` or `@` as a formula, so CSV that jobs write has a `'` before
// such a cell, and `--rows` takes that off. A cell that has `'`s there already gets one more, so it comes back as it was.

const APOSTROPHE = 0x27;
const [PLUS, MINUS, EQUALS, AT] = [0x2b, 0x2d, 0x3d, 0x40];

const SIGNED_NUMBER = /^[+-](\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

/** Whether the cell gets a `'` when it is written. So a cell that is read loses one if it starts with one and this holds. */
export function needsGuard(bytes: Buffer, start: number, end: number): boolean {
  let at = start;
  while (at < end && bytes[at] === APOSTROPHE) at++;
  if (at === end) return false;
  const first = bytes[at];
  if (first === PLUS || first === MINUS) return !SIGNED_NUMBER.test(bytes.toString('latin1', at, end));
  return first === EQUALS || first === AT;
}
