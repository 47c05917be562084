// `streaming` against Hadoop itself: the same properties and input must give the same part files.

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inflateSync } from 'node:zlib';
import * as fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { readFolder } from './streaming/parts.ts';
import { maplejuice, start } from '../support/command.ts';
import { writeFiles } from '../support/folders.ts';
import { INTEROP_ENV } from '../support/interop-programs.ts';
import { QUICK_JVM, findSparkHome } from './spark-cluster.ts';

async function sample(line: fc.Arbitrary<string>, count = 400) {
  return (await fc.sample(line, { seed: 1, numRuns: count, unbiased: true })).join('');
}

function joined(...parts: (string | fc.Arbitrary<string>)[]) {
  return fc
    .tuple(...parts.map((part) => (typeof part === 'string' ? fc.constant(part) : part)))
    .map((all) => all.join(''));
}

const word = fc.string({ unit: fc.constantFrom(...'abZ9 é€😀\x01'), maxLength: 4 });
const integer = fc.integer({ min: -300, max: 300 }).map(String);
const decimal = fc.integer({ min: -4000, max: 4000 }).map((eighths) => String(eighths / 8));
const ending = fc.constantFrom('\n', '\r\n', '\r');
const id = fc.constantFrom('a', 'b:c', 'é', '');
const scaled = joined(integer, 'e', fc.integer({ min: -9, max: 9 }).map(String));

// Hadoop gives a key's values in no set order, so the lines that tie are equal.
const FILES = {
  words: await sample(joined(word, ending)),
  bytes: Buffer.from(await sample(joined(fc.stringMatching(/^[a\xff\xc3\xa9.]{0,4}$/), '\n')), 'latin1'),
  marked: `\ufeff${await sample(joined(word, ending), 150)}`,
  empty: '',
  fields: await sample(joined(word, '.', integer, '.', word, 'z\n')),
  ragged: await sample(
    joined(
      fc.array(word, { maxLength: 4 }).map((words) => words.join('::')),
      '\n',
    ),
  ),
  fruit: await sample(joined(fc.constantFrom('pear', 'apple', 'fig', 'yam', 'lime'), '\n')),
  decimals: await sample(joined(decimal, '\n')),
  sums: await sample(
    fc.oneof(
      joined(fc.constantFrom('LongValueSum:', 'LongValueMax:', 'LongValueMin:'), id, '\t', integer, '\n'),
      joined('DoubleValueSum:', id, '\t', decimal, '\n'),
      joined(fc.constantFrom('StringValueMax:', 'StringValueMin:', 'UniqValueCount:'), id, '\t', word, '\n'),
      joined('ValueHistogram:', id, '\t', fc.constantFrom('x', 'y', 'z\t3', 'w\tv\t2'), '\n'),
      scaled.map((number) => `DoubleValueSum:${number}\t${number}\n`),
    ),
  ),
};

const LIB = 'org.apache.hadoop.mapred.lib';
const BY_FIELDS = `mapred.partitioner.class=${LIB}.KeyFieldBasedPartitioner`;
const PARTITION = 'mapreduce.partition.keypartitioner.options';
const DOTS = 'map.output.key.field.separator=.';
const sortedBy = (options: string) => [
  `mapred.output.key.comparator.class=${LIB}.KeyFieldBasedComparator`,
  `mapreduce.partition.keycomparator.options=${options}`,
];

