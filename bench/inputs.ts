// The inputs of the local cases. Generated ones are seeded and kept for the next run: text, random lines, and sales,
// each an amount of cents under a key, whose true totals are known. The user's own files can replace them.

import { isUtf8 } from 'node:buffer';
import {
  closeSync,
  createReadStream,
  existsSync,
  openSync,
  renameSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { MIB } from '../src/base/index.ts';
import { SeededRandom } from '../src/cli/bench/seeded-random.ts';
import { writeZipfText } from '../src/cli/bench/zipf-text.ts';
import type { Input } from './model.ts';

const SEED = 1;
const MAX_CENTS = 100_000;
/** At this rate an input of the full size, 512 MiB, has 20 million sales. */
const SALES_PER_BYTE = 20_000_000 / (512 * MIB);
const FEW_KEYS = 100;
const SALES_PER_KEY_OF_MANY = 20;
const CSV_ROW_BYTES = 100;

interface Sales {
  keys: 'few' | 'many';
  /** `integers` has the amounts without their cents. A CSV row ends in a note, which `quoted-csv` breaks in two. */
  form: 'integers' | 'decimals' | 'csv' | 'quoted-csv';
}

function isCsv({ form }: Sales): boolean {
  return form === 'csv' || form === 'quoted-csv';
}

function* salesOf(sales: Sales, sizeBytes: number): Generator<[key: string, cents: number]> {
  const random = new SeededRandom(SEED);
  const count = Math.round(isCsv(sales) ? sizeBytes / CSV_ROW_BYTES : sizeBytes * SALES_PER_BYTE);
  const keyCount = sales.keys === 'few' ? FEW_KEYS : Math.ceil(count / SALES_PER_KEY_OF_MANY);
  for (let index = 0; index < count; index++) {
    const key = `shop${random.below(keyCount)}`;
    const cents = random.below(MAX_CENTS);
    yield [key, sales.form === 'integers' ? cents - (cents % 100) : cents];
  }
}

function withTwoDecimals(cents: number): string {
  return `${Math.floor(cents / 100)}.${String(cents % 100).padStart(2, '0')}`;
}

function rowOf({ form }: Sales, key: string, cents: number): string {
  if (form === 'integers') return `${key}\t${cents / 100}\n`;
  if (form === 'decimals') return `${key}\t${withTwoDecimals(cents)}\n`;
  const [start, end] = form === 'csv' ? ['a plain note', '\n'] : ['"a ""quoted"" note\nof two lines', '"\n'];
  return `${key},${withTwoDecimals(cents)},${start}`.padEnd(CSV_ROW_BYTES - end.length, ' and more') + end;
}

export function writeSales(path: string, sales: Sales, sizeBytes: number): void {
  const file = openSync(path, 'w');
  try {
    let text = '';
    for (const [key, cents] of salesOf(sales, sizeBytes)) {
      text += rowOf(sales, key, cents);
      if (text.length < MIB) continue;
      writeFileSync(file, text);
      text = '';
    }
    writeFileSync(file, text);
  } finally {
    closeSync(file);
  }
}

/** Returns what `sum` must print. It adds whole cents, which a double holds exactly. */
export function totalsOfSales(sales: Sales, sizeBytes: number): string {
  const totals = new Map<string, number>();
  for (const [key, cents] of salesOf(sales, sizeBytes)) totals.set(key, (totals.get(key) ?? 0) + cents);
  const separator = isCsv(sales) ? ',' : '\t';
  return [...totals.keys()]
    .sort()
    .map((key) => `${key}${separator}${withTwoDecimals(totals.get(key)!).replace(/\.00$|0$/, '')}\n`)
    .join('');
}

const LINE_BYTES = 100;
const BATCH_LINES = 10_000;
const LINE_FEED = 0x0a;
const PRINTABLE = Array.from({ length: 95 }, (_, index) => String.fromCharCode(0x20 + index)).join('');
const URL_SAFE = 'abcdefghijklmnopqrstuvwxyz0123456789';
const URL_PREFIXES = ['www', 'shop', 'static.cdn', 'support'].flatMap((host) =>
  ['catalogue/products', 'catalogue/reviews', 'articles/archive', 'users/profiles'].flatMap((section) =>
    Array.from({ length: 12 }, (_, month) =>
      Buffer.from(`https://${host}.example.com/${section}/2024/${month + 1}/item?id=`),
    ),
  ),
);

export const SALES = {
  'integers-few-keys': { form: 'integers', keys: 'few' },
  'decimals-few-keys': { form: 'decimals', keys: 'few' },
  'integers-many-keys': { form: 'integers', keys: 'many' },
  'decimals-many-keys': { form: 'decimals', keys: 'many' },
  rows: { form: 'csv', keys: 'few' },
  'quoted-rows': { form: 'quoted-csv', keys: 'few' },
} satisfies Record<string, Sales>;

export type SalesKind = keyof typeof SALES;

const GENERATORS = {
  zipf: (path, sizeBytes) => writeZipfText(path, sizeBytes, SEED),
  'random-lines': (path, sizeBytes) => writeLines(path, sizeBytes, [Buffer.alloc(0)], PRINTABLE),
  'url-lines': (path, sizeBytes) => writeLines(path, sizeBytes, URL_PREFIXES, URL_SAFE),
  'one-line': (path) => writeFileSync(path, 'to be or not to be\n'),
} satisfies Record<string, (path: string, sizeBytes: number) => unknown>;

export type InputKind = keyof typeof GENERATORS | SalesKind;

function isSalesKind(kind: InputKind): kind is SalesKind {
  return kind in SALES;
}

export function generatedInput(kind: InputKind, sizeBytes: number, dir: string): Input {
  const size = sizeBytes % MIB === 0 ? `${sizeBytes / MIB}M` : `${sizeBytes}`;
  const name = sizeBytes === 0 ? kind : `${kind}-${size}`;
  const path = join(dir, `${name}.txt`);
  if (!existsSync(path)) {
    console.error(`Generating ${path}`);
    // An interrupted run must not leave a short file for the next one to trust.
    if (isSalesKind(kind)) writeSales(`${path}.partial`, SALES[kind], sizeBytes);
    else GENERATORS[kind](`${path}.partial`, sizeBytes);
    renameSync(`${path}.partial`, path);
  }
  return {
    name,
    bytes: statSync(path).size,
    files: [path],
    plainFile: path,
    controls: new Set(),
    hasEmptyWords: kind === 'random-lines',
  };
}

/** Writes lines of 100 bytes: one of `prefixes`, then random characters of `alphabet`. */
function writeLines(path: string, sizeBytes: number, prefixes: Buffer[], alphabet: string): void {
  const random = new SeededRandom(SEED);
  const characters = new Uint8Array(256).map((_, byte) => alphabet.charCodeAt((byte * alphabet.length) >> 8));
  const bits = new Int32Array((BATCH_LINES * LINE_BYTES) / Int32Array.BYTES_PER_ELEMENT);
  const batch = new Uint8Array(bits.buffer);
  const file = openSync(path, 'w');
  try {
    for (let linesLeft = Math.floor(sizeBytes / LINE_BYTES); linesLeft > 0; linesLeft -= BATCH_LINES) {
      random.fill(bits);
      for (let i = 0; i < batch.length; i++) batch[i] = characters[batch[i]!]!;
      for (let start = 0; start < batch.length; start += LINE_BYTES) {
        batch.set(prefixes[random.below(prefixes.length)]!, start);
        batch[start + LINE_BYTES - 1] = LINE_FEED;
      }
      writeFileSync(file, batch.subarray(0, Math.min(linesLeft, BATCH_LINES) * LINE_BYTES));
    }
  } finally {
    closeSync(file);
  }
}

// Surveys the user's own files, so that each peer gets its fastest query that is right for them.
//
// The peers disagree with maplejuice, and with each other, about CRs, BOMs and invalid UTF-8. Where that
// matters they read a cleaned copy. It is made before any timing, which can only favour them.

const BOM = '\xef\xbb\xbf';
const CONTROL = /[^\n\x20-\xff]/g;
const EMPTY_WORD = /^[ \n]|[ \n]{2}/;
/** How gzip, zstd, bzip2 and UTF-16 begin. */
const ENCODED_STARTS = ['\x1f\x8b', '\x28\xb5\x2f\xfd', 'BZh91AY', '\xff\xfe', '\xfe\xff'];

export async function userInput(files: string[], scratchDir: string): Promise<Input> {
  const input: Input = {
    name: files.length === 1 ? basename(files[0]!) : `${files.length} files`,
    bytes: files.reduce((sum, file) => sum + sizeOfFile(file), 0),
    files,
    plainFile: files[0]!,
    controls: new Set(),
    hasEmptyWords: false,
  };
  let needsCopy = files.length > 1;
  let needsWidening = false;
  for await (const { lines, raw } of cleanedChunks(files)) {
    needsCopy ||= lines !== raw;
    input.hasLoneCrs ||= /\r(?!\n)/.test(raw);
    needsWidening ||= !isUtf8(Buffer.from(lines, 'latin1'));
    input.hasEmptyWords ||= EMPTY_WORD.test(lines);
    for (const control of lines.match(CONTROL) ?? []) input.controls.add(control);
  }
  if (needsCopy) input.plainFile = await writeCopy(files, join(scratchDir, 'plain.txt'), 'latin1');
  if (needsWidening) input.widenedFile = await writeCopy(files, join(scratchDir, 'widened.txt'), 'utf8');
  return input;
}

function sizeOfFile(path: string): number {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile()) throw new Error(`${path} is not a file. Name each input file.`);
  return stats.size;
}

