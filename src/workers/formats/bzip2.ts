// Decodes bzip2. The streaming decoders on npm reject the randomised blocks that Hadoop writes for repetitive text.
//
// A stream is a header, blocks and a trailer, packed with no regard for byte boundaries. A block is undone in four
// steps: Huffman codes, move-to-front, the Burrows-Wheeler transform, and run lengths. The block's `links` hold one
// of its bytes in their low 8 bits, and the transform puts the index of the next link above them.

import { CHUNK_BYTES } from '../limits.ts';

const STREAM_MAGIC = 0x425a68;
const BLOCK_MAGIC = 0x314159265359;
const END_MAGIC = 0x177245385090;

const BLOCK_BYTES_PER_LEVEL = 100_000;
const MAX_CODE_BITS = 20;
const SYMBOLS_PER_SELECTOR = 50;

/** After this many equal bytes comes a byte that counts further ones. */
const RUN_START_BYTES = 4;

/** The distances between the bytes whose lowest bit is flipped in a randomised block. The format fixes them. */
const FLIP_DISTANCES = [
  619, 720, 127, 481, 931, 816, 813, 233, 566, 247, 985, 724, 205, 454, 863, 491, 741, 242, 949, 214, 733,
  859, 335, 708, 621, 574, 73, 654, 730, 472, 419, 436, 278, 496, 867, 210, 399, 680, 480, 51, 878, 465, 811,
  169, 869, 675, 611, 697, 867, 561, 862, 687, 507, 283, 482, 129, 807, 591, 733, 623, 150, 238, 59, 379, 684,
  877, 625, 169, 643, 105, 170, 607, 520, 932, 727, 476, 693, 425, 174, 647, 73, 122, 335, 530, 442, 853, 695,
  249, 445, 515, 909, 545, 703, 919, 874, 474, 882, 500, 594, 612, 641, 801, 220, 162, 819, 984, 589, 513,
  495, 799, 161, 604, 958, 533, 221, 400, 386, 867, 600, 782, 382, 596, 414, 171, 516, 375, 682, 485, 911,
  276, 98, 553, 163, 354, 666, 933, 424, 341, 533, 870, 227, 730, 475, 186, 263, 647, 537, 686, 600, 224, 469,
  68, 770, 919, 190, 373, 294, 822, 808, 206, 184, 943, 795, 384, 383, 461, 404, 758, 839, 887, 715, 67, 618,
  276, 204, 918, 873, 777, 604, 560, 951, 160, 578, 722, 79, 804, 96, 409, 713, 940, 652, 934, 970, 447, 318,
  353, 859, 672, 112, 785, 645, 863, 803, 350, 139, 93, 354, 99, 820, 908, 609, 772, 154, 274, 580, 184, 79,
  626, 630, 742, 653, 282, 762, 623, 680, 81, 927, 626, 789, 125, 411, 521, 938, 300, 821, 78, 343, 175, 128,
  250, 170, 774, 972, 275, 999, 639, 495, 78, 352, 126, 857, 956, 358, 619, 580, 124, 737, 594, 701, 612, 669,
  112, 134, 694, 363, 992, 809, 743, 168, 974, 944, 375, 748, 52, 600, 747, 642, 182, 862, 81, 344, 805, 988,
  739, 511, 655, 814, 334, 249, 515, 897, 955, 664, 981, 649, 113, 974, 459, 893, 228, 433, 837, 553, 268,
  926, 240, 102, 654, 459, 51, 686, 754, 806, 760, 493, 403, 415, 394, 687, 700, 946, 670, 656, 610, 738, 392,
  760, 799, 887, 653, 978, 321, 576, 617, 626, 502, 894, 679, 243, 440, 680, 879, 194, 572, 640, 724, 926, 56,
  204, 700, 707, 151, 457, 449, 797, 195, 791, 558, 945, 679, 297, 59, 87, 824, 713, 663, 412, 693, 342, 606,
  134, 108, 571, 364, 631, 212, 174, 643, 304, 329, 343, 97, 430, 751, 497, 314, 983, 374, 822, 928, 140, 206,
  73, 263, 980, 736, 876, 478, 430, 305, 170, 514, 364, 692, 829, 82, 855, 953, 676, 246, 369, 970, 294, 750,
  807, 827, 150, 790, 288, 923, 804, 378, 215, 828, 592, 281, 565, 555, 710, 82, 896, 831, 547, 261, 524, 462,
  293, 465, 502, 56, 661, 821, 976, 991, 658, 869, 905, 758, 745, 193, 768, 550, 608, 933, 378, 286, 215, 979,
  792, 961, 61, 688, 793, 644, 986, 403, 106, 366, 905, 644, 372, 567, 466, 434, 645, 210, 389, 550, 919, 135,
  780, 773, 635, 389, 707, 100, 626, 958, 165, 504, 920, 176, 193, 713, 857, 265, 203, 50, 668, 108, 645, 990,
  626, 197, 510, 357, 358, 850, 858, 364, 936, 638,
];

