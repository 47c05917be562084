// Reads what users set: whole numbers, NAME=VALUE, paths, and the files that hold settings.

import { isUtf8 } from 'node:buffer';
import { readFileSync, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { UsageError, causeOf } from './errors.ts';
import { MIB, formatSize, quote } from './format.ts';

const MAX_FILE_BYTES = MIB;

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

/** No shell expands `~` in a file, in a systemd unit or after `--data=`. */
export function resolvePath(folder: string, text: string): string {
  return resolve(folder, text.replace(/^~(?=\/|$)/, homedir));
}

/** `flag` is the option that named the file. */
export function readSettingLines(path: string, flag: string): string[] {
  let bytes;
  try {
    if (statSync(path).size > MAX_FILE_BYTES) throw new Error(`it is over ${formatSize(MAX_FILE_BYTES)}`);
    bytes = readFileSync(path);
  } catch (error) {
    throw new UsageError(`Cannot read ${path}: ${causeOf(error)}. Check ${flag}.`);
  }
  // UTF-16 with no byte order mark is valid UTF-8, half of it NULs.
  if (!isUtf8(bytes) || bytes.includes(0))
    throw new UsageError(`${path} is not UTF-8 text. Save it with the encoding UTF-8.`);
  return new TextDecoder().decode(bytes).split(/\r\n?|\n/);
}
