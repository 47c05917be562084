// What `run --engine spark` does without a Spark. test/interop runs it on one.

import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startMaplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { errorOf, usageErrorOf } from './shell.ts';

const RUN = 'SPARK_HOME=. maplejuice run wordcount';

function withSparkSubmit(script: string): string {
  const folder = temporaryFolder({ in: 'a\n', 'bin/spark-submit': `#!/bin/sh\n${script}\n` });
  chmodSync(join(folder, 'bin/spark-submit'), 0o755);
  return folder;
}

test.each([
  ['in --engine spark', 'Cannot start bin/spark-submit'],
  ['in --spark-master local', 'Add --engine spark'],
  ['in --engine spark --node vm1', '--node is for'],
  ['in --engine spark --max-tasks 2', '--max-tasks is for'],
  ['in --engine spark --priority high', '--priority is for'],
  ['in --engine spark --after 7', '--after is for'],
  ['in --engine spark -o in', 'already exists'],
  ['in --engine spark -o hdfs://vm1/out/ --shards 2', 'need a local output'],
  ['absent --engine spark', 'Cannot read absent'],
  ['sdfs:in --engine spark', 'Spark cannot read or write sdfs:in'],
  ['- --engine spark', 'cannot read a pipe'],
  ['<(cat in) --engine spark', 'cannot read a pipe'],
  ['file:///absent --engine spark', 'Cannot read /absent'],
  [
    'in --engine spark --spark-conf spark.submit.deployMode=cluster',
    '--spark-conf sets spark.submit.deployMode to cluster',
  ],
])('%s is refused', async (args, message) => {
  expect(await usageErrorOf(`${RUN} ${args}`, { in: 'a\n' })).toContain(message);
});

test.each([
  [`--maple cat --juice 'uniq -c'`, 'Pass --partitioner range'],
  [`--maple cat --combine 'uniq -c' --juices 2`, 'Pass --partitioner range'],
  [`--maple cat --juice 'uniq -c' --juices 1`, 'Cannot start bin/spark-submit'],
  ['--maple cat --juice sum', 'Cannot start bin/spark-submit'],
  ['reverse-links', 'Cannot start bin/spark-submit'],
])('the hash partitioner is refused only where it could change the result: %s', async (job, message) => {
  const line = `SPARK_HOME=. maplejuice run ${job} in --partitioner hash --engine spark`;
  expect(await usageErrorOf(line, { in: 'a\n' })).toContain(message);
});

test("a module's maxTasks is refused", async () => {
  const files = { in: 'a\n', 'm.mjs': 'export const options = { maxTasks: 2 }; export function maple() {}' };
  expect(await usageErrorOf('SPARK_HOME=. maplejuice run m.mjs in --engine spark', files)).toContain(
    'option maxTasks is for',
  );
});

test('--name and --cpus reach spark-submit', async () => {
  const folder = withSparkSubmit('echo "$@"; exit 1');
  expect(await errorOf(`${RUN} in --engine spark --name nightly --cpus 2`, folder)).toMatch(
    /--name nightly .*--conf spark.task.cpus=2 /,
  );
});

test('a file of a kind that jobs refuse is named before Spark starts', async () => {
  const files = { 'in/part.snappy': Buffer.from([0, 0, 0, 2, 0, 0, 0, 4, 2, 4, 97, 10]) };
  expect(await errorOf(`${RUN} in --engine spark`, files)).toContain(
    "in/part.snappy is compressed with Hadoop's Snappy",
  );
});

test('cluster mode in spark-defaults.conf is refused, unless the command overrides it', async () => {
  const files = {
    in: 'a\n',
    'conf/spark-defaults.conf': '#spark.submit.deployMode client\n spark.submit.deployMode\tcluster\n',
  };
  expect(await usageErrorOf(`${RUN} in --engine spark`, files)).toContain(
    'spark-defaults.conf sets spark.submit.deployMode to cluster',
  );
  const overridden = `${RUN} in --engine spark --spark-conf spark.submit.deployMode=client`;
  expect(await usageErrorOf(overridden, files)).toContain('Cannot start bin/spark-submit');
});

test('a Spark that is too old is refused by its version', async () => {
  const folder = withSparkSubmit(`echo '__version__ = "3.3.2"' >pyspark.py
    shift $(($# - 2)); PYTHONPATH=. exec python3 -B "$@"`);
  expect(await usageErrorOf(`${RUN} in --engine spark`, folder)).toContain(
    'This is Spark 3.3.2, and MapleJuice needs 3.4 or later',
  );
});

test("Spark's own failure is shown without its stack", async () => {
  const folder = withSparkSubmit('echo "No FileSystem for scheme $2"; echo "\tat org.apache.Frame"; exit 1');
  expect(await errorOf(`${RUN} in --engine spark --spark-master s3`, folder)).toMatch(
    /No FileSystem for scheme s3\n$/,
  );
});

test('Ctrl-C ends spark-submit', async () => {
  const cwd = withSparkSubmit('echo $$ >draft; mv draft pid; exec sleep 600');
  const { child, outcome } = startMaplejuice(['run', 'wordcount', 'in', '--engine', 'spark'], {
    cwd,
    env: { SPARK_HOME: cwd },
  });
  await waitFor(() => existsSync(join(cwd, 'pid')));
  child.kill('SIGINT');
  expect((await outcome).signal).toBe('SIGINT');
  expect(isRunning(Number(readFileSync(join(cwd, 'pid'), 'utf8')))).toBe(false);
});