async function writeCopy(files: string[], path: string, encoding: BufferEncoding): Promise<string> {
  async function* chunks(): AsyncGenerator<string> {
    for await (const { lines } of cleanedChunks(files)) yield lines;
  }
  await writeFile(path, chunks(), encoding);
  return path;
}

/** Yields whole lines, each ended by LF, with one character for each byte. */
async function* cleanedChunks(files: string[]): AsyncGenerator<{ lines: string; raw: string }> {
  for (const file of files) {
    let isFirst = true;
    for await (const raw of wholeLineChunks(file)) {
      if (isFirst && ENCODED_STARTS.some((start) => raw.replace(/^BZh\d/, 'BZh9').startsWith(start))) {
        throw new Error(`The peers cannot read ${file}, which is compressed or UTF-16. Decode it first.`);
      }
      let lines = raw.slice(isFirst && raw.startsWith(BOM) ? BOM.length : 0).replace(/\r\n?/g, '\n');
      if (lines !== '' && !lines.endsWith('\n')) lines += '\n';
      isFirst = false;
      yield { lines, raw };
    }
  }
}

async function* wholeLineChunks(file: string): AsyncGenerator<string> {
  let rest = '';
  for await (const chunk of createReadStream(file, { encoding: 'latin1', highWaterMark: MIB })) {
    const text = rest + (chunk as string);
    // A CR at the very end may be half of a CRLF.
    const end = Math.max(text.lastIndexOf('\n'), text.slice(0, -1).lastIndexOf('\r')) + 1;
    if (end > 0) yield text.slice(0, end);
    rest = text.slice(end);
  }
  if (rest !== '') yield rest;
}
