// The table of input formats, and how a file's format is told from its first bytes. The file's name counts only if
// those bytes are neither text nor a known magic number.
//
// To add an input format or a compression, give it a row in DECODED_FORMATS here, a name in `Compression` in
// ../task.ts, and a decoder in ./decode.ts that turns its bytes into lines of text. The decoders have a file of their
// own so that the planner, which loads this one at start-up, does not load them.

import { isUtf8 } from 'node:buffer';
import zlib from 'node:zlib';
import { KIB } from '../../base/index.ts';
import type { Compression, InputFile } from '../task.ts';

/** Detection needs this much of a file's start. It reaches the end of tar's magic, which follows a file name. */
export const FORMAT_HEAD_BYTES = 265;

const TAR_MAGIC_START = 257;

interface Format {
  /** Matches the first bytes, written in hexadecimal. */
  magic?: RegExp;
  /** How many bytes come before the magic. A pattern that skipped them would be most of the cost of every file's test. */
  magicStart?: number;
  /** Magic that text could start with too. It counts only if the first bytes are not text. */
  weakMagic?: RegExp;
  /** Matches the file's name. */
  extension?: RegExp;
}

interface DecodedFormat extends Format {
  compression: Compression;
  extension: RegExp;
  /** Matches a file that is cut so short that it passes for text. It counts only together with the name. */
  truncatedMagic: RegExp;
}

interface RefusedFormat extends Format {
  description: string;
  wayOut?: string;
}

const DECODED_FORMATS: DecodedFormat[] = [
  { compression: 'gzip', magic: /^1f8b08/, extension: /\.(gz|gzip)$/i, truncatedMagic: /^1f$/ },
  // The magic is that of a frame, or of the skippable frame that pzstd starts with.
  {
    compression: 'zstd',
    magic: /^(28b52ffd|5.2a4d18)/,
    extension: /\.(zst|zstd)$/i,
    truncatedMagic: /^28(b5|$)/,
  },
  // "BZh" alone could be text, so the magic of the first block, or of an empty stream, must follow.
  {
    compression: 'bzip2',
    magic: /^425a683[1-9](314159265359|177245385090)/,
    extension: /\.bz2$/i,
    truncatedMagic: /^42(5a(68(3.(31.*)?)?)?)?$/,
  },
  { compression: 'xz', magic: /^fd377a585a00/, extension: /\.xz$/i, truncatedMagic: /^fd(37|$)/ },
  { compression: 'deflate', extension: /\.(deflate|zlib|zz)$/i, truncatedMagic: /^78(01|9c|da|$)/ },
];

/** zlib's magic has only two bytes, and one of its forms is the text "x^", so it is not enough by itself. */
const ZLIB_MAGIC = /^78(01|5e|9c|da)/;

const unpackWith = (command: string): string => `Unpack it into a pipe: <(${command} FILE).`;
const WITH_HADOOP = unpackWith('hadoop fs -text');
const AS_TEXT = 'Export it as CSV or JSON lines first, with a tool such as Spark or pyarrow.';
const ANY_WAY_OUT =
  'Unpack or convert it first: input is UTF-8 or UTF-16 text, plain or in gzip, zstd, bzip2, xz or deflate.';

export const DECRYPT_PARQUET = 'Decrypt it first, with a tool that has its keys, such as pyarrow or Spark.';

/** It is refused only where rows cannot be read. If its first column is encrypted, other bytes follow its "PAR1". */
const PARQUET = {
  description: 'a Parquet file',
  magic: /^5041523115/,
  weakMagic: /^50415231/,
  extension: /\.parquet$/i,
  wayOut: 'Turn it into JSON lines first: maplejuice run --maple cat FILE -o rows.jsonl.',
};
/** What is left of a Parquet file that is cut so short that it passes for text. */
const TRUNCATED_PARQUET = /^50(41(52(31)?)?)?$/;

