// The decoders, held against the compressors, however the bytes are cut into chunks.

import { execFileSync } from 'node:child_process';
import { deflateSync } from 'node:zlib';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { decode } from '../../../src/workers/formats/decode.ts';
import type { Compression } from '../../../src/workers/task.ts';

/** Hadoop 3.4's BZip2Codec on 20,000 times "the same line again". Its one block is randomised. */
const RANDOMISED_BZIP2 = `
  QlpoOTFBWSZTWV3CGcyC+HVRgAAYYABn554AYBHfH0SqgUqQCgBVFBRSlBRVUJQiIUVUlUEgkSiKYTTQGmIUwmmgNMQphNNAaYhTCaaA
  0xBNSqIyeppiMgUlKIANPUPuBUeMQJsmyWyRI2pI2lbJLaRLYIm0jZFTYFNqpG0iNiQtibCVbJTYkraFsBNlK2psE2QjaEjaSTagpsgm
  xKNqkq2EltEBsSjYQG1IWwFW0ok4FUq4xBVsmxSNgrZSJW0WyUNkpG0QbUhsUqtoqW1EtklsibSJsQtiUNoqbLYK2RtWxDZbVbCm1bFC
  tkUtgG1CtqhK2hUDaJFNlUm1VtRBsVVDYkI2pCbEQ2Kk2BI2VFNkbKU2KbKDbMNotiFbSKbJtVBsCrYSm0VVNoKbVspBNoVFWxQptJAt
  ihtJVtElsSJtEQ2lE2qSbUlsRGyGyK2qhshNopbKVNltDaRNoRtVEtpIWyhbSKbImygGwVLaQm0UtqiS2QlOkLsK/qlyQRxqQbRDaUhb
  ClWxEragtiSW1KGyIrYlW0VBsVQ2klbSDZK2kjaCbKqbFLZCtiG1FbSNqhtSDZEDZSU2kptCKNhRNkCNkCbUVS7KJXziNqENkVNpTYpQ
  2RFNlJRbUhVsSVbUFbRW0BtVKbIo2Ctq2VsobErZUW0LZEWxK2pBtCLaoDYoNqJGypRbUKVsBWwbQFtVKLuSVOspNqUBsqiNpSFtIm0i
  bRINopU2iLYBtEm0VtSm0pW1KTYjZFbUpsKbC2W0DZJsI2Im1SLai2orapDahBsSpsBG1UbBSNhbKlG0AtpKRsRK9aHUrwDlKinbFRbQ
  jaCVsoJshtCo2CWwlBtJDYJNkFtKomyptEmypbQq2FW0jZWzaEbFbUGxFbSbKJtJTZDaoWxUtgLYlsgtkVsitiqtiKLYAm1FNpVRsqSN
  pSG1Co7VQTrIQmypNooTaKhtEW0C2qi2UDaqFbFVWxRVtCbBS2gq2RtEbQobJFbSq2KTYVtRbRtDYoLYQ2STatiqmykptEptRQ2CjaSD
  YJLaLZSKtqrYqo2UiruiKdaltJBNkLZSS2CI2DaUGxFWxA2VKm1BVsSRsA2pTaSWyJtBtCkbFtRbFDaqKbJQbQhWyFbRCrYhWypSNlSb
  UBNgFd4O1RxR0FE6yhNoEbEpsQpsiFtIm0QtqSraqSpsVC2QTZUm0BsCbEbBU2om1VRtSbUo2IbRNkNhspbSrZCtlS2GwibUtkqbJJsT
  aKNiVsQq2JJsoNqkNqJbFE2FU2glbCoWyKheiCPeIKbClbUmykTagVsoQ2iktlFK2RbVJsGxW1JbE2CbFWwA2JbDZJLZRWyJbJstpGy2
  K2qNpGyo2oG0VNkRsiTYVTaEptSqrZC2BG1VUmyRJskI2oVTiHrQ5VckIl8aI2QRsFRtKpbKG0U2S2UbJVTYEtlGw2hsg2ItrYpbVbQ2
  NqlW0TZFbFsJsVsSNpK2VS2RStkKtgC2qoWyQm0pKtoUbATYEWyilXOEpdNRWwJtUTZSU2pSFtETalLZEbSJWykJtKg2kDYUGxQm1Qtk
  q2LYlsU2SrYmxbSlbETZSbKW1RNiENgtilTZI2JBtRVLahbUSNpGyCjapFcUakwn3KJXjVSk2SbATZElNiUTZKibCraoU2kW0gti2Ktp
  NrMFbULa2KbIraRsLYbKg2hRtUjaWwo2lDYg2KqtiC2UFW1CVsqVNqClsRDZRNqkpypQXzoVVsRDaCthNrYEVsQqNlJsgqtpCbBUtgls
  lbVS2BbVU2FG1FtLaiNoobQW0UbKKthJbUhsErYpK2Sk2AmykG0G0FsFsgTaVVtSDaS2KQNiUrij3BUcaUVtJJtEpsRS2BUbSUhtCI2p
  IbUqW0BsUNihNhNqTYrYKNiQ2qG1LbaJbKq2CNqK2iqhsBbFS2lJG0SW0qbShtJE2UtpVVS2EbQk2hIbSVWxFK2CDYKtqCtkRbBFtFJb
  CbQtkVNobJG0qbSRtUtkU2EG1VVtIrZDYkTaQtkJsQTalW0oWxUTZKQbKhNpRDaqA4pA8sFI2kRbQVbARtUlbRBGypU2ihsURbBsSW1E
  WwpWyCtlSa1tEbKDZK2ilbFTZEbJBtCm0iWxCbBW1NhJtVFTYKG0UTYqJsCjaglslbKEnoBK96BLYi2VbSIm0SG1CtkoLZSJsqSm0A2S
  bC2US2oLaNipbBbSqNpGyhWyS2iVWxTaQNqGxK2glbRU2FRtFbVItioE/xdyRThQkF3CGcw=`;

