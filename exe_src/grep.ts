// Prints the lines that match the JavaScript regular expression in `--env PATTERN=...`, in input order.

import type { Context, EmitBytes, Options } from '../src/base/module.ts';

export const options: Options = { juices: 0 };

const LF = 10;
let pattern: RegExp;

export function setup({ env: { PATTERN: source } }: Context): void {
  if (source === undefined) throw new Error('it needs a regular expression, as in --env PATTERN=error');
  if (/\[:[a-z]+:\]/.test(source)) {
    throw new Error(
      'PATTERN is a JavaScript regular expression: write \\d, \\s or \\p{L} for a class like [:digit:]',
    );
  }
  // Unicode mode is stricter about needless backslashes, so it is on only for patterns that need it.
  const needsUnicode = /\\[pPu]\{|[\u{10000}-\u{10ffff}]/u.test(source);
  pattern = new RegExp(source, needsUnicode ? 'su' : 's');
}

/** Matches the text, but prints the bytes, so lines that are not UTF-8 come out unchanged. */
export function mapleBytes(lines: Uint8Array, emit: EmitBytes): void {
  const bytes = Buffer.from(lines.buffer, lines.byteOffset, lines.length);
  const text = bytes.toString();
  const hasSameOffsets = text.length === bytes.length;
  let matchedLength = 0;
  for (let textStart = 0, start = 0; textStart < text.length;) {
    const textEnd = text.indexOf('\n', textStart);
    const end = hasSameOffsets ? textEnd : bytes.indexOf(LF, start);
    if (pattern.test(text.slice(textStart, textEnd))) {
      bytes.copyWithin(matchedLength, start, end + 1);
      matchedLength += end + 1 - start;
    }
    textStart = textEnd + 1;
    start = end + 1;
  }
  emit.lines(bytes.subarray(0, matchedLength));
}