/** CRC-32 with the most significant bit first, which is not the one that zlib offers. */
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 24;
  for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc < 0 ? 0x04c11db7 : 0);
  return crc;
});

function expectValid(isValid: boolean, part: string): void {
  if (!isValid) throw new Error(`invalid ${part}`);
}

class BitReader {
  readonly #chunks: Iterator<Buffer, void>;
  #chunk: Buffer = Buffer.alloc(0);
  #at = 0;
  /** The lowest `#count` bits are still unread. */
  #bits = 0;
  #count = 0;

  constructor(chunks: Iterator<Buffer, void>) {
    this.#chunks = chunks;
  }

  get isAtEnd(): boolean {
    return this.#count === 0 && !this.#hasByte();
  }

  /** `count` is at most 24. */
  peek(count: number): number {
    for (; this.#count < count; this.#count += 8) {
      if (!this.#hasByte()) throw new Error('unexpected end of file');
      this.#bits = (this.#bits << 8) | (this.#chunk[this.#at++] as number);
    }
    return (this.#bits >>> (this.#count - count)) & ((1 << count) - 1);
  }

  /** Drops bits that have been peeked at. */
  skip(count: number): void {
    this.#count -= count;
  }

  read(count: number): number {
    const value = this.peek(count);
    this.skip(count);
    return value;
  }

  readInt32(): number {
    return (this.read(16) << 16) | this.read(16);
  }

  alignToByte(): void {
    this.skip(this.#count % 8);
  }

  #hasByte(): boolean {
    while (this.#at === this.#chunk.length) {
      const next = this.#chunks.next();
      if (next.done) return false;
      this.#chunk = next.value;
      this.#at = 0;
    }
    return true;
  }
}

/** A canonical Huffman code: shorter codes come first, and those of one length are in the order of their symbols. */
class HuffmanCode {
  readonly #symbols: number[] = [];
  /** By length: the first code that is longer, padded to `MAX_CODE_BITS`. */
  readonly #limits = new Int32Array(MAX_CODE_BITS + 1);
  /** By length: what to add to a code to find its place in `#symbols`. */
  readonly #offsets = new Int32Array(MAX_CODE_BITS + 1);

  constructor(input: BitReader, symbolCount: number) {
    const lengths: number[] = [];
    for (let length = input.read(5); lengths.length < symbolCount;) {
      expectValid(length >= 1 && length <= MAX_CODE_BITS, 'code length');
      if (input.read(1) === 0) lengths.push(length);
      else length += input.read(1) === 0 ? 1 : -1;
    }
    for (let length = 1, code = 0; length <= MAX_CODE_BITS; length++, code *= 2) {
      this.#offsets[length] = this.#symbols.length - code;
      for (let symbol = 0; symbol < symbolCount; symbol++) {
        if (lengths[symbol] !== length) continue;
        this.#symbols.push(symbol);
        code++;
      }
      this.#limits[length] = code << (MAX_CODE_BITS - length);
    }
  }

  /** Reading ahead cannot pass the end of the file, because the stream's trailer is longer than any code. */
  readSymbol(input: BitReader): number {
    const ahead = input.peek(MAX_CODE_BITS);
    let length = 1;
    while (length <= MAX_CODE_BITS && ahead >= (this.#limits[length] as number)) length++;
    expectValid(length <= MAX_CODE_BITS, 'code');
    input.skip(length);
    return this.#symbols[(this.#offsets[length] as number) + (ahead >>> (MAX_CODE_BITS - length))] as number;
  }
}

function moveToFront(list: Uint8Array, index: number): number {
  const value = list[index] as number;
  for (let at = index; at > 0; at--) list[at] = list[at - 1] as number;
  list[0] = value;
  return value;
}

/** The byte values that occur in the block, from a bitmap of two levels. */
function readUsedBytes(input: BitReader): Uint8Array {
  const used: number[] = [];
  const rows = input.read(16);
  for (let row = 0; row < 16; row++) {
    if ((rows & (0x8000 >> row)) === 0) continue;
    for (let column = 0; column < 16; column++) if (input.read(1) === 1) used.push(16 * row + column);
  }
  expectValid(used.length > 0, 'byte map');
  return Uint8Array.from(used);
}

/** Returns the code for each group of symbols. */
function readCodes(input: BitReader, symbolCount: number): HuffmanCode[] {
  const order = Uint8Array.from({ length: input.read(3) }, (_, index) => index);
  const selectors = Array.from({ length: input.read(15) }, () => {
    let index = 0;
    while (index < order.length && input.read(1) === 1) index++;
    expectValid(index < order.length, 'selector');
    return moveToFront(order, index);
  });
  const codes = Array.from(order, () => new HuffmanCode(input, symbolCount));
  return selectors.map((selector) => codes[selector] as HuffmanCode);
}

/** Fills the start of `links` with the block's transformed bytes, and returns that part. */
function readTransformed(input: BitReader, links: Int32Array): Int32Array {
  const recent = readUsedBytes(input);
  const endSymbol = recent.length + 1;
  const codes = readCodes(input, endSymbol + 1);
  let length = 0;
  let runWeight = 1;
  for (const code of codes) {
    for (let count = 0; count < SYMBOLS_PER_SELECTOR; count++) {
      const symbol = code.readSymbol(input);
      if (symbol === endSymbol) return links.subarray(0, length);
      // The symbols 0 and 1 are the digits 1 and 2 of a number in base two, which counts repeats of the last byte.
      const isDigit = symbol < 2;
      const end = length + (isDigit ? runWeight << symbol : 1);
      expectValid(end <= links.length, 'block size');
      const byte = moveToFront(recent, isDigit ? 0 : symbol - 1);
      while (length < end) links[length++] = byte;
      runWeight = isDigit ? 2 * runWeight : 1;
    }
  }
  throw new Error('a block has no end');
}

/** Inverts the Burrows-Wheeler transform. */
function untransform(links: Int32Array, origin: number): Uint8Array {
  expectValid(origin < links.length, 'block origin');
  const starts = new Int32Array(257);
  for (let at = 0; at < links.length; at++) (starts[(links[at] as number) + 1] as number)++;
  for (let byte = 1; byte < 256; byte++) (starts[byte] as number) += starts[byte - 1] as number;
  for (let at = 0; at < links.length; at++) {
    (links[(starts[(links[at] as number) & 0xff] as number)++] as number) |= at << 8;
  }
  const bytes = new Uint8Array(links.length);
  for (let at = 0, link = links[origin] as number; at < bytes.length; at++) {
    link = links[link >> 8] as number;
    bytes[at] = link;
  }
  return bytes;
}

function derandomise(bytes: Uint8Array): void {
  for (let step = 0, at = -2; ; step++) {
    at += FLIP_DISTANCES[step % FLIP_DISTANCES.length] as number;
    if (at >= bytes.length) return;
    (bytes[at] as number) ^= 1;
  }
}

/** Undoes the run lengths. A block can grow fifty times here, so it is given out in chunks. */
function* expandRuns(bytes: Uint8Array): Generator<Buffer> {
  for (let at = 0, last = -1, equalBytes = 0; at < bytes.length;) {
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES + 256);
    let length = 0;
    while (at < bytes.length && length < CHUNK_BYTES) {
      const byte = bytes[at++] as number;
      if (equalBytes === RUN_START_BYTES) {
        for (let count = 0; count < byte; count++) chunk[length++] = last;
        equalBytes = 0;
      } else {
        equalBytes = byte === last ? equalBytes + 1 : 1;
        chunk[length++] = byte;
        last = byte;
      }
    }
    yield chunk.subarray(0, length);
  }
}

function updateCrc(crc: number, bytes: Buffer): number {
  for (let at = 0; at < bytes.length; at++) {
    crc = (crc << 8) ^ (CRC_TABLE[(crc >>> 24) ^ (bytes[at] as number)] as number);
  }
  return crc;
}

function* decodeStream(input: BitReader, linksFor: (length: number) => Int32Array): Generator<Buffer> {
  expectValid(input.read(24) === STREAM_MAGIC, 'header');
  const level = Number(String.fromCharCode(input.read(8)));
  expectValid(level >= 1, 'header');
  const links = linksFor(level * BLOCK_BYTES_PER_LEVEL);
  for (let streamCrc = 0; ;) {
    const magic = input.read(24) * 2 ** 24 + input.read(24);
    expectValid(magic === BLOCK_MAGIC || magic === END_MAGIC, 'block header');
    const storedCrc = input.readInt32();
    if (magic === END_MAGIC) return expectValid(storedCrc === streamCrc, 'checksum');
    const isRandomised = input.read(1) === 1;
    const origin = input.read(24);
    const bytes = untransform(readTransformed(input, links), origin);
    if (isRandomised) derandomise(bytes);
    // The block is expanded once to check it and once to give it out, so that no damaged byte reaches a program.
    let crc = -1;
    for (const chunk of expandRuns(bytes)) crc = updateCrc(crc, chunk);
    expectValid(~crc === storedCrc, 'checksum');
    yield* expandRuns(bytes);
    streamCrc = ((streamCrc << 1) | (streamCrc >>> 31)) ^ storedCrc;
  }
}

/** Reads one stream or several joined ones. Zeros may follow the last. */
export function* decodeBzip2(compressed: Iterator<Buffer, void>): Generator<Buffer> {
  const input = new BitReader(compressed);
  // Parallel compressors write a stream for each block, so the streams share one array.
  let links = new Int32Array(0);
  const linksFor = (length: number): Int32Array => {
    if (links.length !== length) links = new Int32Array(length);
    return links;
  };
  do {
    yield* decodeStream(input, linksFor);
    input.alignToByte();
  } while (!input.isAtEnd && input.peek(8) !== 0);
  while (!input.isAtEnd)
    if (input.read(8) !== 0) throw new Error('more data follows the zeros after a stream');
}
