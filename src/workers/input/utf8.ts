// Chunks of lines as text, for modules.

import { isAscii, isUtf8 } from 'node:buffer';
import { LF } from './line-cutter.ts';

export function decodeUtf8(bytes: Buffer): string {
  // For ASCII, Latin-1 gives the same string by a plain copy.
  return bytes.toString(isAscii(bytes) ? 'latin1' : 'utf8');
}

/** The first line that is not UTF-8, counted from 0, in a chunk that has one. */
export function findInvalidLine(lines: Buffer): { index: number; text: string } {
  for (let start = 0, index = 0; ; index++) {
    const line = lines.subarray(start, lines.indexOf(LF, start));
    start += line.length + 1;
    if (!isUtf8(line) || start >= lines.length) return { index, text: line.toString() };
  }
}
