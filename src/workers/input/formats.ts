// Tells from a file's first bytes how to read it. Nothing is guessed beyond these marks.

import type { Compression, InputFile } from '../task.ts';

/** As far as the end of tar's mark, which follows the name of the first file. */
export const FORMAT_MARK_BYTES = 265;

// Each pattern matches the first bytes written in hexadecimal.
const COMPRESSIONS: [Compression, RegExp][] = [
  ['gzip', /^1f8b08/],
  // A frame, or the skippable frame that pzstd starts with.
  ['zstd', /^(28b52ffd|5.2a4d18)/],
  // "BZh" alone could be text, so the mark of the first block, or of an empty stream, is needed too.
  ['bzip2', /^425a683[1-9](314159265359|177245385090)/],
];

const REFUSED: [string, RegExp][] = [
  ['a zip archive', /^504b(0304|0506|0708)/],
  ['an xz archive', /^fd377a585a00/],
  ['a 7z archive', /^377abcaf271c/],
  ['a rar archive', /^526172211a07/],
  ['an lz4 archive', /^04224d18/],
  ['a compress (.Z) archive', /^1f9d/],
  ['a tar archive', /^.{514}7573746172(003030|202000)/],
  ['UTF-32 text', /^(fffe0000|0000feff)/],
];

const BYTE_ORDER_MARKS: [string, RegExp][] = [
  ['utf-8', /^efbbbf/],
  ['utf-16le', /^fffe/],
  ['utf-16be', /^feff/],
];

const UTF8_MARK_BYTES = 3;

/** In these encodings a byte 0x0A or 0x0D need not be a line end, or a line depends on those before it. */
const UNSPLITTABLE_ENCODINGS = ['utf-16le', 'utf-16be', 'iso-2022-jp'];

function match<Name>(table: [Name, RegExp][], head: Buffer): Name | undefined {
  const hex = head.toString('hex', 0, FORMAT_MARK_BYTES);
  return table.find(([, pattern]) => pattern.test(hex))?.[0];
}

/** Why a file with these first bytes cannot be read, if it cannot. Only one decoder is ever applied. */
export function refusalOf(name: string, head: Buffer, isDecompressed: boolean = false): string | undefined {
  const inner = isDecompressed ? match(COMPRESSIONS, head) : undefined;
  const format = inner === undefined ? match(REFUSED, head) : `compressed again, with ${inner}`;
  if (format === undefined) return undefined;
  return `${name} is ${format}. Unpack or convert it first: input is UTF-8 or UTF-16 text, plain or in gzip, zstd or bzip2.`;
}

/** How to read text that starts with `head`. A byte order mark overrides the encoding that was asked for. */
export function textFormatOf(
  head: Buffer,
  encoding: string | undefined,
): Pick<InputFile, 'encoding' | 'textStart'> {
  const marked = match(BYTE_ORDER_MARKS, head);
  if (marked !== 'utf-8') return { encoding: marked ?? encoding, textStart: 0 };
  return { encoding: encoding && marked, textStart: UTF8_MARK_BYTES };
}

export function formatOf(
  head: Buffer,
  encoding: string | undefined,
): Omit<InputFile, 'name' | 'path' | 'sizeBytes'> {
  const compression = match(COMPRESSIONS, head);
  if (compression !== undefined) return { compression, encoding, textStart: 0, isSplittable: false };
  const text = textFormatOf(head, encoding);
  return { ...text, isSplittable: !UNSPLITTABLE_ENCODINGS.includes(text.encoding ?? '') };
}