function through(command: string, flags: string[], input: Uint8Array | string): Buffer {
  return execFileSync(command, flags, { input, maxBuffer: Infinity });
}

const COMPRESSORS = {
  bzip2: (plain: Uint8Array) => through('bzip2', ['-1'], plain),
  xz: (plain: Uint8Array) => through('xz', ['-0'], plain),
  deflate: (plain: Uint8Array) => deflateSync(plain),
};
const FORMATS = Object.keys(COMPRESSORS) as (keyof typeof COMPRESSORS)[];

function chunksOf(compression: Compression, packed: Buffer, chunkBytes = 65_536) {
  const chunks = Array.from({ length: Math.ceil(packed.length / chunkBytes) }, (_, index) =>
    packed.subarray(index * chunkBytes, (index + 1) * chunkBytes),
  );
  const file = { name: 'data', path: '', sizeBytes: packed.length, textStart: 0, isSplittable: false };
  return decode({ ...file, compression }, chunks, true) as AsyncGenerator<Buffer>;
}

async function unpack(compression: Compression, packed: Buffer, chunkBytes?: number): Promise<Buffer> {
  return Buffer.concat(await Array.fromAsync(chunksOf(compression, packed, chunkBytes)));
}

/** Runs of equal bytes, about the lengths at which bzip2 changes their form. The dot keeps out byte order marks. */
const plain = fc
  .array(fc.tuple(fc.nat(255), fc.constantFrom(1, 1, 1, 3, 4, 5, 255, 259, 260, 70_000)), { maxLength: 40 })
  .map((runs) =>
    Buffer.concat([Buffer.from('.'), ...runs.map(([byte, count]) => Buffer.alloc(count, byte))]),
  );

test.each(FORMATS)('joined %s streams give what was compressed', async (format) => {
  const property = fc.asyncProperty(
    fc.array(plain, { minLength: 1, maxLength: 3 }),
    fc.constantFrom(1, 7, 65_536),
    async (parts, chunkBytes) => {
      const unpacked = await unpack(format, Buffer.concat(parts.map(COMPRESSORS[format])), chunkBytes);
      expect(unpacked.equals(Buffer.concat(parts))).toBe(true);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 25 });
});

test.each(FORMATS)('%s of many blocks and every byte value is read', async (format) => {
  const text = Buffer.from(Array.from({ length: 350_000 }, (_, index) => (index * index) % 65_521));
  expect((await unpack(format, COMPRESSORS[format](text))).equals(text)).toBe(true);
});

test.each(FORMATS)(
  '%s that is cut anywhere is damaged, and a flipped bit gives no other text',
  async (format) => {
    const text = Buffer.from('pear fig plum fig fig\n');
    const packed = COMPRESSORS[format](text);
    for (let at = 1; at < packed.length; at++) {
      await expect(unpack(format, packed.subarray(0, at))).rejects.toThrow('is damaged or cut short');
      const flipped = Buffer.from(packed).fill(packed[at]! ^ (1 << (at % 8)), at, at + 1);
      const outcome = await unpack(format, flipped).then(String, ({ code }) => code);
      expect([String(text), 'DAMAGED']).toContain(outcome);
    }
  },
);

test.each(FORMATS)('%s gives a great expansion in small chunks', async (format) => {
  const lengths = await Array.fromAsync(
    chunksOf(format, COMPRESSORS[format](Buffer.alloc(8e6, 'a'))),
    (chunk) => chunk.length,
  );
  expect(Math.max(...lengths)).toBeLessThan(1e6);
});

test("Hadoop's randomised bzip2 blocks are read", async () => {
  const unpacked = await unpack('bzip2', Buffer.from(RANDOMISED_BZIP2, 'base64'));
  expect(unpacked.equals(Buffer.from('the same line again\n'.repeat(20_000)))).toBe(true);
});

test('xz streams with any CRC or none, and with padding between them, are read', async () => {
  const streams = ['none', 'crc32', 'crc64'].flatMap((check) => [
    through('xz', ['-0', '-C', check], `${check}\n`),
    Buffer.alloc(8),
  ]);
  expect(String(await unpack('xz', Buffer.concat(streams)))).toBe('none\ncrc32\ncrc64\n');
});

test.each([
  ['--check=sha256', 'uses a SHA-256 check'],
  ['--lzma2=dict=96MiB,mf=hc3', 'has a dictionary of more than 64 MiB'],
])('xz %s is refused for what it is', async (flag, cause) => {
  await expect(unpack('xz', through('xz', [flag], 'fig\n'))).rejects.toThrow(
    new RegExp(`^data ${cause}.*xz -dc`),
  );
});

test('an xz file that was left half read does not hold up the next', async () => {
  await chunksOf('xz', COMPRESSORS.xz(Buffer.alloc(1e6, 'a'))).next();
  expect(String(await unpack('xz', COMPRESSORS.xz(Buffer.from('fig\n'))))).toBe('fig\n');
});
