// Reads what users set: whole numbers, and NAME=VALUE.

import { UsageError } from './errors.ts';
import { quote } from './quoting.ts';

/** `name` is what the error calls it, such as `--port`. */
export function readWholeNumber(name: string, text: string, min: number, max: number): number {
  const number = /^\d+$/.test(text) ? Number(text) : NaN;
  if (number >= min && number <= max) return number;
  throw new UsageError(`${name} must be a whole number from ${min} to ${max}, not ${quote(text)}.`);
}

export function readAssignment(flag: string, text: string): [name: string, value: string] {
  const equals = text.indexOf('=');
  if (equals < 1) throw new UsageError(`${flag} takes NAME=VALUE, not ${quote(text)}.`);
  return [text.slice(0, equals), text.slice(equals + 1)];
}