const REFUSED_FORMATS: RefusedFormat[] = [
  { description: 'a zip archive', magic: /^504b(0304|0506|0708)/ },
  { description: 'a 7z archive', magic: /^377abcaf271c/ },
  { description: 'a rar archive', magic: /^526172211a07/ },
  { description: 'a tar archive', magic: /^7573746172(003030|202000)/, magicStart: TAR_MAGIC_START },
  { description: 'UTF-32 text', magic: /^(fffe0000|0000feff)/ },
  { description: 'a compress (.Z) archive', magic: /^1f9d/, wayOut: unpackWith('gzip -dc') },
  { description: 'an lz4 archive', magic: /^(04224d18|02214c18)/, wayOut: unpackWith('lz4 -dc') },
  { description: 'an lzop archive', magic: /^894c5a4f000d0a1a0a/, wayOut: unpackWith('lzop -dc') },
  { description: 'an lzip archive', weakMagic: /^4c5a49500[01]/, wayOut: unpackWith('lzip -dc') },
  {
    description: 'an lzma archive',
    magic: /^5d00.{18}(0000|ffff)00/,
    extension: /\.lzma$/i,
    wayOut: unpackWith('xz -dc'),
  },
  { description: 'compressed with Brotli', extension: /\.br$/i, wayOut: unpackWith('brotli -dc') },
  {
    description: 'compressed with Snappy',
    magic: /^(ff060000734e61507059|82534e4150505900)/,
    wayOut: unpackWith('snzip -dc'),
  },
  { description: "compressed with Java's LZ4 blocks", weakMagic: /^4c5a34426c6f636b[12]/ },
  { description: "compressed with Hadoop's Snappy codec", extension: /\.snappy$/i, wayOut: WITH_HADOOP },
  { description: "compressed with Hadoop's LZ4 codec", extension: /\.lz4$/i, wayOut: WITH_HADOOP },
  { description: "compressed with Hadoop's LZO codec", extension: /\.lzo(_deflate)?$/i, wayOut: WITH_HADOOP },
  // Hive separates fields of text with the bytes 1 to 3, so "SEQ" or "Obj" followed by one of those may be text.
  { description: 'a SequenceFile', magic: /^5345510[4-6]/, wayOut: WITH_HADOOP },
  { description: 'an Avro file', magic: /^4f626a01(0[468]|(..)*6176726f2e)/, wayOut: WITH_HADOOP },
  { description: 'an RCFile', weakMagic: /^52434601/, wayOut: unpackWith('hive --rcfilecat') },
  { description: 'an ORC file', weakMagic: /^4f5243(0a|....0[0-7])/, extension: /\.orc$/i, wayOut: AS_TEXT },
  { description: 'an encrypted Parquet file', weakMagic: /^50415245.{4}0000/, wayOut: DECRYPT_PARQUET },
  PARQUET,
  {
    description: 'an Arrow file',
    magic: /^(4152524f57310000|ffffffff.{6}00.{2}000000)/,
    extension: /\.(arrows?|feather)$/i,
    wayOut: AS_TEXT,
  },
];

const FORMATS: (DecodedFormat | RefusedFormat)[] = [...DECODED_FORMATS, ...REFUSED_FORMATS];

const BYTE_ORDER_MARKS: [string, RegExp][] = [
  ['utf-8', /^efbbbf/],
  ['utf-16le', /^fffe/],
  ['utf-16be', /^feff/],
];

const UTF8_MARK_BYTES = 3;

/** In these encodings a byte 0x0A or 0x0D need not be a line end, or a line depends on those before it. */
const UNSPLITTABLE_ENCODINGS = ['utf-16le', 'utf-16be', 'iso-2022-jp'];

const ESCAPE = 0x1b;
/** A PDF counts as binary even if it is all ASCII, because it refers to its parts by their offsets. */
const PDF = /^%PDF-\d/;
const LAST_CHARACTER = /[\xc0-\xff][\x80-\xbf]{0,2}$/;
/** Real UTF-16 has a lower share of invalid characters than this, and random bytes have about 3%. */
const MAX_INVALID_SHARE = 0.01;

/** Whether the head is valid UTF-8, apart from a last character that it may cut in two. */
function startsUtf8(head: Buffer): boolean {
  const cutBytes = LAST_CHARACTER.exec(head.subarray(-3).toString('latin1'))?.[0].length ?? 0;
  return isUtf8(head.subarray(0, head.length - cutBytes));
}

/** Text may have control characters, or be in an old encoding, but it seldom does both, and it has no NUL. */
function isBinary(head: Buffer): boolean {
  if (head.includes(0)) return true;
  const isControl = (byte: number): boolean => byte < 0x09 || (byte > 0x0d && byte < 0x20 && byte !== ESCAPE);
  return !startsUtf8(head) && head.some(isControl);
}

export function binaryHeadBytes(isUnsplit: boolean): number {
  return isUnsplit ? 64 * KIB : KIB;
}

/**
 * Whether a file is binary enough that an executable gets it whole and byte for byte. A crash can leave NULs in a log
 * file, so NULs alone count only if the job does not split files anyway.
 */
export function hasNoLines(start: Buffer, isUnsplit: boolean): boolean {
  const head = start.subarray(0, binaryHeadBytes(isUnsplit));
  return PDF.test(head.toString('latin1', 0, 8)) || (isBinary(head) && (isUnsplit || !startsUtf8(head)));
}

/** Whether a file only seems to be UTF-16. Raw sound and arrays of numbers may start with its byte order mark. */
export function isFalseUtf16(start: Buffer, encoding: string | undefined): boolean {
  if (!encoding?.startsWith('utf-16')) return false;
  const text = new TextDecoder(encoding).decode(start, { stream: true });
  const invalidCount = text.split('\ufffd').length - 1;
  return text.includes('\0') || invalidCount > MAX_INVALID_SHARE * text.length + 1;
}

