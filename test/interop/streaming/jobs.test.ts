import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { inflateSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { errorOf, lines, outputOf, rerunOf, succeed } from '../../cli/jobs/shell.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { SECONDARY_SORT, SIDE_FILE_JOB, partsOf, readTree } from './parts.ts';

test('keys go to the part of their hash, with a TAB even before no value, and an empty part is a file', async () => {
  // The hashes are 128, 144592 and -1017.
  expect(await partsOf('-mapper cat -numReduceTasks 5', { in: 'the\tx\ty\r\né\na\t\nthe\n' })).toEqual([
    '',
    '\xc3\xa9\t\n',
    'the\tx\ty\nthe\t\n',
    'a\t\n',
    '',
  ]);
});

test('scripts are shipped and renamed, and run with no shell', async () => {
  const files = {
    in: 'b a\na\n',
    'src/map.sh': '#!/bin/sh\r\ntr " " "\\n" | sed "s/^/$1$(cat data)$SUFFIX/"\r\n',
    'prefix.txt': '-',
  };
  const args = `-file src/map.sh -files prefix.txt#data -mapper "src/map.sh '\\$HOME *'" -reducer 'uniq -c' -cmdenv SUFFIX=+`;
  expect(await partsOf(args, files)).toEqual(['      2 $HOME *-+a\t\n      1 $HOME *-+b\t\n']);
});

test('a secondary sort orders by some fields and partitions by others, through spills and a combiner', async () => {
  const line = (index: number) => `${index % 7}.x.${(index * 37) % 1009}.${index}`;
  const args = `${SECONDARY_SORT} -mapper cat -combiner cat -reducer cat -numReduceTasks 3 --memory 64K`;
  const parts = await partsOf(args, { in: lines(5000, line) });
  const expected = Array.from({ length: 5000 }, (_, index) => line(index).split('.'))
    .sort((a, b) => +a[0] - +b[0] || +b[2] - +a[2] || (a[3] < b[3] ? -1 : 1))
    .map((fields) => `${fields.join('.')}\t\n`);
  const partOf = (text: string) => (text.charCodeAt(0) * 31 * 31 + 46 * 31 + 120) % 3;
  expect(parts).toEqual([0, 1, 2].map((part) => expected.filter((text) => partOf(text) === part).join('')));
});

test('each separator applies at its own step', async () => {
  const args = [
    '-D stream.map.output.field.separator=, -D stream.reduce.input.field.separator==',
    '-D stream.reduce.output.field.separator=: -D stream.num.reduce.output.key.fields=2',
    "-D 'mapred.textoutputformat.separator= | ' -mapper cat -reducer cat",
  ].join(' ');
  expect(await partsOf(args, { in: 'b\tz,1:2:3:4\nb,2\na\n' })).toEqual(['a= | \nb=2 | \nb\tz=1:2 | 3:4\n']);
});

test("with no reducers there is a part for each of Hadoop's splits, the largest first", async () => {
  const files = { 'in/a': 'z\n', 'in/b': '', 'in/c': 'nine\nfour\none\nended', 'in/_skipped': 'x\n' };
  // 21 bytes make splits of 10. The line that starts at the cut stays before it.
  expect(await partsOf('-mapper cat -reducer NONE', files)).toEqual([
    'nine\t\nfour\t\none\t\n',
    'ended\t\n',
    'z\t\n',
    '',
  ]);
});

test('ignoreKey=false gives byte offsets, whatever the line ends', async () => {
  const args = '-D stream.map.input.ignoreKey=false -D mapred.reduce.tasks=0 -mapper cat';
  expect((await partsOf(args, { in: '\ufeffa\r\nb\rc\n\ndd\r\neee' })).join('')).toBe(
    '0\ta\n6\tb\n8\tc\n10\t\n11\tdd\n15\teee\n',
  );
});

test('aggregate has every function, and writes numbers as Java does', async () => {
  const input = [
    ...[
      'LongValueSum:n\t9223372036854775807',
      'LongValueSum:n\t+2',
      'LongValueMax:m\t-3',
      'LongValueMax:m\t-20',
    ],
    ...['LongValueMin:m\t5', 'LongValueMin:m\t10', 'DoubleValueSum:d\t1e7', 'DoubleValueSum:d\t2.5'],
    ...['StringValueMax:s\tb', 'StringValueMax:s\tab', 'StringValueMin:s:t\tb', 'StringValueMin:s:t\tab'],
    ...['UniqValueCount:u\tx', 'UniqValueCount:u\ty', 'UniqValueCount:u\tx'],
    ...['ValueHistogram:h\tx', 'ValueHistogram:h\ty\t4', 'ValueHistogram:h\tx'],
  ];
  expect(await partsOf('-mapper cat -reducer aggregate', { in: input.join('\n') })).toEqual([
    'd\t1.00000025E7\nm\t-3\nm\t5\nn\t-9223372036854775807\ns\tb\ns:t\tab\nu\t2\nh\t2\t2\t4\t4\t3.0\t1.0\n',
  ]);
  expect(
    await errorOf('maplejuice streaming -input in -output out -mapper cat -reducer aggregate', {
      in: 'LongValueSum:n\t1.5',
    }),
  ).toContain('Cannot aggregate the key "LongValueSum:n": "1.5" is not a whole number');
});

test('aggregate groups and partitions keys by their bytes, also if they are not UTF-8', async () => {
  const input =
    'LongValueSum:\xe8\t1\nLongValueSum:\xe9\t2\nLongValueSum:\xea\t4\nStringValueMax:\xc3\xa9\t\xc3\xa8\n';
  const job = '-mapper cat -reducer aggregate -numReduceTasks 2';
  // Of two parts, a key's is chosen by whether the sum of its bytes is odd.
  expect(await partsOf(job, { in: Buffer.from(input, 'latin1') })).toEqual([
    '\xef\xbf\xbd\t2\n',
    '\xef\xbf\xbd\t1\n\xef\xbf\xbd\t4\n\xc3\xa9\t\xc3\xa8\n',
  ]);
});

test('programs see the properties, their file and their task', async () => {
  const folder = temporaryFolder({
    'logs/a.txt': 'a\n',
    'logs/b.txt': 'b\n',
    'logs/c.csv': 'c\n',
    more: 'd\n',
  });
  const names =
    'my_own_x mapreduce_map_input_file map_input_file mapreduce_task_partition mapreduce_job_id mapred_job_name';
  const { stdout, stderr } = await succeed(
    `maplejuice streaming -Dmy.own-x={task} -jobconf mapreduce.job.name=n -D mapreduce.map.memory.mb=4096 \\
      -input 'logs/{a,b}.t?t,more' -output new/out/ -mapper 'printenv ${names}' -numReduceTasks 0 &&
     LC_ALL=C ls new/out && cat new/out/part-00001`,
    folder,
  );
  const file = `file:${folder}/logs/b.txt`;
  expect(stdout.replace(/job_\d+_0001/, 'JOB').split(/\t?\n/)).toEqual([
    ...['_SUCCESS', 'part-00000', 'part-00001', 'part-00002'],
    ...['{task}', file, file, '1', 'JOB', 'n', ''],
  ]);
  expect(stderr).toContain('No effect on this job, but passed to its programs: mapreduce.map.memory.mb.');
});

test('gzip parts can be the next input, and -lazyOutput leaves out the empty ones', async () => {
  const gzip =
    '-D mapred.output.compress=true -D mapred.output.compression.codec=org.apache.hadoop.io.compress.GzipCodec';
  const script = `export LC_ALL=C
    maplejuice streaming ${gzip} -input in -output all -mapper cat -numReduceTasks 2 && gzip -t all/*.gz && ls all &&
    maplejuice streaming -input all -output lazy -inputformat KeyValueTextInputFormat -numReduceTasks 3 -lazyOutput &&
    ls lazy && cat lazy/*`;
  expect(await outputOf(script, { in: 'a\t1\n' })).toBe(
    '_SUCCESS\npart-00000.gz\npart-00001.gz\n_SUCCESS\npart-00002\na\t1\n',
  );
});

test('-n keeps equal keys together, also those that are no numbers', async () => {
  const args = `-D mapred.output.key.comparator.class=KeyFieldBasedComparator -D mapred.text.key.comparator.options=-n`;
  const files = { in: 'pear\napple\n7\n07\npear\napple\n7\n' };
  expect(await partsOf(`${args} -mapper cat -reducer uniq`, files)).toEqual(['apple\t\npear\t\n07\t\n7\t\n']);
});

test.each([
  ['-D stream.reduce.output=keyonlytext', 'a\t\nb\t2\nb\t1\n'],
  ['-D stream.reduce.input=keyonlytext -D stream.reduce.output=keyonlytext', 'a\nb\nb\n'],
  ['-D stream.map.output=keyonlytext -numReduceTasks 0', 'b\t2\na\nb\t1\n'],
  ['-D stream.map.output=keyonlytext -D stream.reduce.input=keyonlytext', 'a\t\nb\t1\nb\t2\n'],
  ['-io keyonlytext', '0\n4\n6\n'],
  ['-io keyonlytext -inputformat KeyValueTextInputFormat -combiner uniq', 'a\nb\n'],
  ['-D stream.map.input.ignoreKey=true -inputformat KeyValueTextInputFormat', '\t\n1\t\n2\t\n'],
])('%s', async (args, part) => {
  const job = `${args} -D mapreduce.job.maps=1 -mapper cat -reducer cat`;
  expect(await partsOf(job, { in: 'b\t2\na\nb\t1\n' })).toEqual([part]);
});

test('each phase has its own variables, and -cmdenv wins over them', async () => {
  const args = String.raw`-D mapreduce.map.env=A=list,B=list,C=list -D 'mapreduce.map.env.B=$C,{task}' -cmdenv C=cmd \
    -D mapred.child.env=A=child -D mapreduce.reduce.env.D=reduce -D mapreduce.job.maps=1 \
    -mapper 'sh -c "echo $A $B $C $D."' -reducer 'sh -c "cat; echo $A $B $C $D."'`;
  expect(await partsOf(args, { in: 'x\n' })).toEqual(['list cmd,{task} cmd .\t\nchild cmd reduce.\t\n']);
});

const TELL_SPLIT = `-reducer NONE -mapper 'sh -c "echo $(basename $map_input_file) $mapreduce_map_input_start $mapreduce_map_input_length $(cat)"'`;

test("a mapper runs for each split, even one with no lines, and is told Hadoop's bounds of it", async () => {
  expect(await partsOf(TELL_SPLIT, { 'in/a': 'one\nlongest\n', 'in/empty': '' })).toEqual([
    'a 0 6 one longest\t\n',
    'a 6 6\t\n',
    'empty 0 0\t\n',
  ]);
});

test('NLineInputFormat gives each mapper so many lines, after their offsets', async () => {
  const args = `-inputformat org.apache.hadoop.mapred.lib.NLineInputFormat ${TELL_SPLIT}`;
  const files = { 'in/a': 'a\r\nb\rccc\ndddd\ne', 'in/empty': '' };
  expect(await partsOf(`${args} -D mapreduce.input.lineinputformat.linespermap=2`, files)).toEqual([
    'a 4 9 5 ccc 9 dddd\t\n',
    'a 0 4 0 a 3 b\t\n',
    'a 13 1 14 e\t\n',
  ]);
  expect(await partsOf(args, files)).toHaveLength(5);
  const line = `maplejuice streaming -input in -output out ${args}`;
  expect(await errorOf(line, { in: '\n'.repeat(100_001) })).toContain(
    'Raise mapreduce.input.lineinputformat',
  );
});

test('side files land in the output, from the attempts that count', async () => {
  const folder = temporaryFolder(SIDE_FILE_JOB.files);
  await succeed(`maplejuice streaming ${SIDE_FILE_JOB.args} -input sides -output out`, folder);
  expect(readTree(join(folder, 'out'))).toEqual(SIDE_FILE_JOB.output);
});

test.each([
  ['same', 'Two tasks wrote different side files named "same"'],
  ['part-00000', 'a name that the job itself uses'],
])('side files that are all named %s fail the job', async (name, message) => {
  const line = `maplejuice streaming -input in -output out -mapper 'sh -c "cat >$mapreduce_task_output_dir/${name}"'`;
  expect(await errorOf(`${line} || { test ! -e out && exit 1; }`, { 'in/a': 'a', 'in/b': 'b' })).toContain(
    message,
  );
});

test('compress=true alone makes each part one zlib stream, which can be the next input', async () => {
  const text = lines(60_000, (index) => `${String(index).padStart(90, '0')}\t`);
  const folder = temporaryFolder({ in: text });
  const job = 'maplejuice streaming -D mapreduce.output.fileoutputformat.compress=true -mapper cat';
  await succeed(`${job} -input in -output out && maplejuice run sort out | cmp - in`, folder);
  expect(inflateSync(readFileSync(join(folder, 'out/part-00000.deflate'))).toString() === text).toBe(true);
});

test('an empty input still gives every part', async () => {
  expect(await partsOf("-mapper cat -reducer 'wc -l' -numReduceTasks 2", { in: '' })).toEqual(['', '']);
});

test('a failed job exits with 1, leaves no output, and says how to rerun its task', async () => {
  const folder = temporaryFolder({ in: 'a\n' });
  const job = "maplejuice streaming -D mapreduce.job.maps=1 -input in -output out -mapper 'grep z'";
  const message = await errorOf(job, folder);
  expect(message).toContain('add -D stream.non.zero.exit.is.failure=false');
  expect(existsSync(join(folder, 'out'))).toBe(false);
  expect(await outputOf(`${rerunOf(message)} --print-input`, folder)).toBe('a\n');
  await succeed(`${job} -D stream.non.zero.exit.is.failure=false`, folder);
});

test.each([
  ['-input in -output taken -mapper cat', 4, 'taken already exists'],
  ["-input in -input 'no*' -output out -mapper cat", 5, 'The input no* does not exist'],
  ['-input in -output out -mapper cat -files absent', 1, 'Cannot ship absent'],
  ['-input in -output out -mapper absent', 1, 'There is no program absent'],
])('%s exits with %i', async (args, status, message) => {
  expect(await errorOf(`maplejuice streaming ${args}`, { in: 'a\n', 'taken/x': '' }, status)).toContain(
    message,
  );
});
