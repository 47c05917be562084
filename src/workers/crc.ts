// Joins CRC-32s, so that bytes whose CRC is known need not be read again for that of their file. A CRC is a polynomial
// over GF(2) with x^0 in the top bit, and appending N bytes multiplies the earlier CRC by x^(8N).

const POLYNOMIAL = 0xedb88320;
const X_TO_THE_8 = 0x00800000;

function multiply(a: number, b: number): number {
  let product = 0;
  for (let left = a, right = b; left !== 0; left <<= 1) {
    if (left & 0x80000000) product ^= right;
    right = right & 1 ? (right >>> 1) ^ POLYNOMIAL : right >>> 1;
  }
  return product >>> 0;
}

/** Item K is x^(8 * 2^K). */
const POWERS = [X_TO_THE_8];
for (let power = X_TO_THE_8; POWERS.length < 32; POWERS.push(power)) power = multiply(power, power);

/** The CRC of two stretches of bytes together. The second must be shorter than 4 GiB. */
export function joinCrcs(first: number, second: number, secondBytes: number): number {
  let shifted = first;
  for (let bit = 0; bit < POWERS.length; bit++)
    if ((secondBytes >>> bit) & 1) shifted = multiply(POWERS[bit] as number, shifted);
  return (shifted ^ second) >>> 0;
}
