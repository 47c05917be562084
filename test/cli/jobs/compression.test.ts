// Compressed input is read to its end, or the job fails: no part is dropped in silence.

import { brotliCompressSync, deflateSync, gzipSync, zstdCompressSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { bytes, errorOf, lines, outputOf } from './shell.ts';

/** `printf 'fig\n' | bzip2` */
const BZIP2_FIG = Buffer.from(
  '425a6839314159265359f86d1ba5000000c100001001a02000219a68334d30bc5dc914e14243e1b46e94',
  'hex',
);
/** `printf 'fig\n' | xz` */
const XZ_FIG = Buffer.from(
  'fd377a585a000004e6d6b4460200210116000000742fe5a30100036669670a00a210442a614b866000011c046f2c9cc11fb6f37d010000000004595a',
  'hex',
);
const DEFLATE_FIG = deflateSync('fig\n');
const GZIP_FIG = gzipSync('fig\n');
const ZSTD_FIG = zstdCompressSync('fig\n');
const ZSTD_SKIPPABLE_FRAME = Buffer.from('502a4d180200000001ff', 'hex');

const COUNT = 'maplejuice run wordcount data --maples 4';

function joined(...parts: Buffer[]) {
  return { data: Buffer.concat(parts) };
}

describe.each([
  ['gzip', GZIP_FIG],
  ['zstd', ZSTD_FIG],
  ['xz', XZ_FIG],
  ['deflate', DEFLATE_FIG],
  ['bzip2', BZIP2_FIG],
])('%s', (format, fig) => {
  test('files joined with cat are all read, whatever their name', async () => {
    expect(await outputOf(COUNT, joined(fig, fig, fig))).toBe('fig\t3\n');
  });

  test.each([
    ['is cut short', fig.subarray(0, -3)],
    ['is cut at the start of its second part', fig.subarray(0, 2)],
    ['has text after its end', bytes('plum plum plum\n')],
    ['has more data after zeros', Buffer.concat([Buffer.alloc(200_001), fig])],
  ])('a file that %s fails the job', async (_name, tail) => {
    expect(await errorOf(COUNT, joined(fig, tail))).toContain(`data is damaged or cut short (${format}: `);
  });
});

const PADDABLE = { 'a.gz': GZIP_FIG, 'b.bz2': BZIP2_FIG, 'c.xz': XZ_FIG, 'd.deflate': DEFLATE_FIG };

test('zeros may pad gzip, bzip2, xz and deflate', async () => {
  const files = Object.entries(PADDABLE).map(([name, fig]) => [
    name,
    Buffer.concat([fig, Buffer.alloc(500_000)]),
  ]);
  expect(await outputOf('maplejuice run wordcount *', Object.fromEntries(files))).toBe('fig\t4\n');
});

test.each(Object.entries({ ...PADDABLE, 'e.zst': ZSTD_FIG }))(
  '%s with damaged first bytes does not pass as text',
  async (name, fig) => {
    const files = { [name]: Buffer.concat([bytes('??'), fig.subarray(2)]) };
    expect(await errorOf(`maplejuice run wordcount ${name}`, files)).toContain(`${name} is damaged`);
  },
);

test.each([
  ['a.gz', GZIP_FIG, 1],
  ['b.bz2', BZIP2_FIG, 4],
  ['b.bz2', BZIP2_FIG, 9],
  ['c.xz', XZ_FIG, 5],
  ['d.deflate', DEFLATE_FIG, 4],
  ['e.zst', ZSTD_FIG, 3],
])('%s that is cut within its first bytes does not pass as text (%#)', async (name, fig, length) => {
  const files = { [name]: fig.subarray(0, length) };
  expect(await errorOf(`maplejuice run wordcount ${name}`, files)).toContain(`${name} is damaged`);
});

test('a program that is given a file gets the name of what was compressed', async () => {
  const files = { 'a.csv.xz': XZ_FIG, 'b.csv.deflate': DEFLATE_FIG, 'c.csv.gz': GZIP_FIG };
  expect(await outputOf('maplejuice run --maple basename --call file *', files)).toBe(
    'a.csv\nb.csv\nc.csv\n',
  );
});

test('mapleFile gets what xz and deflate hold, and can pass over a damaged file', async () => {
  const module = `export async function mapleFile(chunks, emit, { file }) {
    try {
      for await (const chunk of chunks) emit(file, String(chunk).trim());
    } catch (error) {
      emit(file, error.code);
    }
  }`;
  const files = { 'job.mjs': module, a: XZ_FIG, b: DEFLATE_FIG, 'c.gz': GZIP_FIG.subarray(1) };
  expect(await outputOf('maplejuice run job.mjs a b c.gz', files)).toBe('a\tfig\nb\tfig\nc.gz\tDAMAGED\n');
});

test('many zstd frames are read, among the skippable ones that pzstd writes', async () => {
  const frames = Array.from({ length: 10_000 }, () => [ZSTD_SKIPPABLE_FRAME, ZSTD_FIG]).flat();
  expect(await outputOf(COUNT, joined(...frames))).toBe('fig\t10000\n');
});

test.each(['cat', 'head -n 1'])('a cut file publishes nothing, though %s exits 0', async (maple) => {
  const files = { 'log.gz': gzipSync(lines(200_000, (index) => index)).subarray(0, -100) };
  const line = `maplejuice run --maple '${maple}' log.gz -o out || { ls -A >&2; false; }`;
  expect(await errorOf(line, files)).toMatch(
    /log.gz is damaged or cut short[^]*--task maple-1\n.*\n.* --resume\nlog.gz\n$/,
  );
});

test('compressed text may be UTF-16, or have a header', async () => {
  const files = joined(gzipSync(Buffer.from('\ufeffname\r\nżółw\r\n', 'utf16le')));
  expect(await outputOf(`${COUNT} --header`, files)).toBe('żółw\t1\n');
});

test('text that only looks like another format, or is named like one, is text', async () => {
  const texts = {
    'a.gz': 'BZh9\n',
    'b.zip': 'PK\n',
    'c.deflate': 'x^2 + y^2\n',
    'd.snappy': 'SEQ\x01hive\x01row\n',
    'e.orc': 'ORC\n',
    'f.parquet': 'PAR1\tPAR2\n',
    'g.br': 'Obj\x01caf\xc3\xa9\n',
    'h.xz': 'caf\xe9\n',
    i: 'x\x9cuf\n',
    j: 'ORCHIDS\0ROSES\n',
  };
  const files = Object.fromEntries(Object.entries(texts).map(([name, text]) => [name, bytes(text)]));
  const printed = await outputOf('maplejuice run --maple cat --juices 0 * | base64', files);
  expect(Buffer.from(printed, 'base64').toString('latin1')).toBe(Object.values(texts).join(''));
});

const HADOOP_BLOCK = bytes('\0\0\0\x04\0\0\0\x06\x04\x0cfig\n');

test.each([
  [
    'part.snappy',
    HADOOP_BLOCK,
    "compressed with Hadoop's Snappy codec. Unpack it into a pipe: <(hadoop fs -text",
  ],
  ['part.lz4', HADOOP_BLOCK, "compressed with Hadoop's LZ4 codec"],
  ['part.lzo_deflate', HADOOP_BLOCK, "compressed with Hadoop's LZO codec"],
  ['log.br', brotliCompressSync(lines(1000, String)), 'compressed with Brotli'],
  ['lzop', bytes('\x89LZO\0\r\n\x1a\n'), 'an lzop archive'],
  ['framed', bytes('\xff\x06\0\0sNaPpY'), 'compressed with Snappy'],
  ['lzma', bytes(`]\0\0\x80\0${'\xff'.repeat(8)}\0`), 'an lzma archive. Unpack it into a pipe: <(xz -dc'],
  ['lzip', bytes('LZIP\x01\x0c\0'), 'an lzip archive'],
  ['sequence', bytes('SEQ\x06\x19org.apache.hadoop.io.Text'), 'a SequenceFile'],
  ['rc', bytes('RCF\x01\0\0\0\0\x01'), 'an RCFile'],
  ['orc', bytes('ORC\n\x0b\n\x03\0\0\0'), 'an ORC file'],
  ['avro', bytes('Obj\x01\x04\x14avro.codec'), 'an Avro file'],
  ['sealed', bytes('PARE\x40\0\0\0'), 'an encrypted Parquet file. Decrypt it first'],
  ['arrow', bytes('ARROW1\0\0'), 'an Arrow file'],
])('%s is refused by name, also inside gzip', async (name, content, what) => {
  const files = { [name]: content, [`${name}.gz`]: gzipSync(content) };
  const messages = await errorOf(`maplejuice run sort ${name} || maplejuice run sort ${name}.gz`, files);
  expect(messages).toContain(`${name} is ${what}`);
  expect(messages).toContain(`What ${name}.gz holds is ${what.split('. ')[0]}.`);
});

test.each([
  ['data is a zip archive', String.raw`printf 'PK\3\4rest'`],
  ['data is UTF-32 text', String.raw`printf '\377\376\0\0a\0\0\0'`],
  ['data is a tar archive', 'tar cf - in'],
  ['What data holds is a tar archive', 'tar czf - in'],
  ['What data holds is compressed again, with gzip', 'gzip <in | gzip'],
])('refusal: %s', async (message, make) => {
  expect(await errorOf(`${make} >data; ${COUNT}`, { in: 'fig\n' })).toContain(`${message}. Unpack`);
});
