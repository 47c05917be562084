// Numbers as Java reads and writes them, for results that must equal Hadoop's.

import { quote } from '../../base/index.ts';
import { TaskError } from '../task-error.ts';

const LONG = /^[-+]?\d+$/;
const DOUBLE = /^\s*([-+]?(?:NaN|Infinity)|[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)[dDfF]?\s*$/;

export function parseLong(text: string): bigint {
  const value = LONG.test(text) ? BigInt(text) : undefined;
  if (value !== undefined && value === BigInt.asIntN(64, value)) return value;
  throw new TaskError('stop', `${quote(text)} is not a whole number of 64 bits`);
}

export function parseDouble(text: string): number {
  const digits = DOUBLE.exec(text)?.[1];
  if (digits !== undefined) return Number(digits);
  throw new TaskError('stop', `${quote(text)} is not a number`);
}

/** Such as `3.0`, `0.001` and `1.0E7`. */
export function formatDouble(value: number): string {
  if (!Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  const isPlain = size === 0 || (size >= 1e-3 && size < 1e7);
  const [digits = '', exponent] = (isPlain ? String(value) : value.toExponential()).split('e');
  return `${digits}${digits.includes('.') ? '' : '.0'}${exponent ? `E${Number(exponent)}` : ''}`;
}
