// Ids as programs that keep them in floating point write them: `1.0`, `1e3` or `1.200000000000000000e+01`.
// They are read digit by digit, so no id is rounded here. One that its writer may have rounded is refused.

import { quote } from '../base/index.ts';
import { ID_RULE, MAX_ID, parseId } from './ids.ts';

const DECIMAL = /^\+?(\d+)(?:\.(\d*))?(?:e([-+]?\d{1,3}))?$/i;
/** Longer, and the arithmetic on a damaged line would take seconds. */
const MAX_LENGTH = 100;
/** `%g` and spreadsheets round to six digits, of which the last may be a 0. A shorter number is taken as it stands. */
const ROUNDED_DIGITS = 5;

function mayBeRounded(id: bigint, paddedZeros: number): boolean {
  const digitCount = String(id).replace(/0+$/, '').length;
  const isCoarseDouble = id > BigInt(Number.MAX_SAFE_INTEGER) && BigInt(Number(id)) === id;
  return digitCount >= ROUNDED_DIGITS && (paddedZeros > 0 || isCoarseDouble);
}

/** The id, or a sentence that says why the text is none. */
export function readWrittenId(text: string): bigint | string {
  const plain = parseId(text.replace(/^\+/, ''));
  if (plain !== undefined) return plain;
  const noId = `${quote(text)} is no id. An id is ${ID_RULE}.`;
  const [, whole, fraction = '', exponent = '0'] = DECIMAL.exec(text) ?? [];
  if (whole === undefined || text.length > MAX_LENGTH) return noId;
  const digits = BigInt(whole + fraction);
  const shift = Number(exponent) - fraction.length;
  const scale = 10n ** BigInt(Math.abs(shift));
  if (shift < 0 && digits % scale !== 0n) return noId;
  const id = shift < 0 ? digits / scale : digits * scale;
  if (id > MAX_ID) return noId;
  if (!mayBeRounded(id, shift)) return id;
  return `${quote(text)} may have been rounded, so that several nodes would become one. Write the ids as whole numbers, with all their digits.`;
}

/** In much of Europe, `2.000` is two thousand. */
export function mayBeThousands(text: string): boolean {
  return /^[1-9]\d{0,2}\.000$/.test(text);
}
