import { closeSync, globSync, openSync, rmSync, statSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { deflateSync, gzipSync, zstdCompressSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import type { JobTotals } from '../../../src/jobs/methods.ts';
import { BLOCK_BYTES } from '../../../src/sdfs/blocks/methods.ts';
import { bytes, lines } from '../../cli/jobs/shell.ts';
import { maplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { sharedCluster } from './shared-cluster.ts';

const { cluster, errorOf, expectAsLocally } = sharedCluster(3);

/** Lines of 1,000 bytes, a little over a block in all. */
const ROW_COUNT = 17_500;
const rows = (lineEnd = '\n') =>
  lines(ROW_COUNT, (index) => `w${index % 97} ${index} `.padEnd(1000 - lineEnd.length, 'x')).replaceAll(
    '\n',
    lineEnd,
  );

/** With one replica, most tasks must fetch most of their input. */
async function store(cwd: string, name: string, replicas = 1) {
  await cluster.ok(['put', 'in', name, '--replicas', String(replicas)], { cwd });
  return `sdfs:${name}`;
}

async function expectStoredAsLocally(args: string[], cwd: string, input: string): Promise<JobTotals> {
  const [local, remote] = await Promise.all([
    maplejuice(['run', ...args, 'in'], { cwd, env: { MAPLEJUICE_NODE: undefined } }),
    cluster.ok(['run', ...args, input], { cwd }),
  ]);
  expect(local.status, local.stderr).toBe(0);
  expect(remote.bytes.equals(local.bytes)).toBe(true);
  const { id } = (await cluster.json<{ id: string }[]>(['jobs'])).at(-1)!;
  return (await cluster.json<{ totals: JobTotals }>(['job', id])).totals;
}

test('small files of every format, and thousands of them, are read as locally', async () => {
  const cwd = temporaryFolder({
    'in/bom': bytes('\xef\xbb\xbffig\nfig\n'),
    'in/utf16': Buffer.from('\ufefffig żółw\r\n', 'utf16le'),
    'in/latin': bytes('caf\xe9\rcaf\xe8'),
    'in/joined.gz': Buffer.concat([gzipSync('pear\n'), gzipSync('\ufeffplum\n')]),
    'in/a b.zst': zstdCompressSync('lime\n'),
    'in/part.deflate': deflateSync('kiwi\n'),
    'in/sum.deflate': 'x^2\n',
    'in/empty': '',
    ...Object.fromEntries(Array.from({ length: 3000 }, (_, index) => [`in/many/${index}`, `n${index} fig`])),
  });
  await expectAsLocally(['wordcount', 'in', '--maples', '1'], cwd);
  await expectAsLocally(['sort', 'in', '--encoding', 'latin1', '--maples', '3', '--juices', '3'], cwd);
});

test('every split of a file of two blocks gets its lines and its header', async () => {
  const module = `export const maple = (line, emit, { header }) => emit(header + line.split(' ', 2).join(' '), line.length);`;
  const cwd = temporaryFolder({ in: `\ufeffname,size\r\n${rows('\r\n')}`, 'job.mjs': module });
  const input = await store(cwd, 'crlf');
  const totals = await expectStoredAsLocally(
    ['job.mjs', '--header', '--maples', '5', '--juices', '3'],
    cwd,
    input,
  );
  expect(totals.localInputBytes + totals.remoteInputBytes).toBe(statSync(join(cwd, 'in')).size);
  await expectStoredAsLocally(['--maple', 'cksum', '--no-split', '--call', 'stdin'], cwd, input);
  await expectStoredAsLocally(
    ['wordcount', '--partitioner', 'hash', '--juices', '3', '--maples', '4'],
    cwd,
    input,
  );
});

test.each([
  ['gzip', () => gzipSync(rows(), { level: 0 })],
  ['UTF-16', () => Buffer.from(`\ufeff${rows().slice(0, 9_000_000)}`, 'utf16le')],
])('%s that spans blocks is read whole', async (name, make) => {
  const cwd = temporaryFolder({ in: make() });
  expect(statSync(join(cwd, 'in')).size).toBeGreaterThan(BLOCK_BYTES);
  await expectStoredAsLocally(['--maple', 'cksum', '--maples', '3'], cwd, await store(cwd, name));
});

test('a line of 64 MiB crosses blocks and splits intact', async () => {
  const cwd = temporaryFolder({ in: `first\n${'x'.repeat(64 * MIB)}\nlast\n` });
  await expectStoredAsLocally(
    ['--maple', 'cksum', '--maples', '3', '--juices', '0'],
    cwd,
    await store(cwd, 'long'),
  );
});

test("a module's failure in a late split has the file's line number", async () => {
  const module = `export function maple(line) { if (line.includes(' 17400 ')) throw new Error('bad row'); }`;
  const input = await store(temporaryFolder({ in: rows() }), 'numbered');
  expect(await errorOf(['job.mjs', input, '--maples', '4'], { 'job.mjs': module })).toMatch(/\b17,?401\b/);
});

test.each([
  ['cut.gz', gzipSync(lines(1000, String)).subarray(0, -10), /cut\.gz is damaged or cut short/],
  ['pack.zip', bytes('PK\x03\x04rest'), /pack\.zip is a zip archive/],
  [
    'part.snappy',
    bytes('\0\0\0\x04\0\0\0\x06\x04\x0cfig\n'),
    /part\.snappy is compressed with Hadoop's Snappy/,
  ],
  ['headless.gz', gzipSync(lines(1000, String)).subarray(2), /headless\.gz is damaged or cut short/],
])('%s fails the job by name', async (name, content, message) => {
  await cluster.ok(['put', '-', name], { input: content });
  expect(await errorOf(['--maple', 'cat', '--maples', '3', `sdfs:${name}`])).toMatch(message);
});

test('a replica that is rotten or gone is passed over', async () => {
  const replicasOf = ({ dataFolder }: { dataFolder: string }) =>
    globSync(join(dataFolder, 'blocks/files/*/*'));
  const before = new Set(cluster.nodes.flatMap(replicasOf));
  const cwd = temporaryFolder({ in: rows() });
  const input = await store(cwd, 'rotten', 3);
  const sound = await expectStoredAsLocally(['wordcount', '--maples', '3'], cwd, input);
  expect(sound).toMatchObject({ localInputBytes: ROW_COUNT * 1000, remoteInputBytes: 0 });

  const [rotten = [], gone = []] = cluster.nodes.map((node) =>
    replicasOf(node).filter((path) => !before.has(path)),
  );
  for (const path of rotten) {
    const descriptor = openSync(path, 'r+');
    for (let at = 100_000; at < statSync(path).size; at += 500_000) writeSync(descriptor, '?', at);
    closeSync(descriptor);
  }
  for (const path of gone) rmSync(path);
  const damaged = await expectStoredAsLocally(['wordcount', '--maples', '3', '--no-speculation'], cwd, input);
  expect(damaged.remoteInputBytes).toBeGreaterThan(0);
});