function hexOf(head: Buffer): string {
  return head.toString('hex', 0, FORMAT_HEAD_BYTES);
}

function markedEncodingOf(head: Buffer): string | undefined {
  const hex = hexOf(head);
  return BYTE_ORDER_MARKS.find(([, mark]) => mark.test(hex))?.[0];
}

function startsZlibStream(head: Buffer): boolean {
  if (!ZLIB_MAGIC.test(hexOf(head))) return false;
  try {
    zlib.inflateSync(head, { finishFlush: zlib.constants.Z_SYNC_FLUSH });
    return true;
  } catch {
    return false;
  }
}

/**
 * Returns undefined for text. A binary file with only the name of a compressed one goes to that decoder, which then
 * reports the damage.
 */
function identify(name: string, bytes: Buffer): DecodedFormat | RefusedFormat | undefined {
  const head = bytes.subarray(0, FORMAT_HEAD_BYTES);
  const hex = hexOf(head);
  const matched =
    FORMATS.find(({ magic, magicStart = 0 }) => magic?.test(hex.slice(2 * magicStart))) ??
    DECODED_FORMATS.find(({ truncatedMagic, extension }) => truncatedMagic.test(hex) && extension.test(name));
  if (TRUNCATED_PARQUET.test(hex) && PARQUET.extension.test(name)) return PARQUET;
  if (matched !== undefined || markedEncodingOf(head) !== undefined || !isBinary(head)) return matched;
  if (startsZlibStream(head)) return DECODED_FORMATS.find(({ compression }) => compression === 'deflate');
  return (
    FORMATS.find(({ weakMagic }) => weakMagic?.test(hex)) ??
    FORMATS.find(({ extension }) => extension?.test(name))
  );
}

/** The name of what a compressed file holds, such as `a.csv` for `a.csv.gz`. */
export function withoutCompressionExtension(name: string): string {
  const stem = name.replace(
    DECODED_FORMATS.find(({ extension }) => extension.test(name))?.extension ?? '',
    '',
  );
  return /(^|\/)\.*$/.test(stem) ? name : stem;
}

export function isParquetName(name: string): boolean {
  return PARQUET.extension.test(name);
}

/** Returns the message that refuses a file with this name and these first bytes, or undefined if it can be read. */
export function refusalOf(name: string, head: Buffer, takesParquet: boolean = false): string | undefined {
  const format = identify(name, head);
  if (format === undefined || 'compression' in format || (format === PARQUET && takesParquet))
    return undefined;
  return `${name} is ${format.description}. ${format.wayOut ?? ANY_WAY_OUT}`;
}

/**
 * Like `refusalOf`, for the contents of a compressed file. Only one decoder is ever applied, so it refuses a second.
 */
export function innerRefusalOf(name: string, head: Buffer): string | undefined {
  const format = identify(withoutCompressionExtension(name), head);
  if (format === undefined) return undefined;
  if (format === PARQUET)
    return `What ${name} holds is a Parquet file. Unpack it first, or read it as rows with --format parquet.`;
  const description =
    'compression' in format ? `compressed again, with ${format.compression}` : format.description;
  return `What ${name} holds is ${description}. ${ANY_WAY_OUT}`;
}

/** Describes a program's output for an error message, if it starts like a compressed file or an archive. */
export function packedFormatOf(head: Buffer): string | undefined {
  const format = identify('', head);
  return format && ('compression' in format ? `compressed with ${format.compression}` : format.description);
}

/** How to read text that starts with `head`. A byte order mark overrides the encoding that was asked for. */
export function textFormatOf(
  head: Buffer,
  encoding: string | undefined,
): Pick<InputFile, 'encoding' | 'textStart'> {
  const marked = markedEncodingOf(head);
  if (marked !== 'utf-8') return { encoding: marked ?? encoding, textStart: 0 };
  return { encoding: encoding && marked, textStart: UTF8_MARK_BYTES };
}

export function formatOf(
  head: Buffer,
  encoding: string | undefined,
  name: string = '',
): Omit<InputFile, 'name' | 'path' | 'sizeBytes'> {
  const format = identify(name, head);
  if (format !== undefined && 'compression' in format) {
    const inner = isParquetName(withoutCompressionExtension(name)) && ({ isParquet: true } as const);
    return { compression: format.compression, encoding, textStart: 0, isSplittable: false, ...inner };
  }
  const text = textFormatOf(head, encoding);
  if (format === PARQUET) return { ...text, isSplittable: true, isParquet: true };
  return { ...text, isSplittable: !UNSPLITTABLE_ENCODINGS.includes(text.encoding ?? '') };
}
