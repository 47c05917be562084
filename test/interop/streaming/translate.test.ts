import { expect, test } from 'vitest';
import { UsageError } from '../../../src/base/index.ts';
import { splitWords, translateStreaming } from '../../../src/interop/streaming/translate.ts';
import { formatDouble, parseDouble } from '../../../src/workers/programs/aggregate.ts';

function translate(words: string) {
  return translateStreaming(`${words} -input in -output out -mapper cat`.trim().split(' '), 1);
}

const COMPARATOR =
  '-D mapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator';

test.each([
  ['cut  -f1', ['cut', '-f1']],
  [`awk '{print "a b"}' "it's"`, ['awk', '{print "a b"}', "it's"]],
  [`a'b c'd ''`, ['a', 'b c', 'd']],
  [`a\\ b\tc 'open end`, ['a\\', 'b\tc', 'open end']],
])('the command %s has the words %j', (command, words) => {
  expect(splitWords(command)).toEqual(words);
});

test.each([
  ['-reducer com.example.Sum', '-reducer names the Java class com.example.Sum'],
  ['-partitioner com.example.KeyFieldBasedPartitioner', 'com.example.KeyFieldBasedPartitioner'],
  ['-inputformat org.apache.hadoop.mapred.SequenceFileInputFormat', 'SequenceFileInputFormat'],
  ['-outputformat SequenceFileOutputFormat', 'SequenceFileOutputFormat'],
  ['-D mapred.output.key.comparator.class=a.B', 'Java class a.B'],
  ['-D mapred.output.value.groupfn.class=a.B', 'mapred.output.value.groupfn.class names the Java class a.B'],
  ['-D mapred.output.compress=true -D mapred.output.compression.codec=SnappyCodec', 'SnappyCodec'],
  ['-D mapreduce.input.linerecordreader.line.maxlength=80', 'could change the result'],
  ['-D textinputformat.record.delimiter=;', 'could change the result'],
  ['-D stream.map.output=typedbytes', 'use text or keyonlytext'],
  ['-D stream.map.output.field.separator=', 'is empty'],
  ['-D mapreduce.task.timeout=soon', 'must be a whole number'],
  ['-D mapred.output.compress=yes', 'true or false'],
  ['-D alone', 'NAME=VALUE'],
  [`${COMPARATOR} -D mapred.text.key.comparator.options=-k1,x`, 'is not a range of fields'],
  ['-numReduceTasks 10001', 'from 0 to 10000'],
  ['-io rawbytes', 'not supported'],
  ['-archives env.tgz#env', 'Unpack it'],
  ['-files a#../b', 'no / in NAME'],
  ['-input hdfs://namenode/logs', 'sdfs:NAME'],
  ['-input a,,b', 'is no path'],
  ['-reducer python reduce.py', 'in quotes'],
  ['-reduce cat', 'is not an option'],
])('%s is refused', (words, message) => {
  expect(() => translate(words)).toThrow(UsageError);
  expect(() => translate(words)).toThrow(message);
});

test.each([
  'mapreduce.input.linerecordreader.line.maxlength=2147483647',
  'mapreduce.fileoutputcommitter.marksuccessfuljobs=TRUE',
  'mapreduce.job.cache.archives=',
  'stream.addenvironment=',
  'stream.reduce.output=Text',
  'mapred.input.format.class=org.apache.hadoop.mapred.TextInputFormat',
  'mapreduce.job.outputformat.class=org.apache.hadoop.mapreduce.lib.output.TextOutputFormat',
  'mapreduce.job.partitioner.class=org.apache.hadoop.mapreduce.lib.partition.HashPartitioner',
  'mapreduce.map.output.key.class=org.apache.hadoop.io.Text',
  'mapreduce.job.map.output.collector.class=org.apache.hadoop.mapred.MapTask$MapOutputBuffer',
  'mapreduce.job.output.key.comparator.class=',
])('%s restates a default, and changes nothing', (property) => {
  const withoutVariables = (words: string) => ({ ...translate(words).stage, options: undefined });
  expect(withoutVariables(`-D ${property}`)).toEqual(withoutVariables(''));
});

test('older names, later values and flags win as they do in Hadoop', () => {
  const juicesOf = (words: string) => translate(words).stage.options.juices;
  expect(juicesOf('')).toBe(1);
  expect(juicesOf('-D mapreduce.job.reduces=2 -jobconf mapred.reduce.tasks=3')).toBe(3);
  expect(juicesOf('-numReduceTasks 4 -D mapreduce.job.reduces=2')).toBe(4);
  expect(juicesOf('-numReduceTasks 4 -reducer NONE')).toBe(0);
  expect(translate('-D mapred.task.timeout=1500 -D mapreduce.map.maxattempts=2').stage.options).toMatchObject(
    {
      taskTimeout: 1.5,
      attempts: 2,
    },
  );
});

test('-input takes lists, several words and URIs', () => {
  expect(translate('-input a,b{1,2} file:///c sdfs:/d').inputs).toEqual([
    'a',
    'b{1,2}',
    '/c',
    'sdfs:/d',
    'in',
  ]);
});

test('only what has no effect gets a note', () => {
  expect(translate('-D my.own=1 -D mapreduce.job.name=x -D stream.map.input=text').notes).toEqual([]);
  expect(translate('-D mapred.text.key.comparator.options=-n').notes.join()).toContain(
    'mapred.text.key.comparator.options',
  );
  expect(translate(`${COMPARATOR} -D mapred.text.key.comparator.options=-rn`).notes.join()).toContain(
    '"-rn"',
  );
});

test.each([
  ['3', '3.0'],
  ['0.001', '0.001'],
  ['.0001', '1.0E-4'],
  ['9999999.5', '9999999.5'],
  [' -1e7d', '-1.0E7'],
  ['1.25e300', '1.25E300'],
  ['-Infinity', '-Infinity'],
])('Java writes the double %s as %s', (text, written) => {
  expect(formatDouble(parseDouble(text))).toBe(written);
});

test.each([
  ['-D mapred.job.priority=very_low', { priority: 'low' }],
  ['-D mapreduce.job.name=a\tb', { name: 'a b' }],
  [`-D mapreduce.job.name=${'x'.repeat(300)}`, { name: 'x'.repeat(200) }],
  ['-D mapreduce.map.cpu.vcores=2 -D mapreduce.reduce.cpu.vcores=3', { cpus: 3 }],
  ['-D mapreduce.job.running.map.limit=5 -D mapreduce.job.running.reduce.limit=0', { maxTasks: 5 }],
])('%s says how the job shares a cluster', (words, options) => {
  expect(translate(words)).toMatchObject({ stage: { options }, notes: [] });
});

test('a priority that is a number has no effect, and the user is told', () => {
  const { stage, notes } = translate('-D mapreduce.job.priority=7');
  expect(stage.options.priority).toBeUndefined();
  expect(notes).toEqual([expect.stringContaining('mapreduce.job.priority')]);
});
