// Small local files are uploaded in packs. A job on a cluster must still treat each as the file that it is.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { storeStatus } from '../../../src/sdfs/methods.ts';
import { gatedMaple, sharedCluster } from './shared-cluster.ts';

const linesOf = (word: string, count: number): string =>
  Array.from({ length: count }, (_, index) => `${word} ${index}\n`).join('');

const MIXED = {
  'mixed/a-unended': 'no line end',
  'mixed/b-empty': '',
  'mixed/c.gz': gzipSync('packed twice\n'),
  'mixed/d-large': linesOf('large', 30_000),
  'mixed/e-marked': '\ufeffmarked\r\n',
  'mixed/f-wide': Buffer.from('\ufeffwide café\n', 'utf16le'),
  'mixed/g-\u{1f600}': 'only\rreturns\r',
  'mixed/g-\u{1f601}': 'last',
};
/** These fill more than one pack, and each lies across several checksummed chunks of it. */
const MANY = Object.fromEntries(
  Array.from({ length: 30 }, (_, index) => [`many/${index}`, linesOf(`file${index}`, 14_000)]),
);
const { cluster, shell, ok, expectNoScratch } = sharedCluster(2, {
  ...MIXED,
  ...MANY,
  'tables/1.csv': 'name,note\na,"one\ntwo"\n',
  'tables/2.csv': `name,note\n${'b,"three\nfour"\n'.repeat(500)}`,
  'bad/1': 'k\t1\nk\t2\nk\t3\n',
  'bad/2': 'k\t4\nk\toops\n',
  'bad/3': 'k\t5\n',
  'empty/a': '',
  'empty/b': '',
  'count.sh': 'echo $(basename $mapreduce_map_input_file) $(wc -l)',
  'whole.mjs': 'export function mapleFile() {}',
  'named.mjs': 'export function maple(line, emit, { file }) { emit(file, line); }',
  'picky.mjs': `export function maple(line) { if (line.includes('oops')) throw new Error('no number'); }`,
});

async function expectSameAsHere(words: string): Promise<string> {
  const { stdout } = await ok(
    `maplejuice ${words} >there; here ${words} >local; cmp there local; head -c 1000 there`,
  );
  return stdout;
}

test.each(['', '--maples 1', '--maples 9'])(
  'each file keeps its name, ends, compression and encoding, beside a large one and a pipe %s',
  async (flags) => {
    const start = await expectSameAsHere(`run named.mjs mixed - bad ${flags} <<<piped`);
    expect(start).toContain('-\tpiped\n');
    expect(start).toContain('mixed/a-unended\tno line end\nmixed/c.gz\tpacked twice\n');
  },
);

test('files in several packs are read whole, and when they are cut', async () => {
  await expectSameAsHere('run named.mjs many');
  await expectSameAsHere('run wordcount many --maples 41');
});

test('each table has its own header, and is not cut inside quotes', async () => {
  await expectSameAsHere(`run --header --maples 5 --maple 'grep -v ^name | paste - -' tables`);
});

test('streaming runs a mapper for each file, even an empty one', async () => {
  for (const [input, expected] of [
    ['-input bad/1 -input empty -input bad/3', '1 3\n3 1\na 0\nb 0\n'],
    ['-input empty', 'a 0\nb 0\n'],
  ]) {
    const job = `maplejuice streaming -D mapreduce.job.maps=1 ${input} -output parts -file count.sh -mapper 'sh count.sh'`;
    expect((await ok(`${job}; cut -f1 parts/part-*; rm -r parts`)).stdout).toBe(expected);
  }
});

test('a failure names the file and its line, and --rerun meets it again', async () => {
  const job = 'maplejuice run picky.mjs bad --attempts 1';
  const { stderr } = await shell(job);
  expect(stderr).toContain('bad/2, bytes 0 to 11, line 2');
  const [id] = /job-\d+/.exec(stderr) as RegExpExecArray;
  expect((await shell(`${job} --rerun ${id}`)).stderr).toContain('bad/2, bytes 0 to 11, line 2');
});

test.each([
  ['sort', 'echo other >changing/new; mv changing/new changing/2', 'was replaced by another file'],
  ['whole.mjs', 'seq 100 >changing/2', 'was modified'],
])('%s fails by name if a small file changes during the upload', async (app, change, cause) => {
  // The command opens the pipe only once it has listed its inputs, and reads the files after the pipe has ended.
  const { status, stderr } = await shell(`
    rm -rf changing pipe; cp -r bad changing; mkfifo pipe
    { ${change}; } 3>pipe &
    maplejuice run ${app} pipe changing`);
  expect([status, stderr]).toEqual([1, expect.stringContaining(`changing/2 ${cause}`)]);
});

test('a list of files that is too long for the master is refused, with the way out', async () => {
  const folder = `deep/${`${'d'.repeat(200)}/`.repeat(18)}`;
  const { status, stderr } = await shell(`
    mkdir -p ${folder}; trap 'rm -r deep' EXIT
    (cd ${folder}; for name in {1..6500}; do echo x >$name; done)
    maplejuice run sort deep`);
  expect([status, stderr]).toEqual([2, expect.stringMatching(/list of 6,?500 local files .* putdir/s)]);
});

test('thirty small files are stored as two objects, which go when the job ends', async () => {
  await expectNoScratch();
  const job = ok(`maplejuice run --maple '${gatedMaple(`${cluster.folder}/gate`)} >/dev/null' many`);
  await expect
    .poll(() => cluster.running[0].call(storeStatus, {}))
    .toMatchObject({ scratch: { fileCount: 2 } });
  await cluster.spawn(['touch', 'gate']).outcome;
  await job;
  await expectNoScratch();
});