const JOBS = [
  { name: 'hash', input: 'words,bytes', reduces: 7, properties: ['mapred.textoutputformat.separator=,'] },
  { name: 'hash-of-text', input: 'words,bytes', reduces: 5, properties: [BY_FIELDS] },
  {
    name: 'invalid-bytes',
    input: 'bytes',
    reduces: 5,
    properties: [BY_FIELDS, DOTS, `${PARTITION}=-k2,2 -k1.2`],
  },
  {
    name: 'secondary-sort',
    input: 'fields',
    reduces: 3,
    properties: [BY_FIELDS, DOTS, 'num.key.fields.for.partition=1', ...sortedBy('-k1,1 -k2,2nr -k3')],
  },
  {
    name: 'characters',
    input: 'fields',
    reduces: 4,
    properties: [BY_FIELDS, DOTS, `${PARTITION}=-k1.2,2.1`, ...sortedBy('-r -k 1.2,1.3 -k2,2n -k1')],
  },
  {
    name: 'long-separator',
    input: 'ragged',
    reduces: 5,
    properties: [BY_FIELDS, 'map.output.key.field.separator=::', `${PARTITION}=-k2,2 -k3,4`],
  },
  { name: 'decimals', input: 'decimals', reduces: 2, properties: sortedBy('-nr') },
  { name: 'text-as-numbers', input: 'fruit', reduces: 2, properties: sortedBy('-n') },
  {
    name: 'lines',
    input: 'marked,empty,words',
    reduces: 0,
    properties: [
      `mapred.input.format.class=${LIB}.NLineInputFormat`,
      'mapreduce.input.lineinputformat.linespermap=70',
      'stream.map.input.ignoreKey=false',
    ],
  },
  { name: 'deflate', input: 'fields', reduces: 2, properties: ['mapred.output.compress=true'] },
  { name: 'aggregate', input: 'sums', reduces: 2, properties: [] },
  { name: 'splits', input: 'marked,empty,words,bytes', reduces: 0, maps: 9, properties: [] },
  {
    name: 'offsets',
    input: 'marked,words',
    reduces: 0,
    maps: 5,
    properties: ['stream.map.input.ignoreKey=false'],
  },
];

const folder = mkdtempSync(join(tmpdir(), 'mj-hadoop-'));

beforeAll(async () => {
  writeFiles(folder, FILES);
  const aggregating = ['reducer', 'combiner'].map(
    (role) => `mapred.${role}.class=${LIB}.aggregate.ValueAggregator${role[0].toUpperCase()}${role.slice(1)}`,
  );
  const jobs = JOBS.map(({ name, input, reduces, maps = 2, properties }) =>
    [
      `mapred.input.dir=${input.replace(/\w+/g, `${folder}/$&`)}`,
      `mapred.output.dir=${folder}/hadoop/${name}`,
      `hadoop.tmp.dir=${folder}/tmp`,
      `mapreduce.jobtracker.staging.root.dir=${folder}/tmp`,
      `mapred.reduce.tasks=${reduces}`,
      `maps=${maps}`,
      ...properties,
      ...(name === 'aggregate' ? aggregating : []),
    ].join('\n'),
  );
  const java = ['java', ...QUICK_JVM.split(' '), '-cp', `${findSparkHome()}/jars/*`];
  const source = join(import.meta.dirname, 'HadoopJobs.java');
  const { status, stderr } = await start([...java, source, ...jobs], { cwd: folder, env: INTEROP_ENV })
    .outcome;
  expect(status, stderr.slice(-4000)).toBe(0);
}, 200_000);

afterAll(() => rmSync(folder, { recursive: true, force: true }));

/** Two compressors need not write the same bytes. */
function filesIn(output: string) {
  return Object.entries(readFolder(output))
    .filter(([name]) => !name.endsWith('.crc'))
    .map(([name, text]) => [
      name,
      name.endsWith('.deflate') ? inflateSync(Buffer.from(text, 'latin1')).toString('latin1') : text,
    ]);
}

test.each(JOBS)('$name', async ({ name, input, reduces, maps = 2, properties }) => {
  const args = [
    ...[...properties, `mapreduce.job.maps=${maps}`].flatMap((property) =>
      property.startsWith('mapred.input.format.class=')
        ? ['-inputformat', property.split('=')[1]]
        : ['-D', property],
    ),
    ...['-input', input, '-output', `ours/${name}`, '-mapper', 'cat', '-numReduceTasks', String(reduces)],
    ...(name === 'aggregate' ? ['-reducer', 'aggregate'] : []),
  ];
  const { status, stderr } = await maplejuice(['streaming', ...args], {
    cwd: folder,
    env: { MAPLEJUICE_NODE: undefined },
  });
  expect(status, stderr).toBe(0);
  const theirs = filesIn(join(folder, 'hadoop', name));
  expect(theirs.length).toBeGreaterThan(2);
  expect(filesIn(join(folder, 'ours', name))).toEqual(theirs);
});
