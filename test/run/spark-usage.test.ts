// What `run --engine spark` does without a Spark. test/interop runs it on one.

import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startMaplejuice } from '../support/command.ts';
import { temporaryFolder } from '../support/folders.ts';
import { isRunning, waitFor } from '../support/waiting.ts';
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
  ['in --engine spark -o in', 'already exists'],
  ['absent --engine spark', 'Cannot read absent'],
  ['sdfs:in --engine spark', 'Spark cannot read or write sdfs:in'],
  ['- --engine spark', 'cannot read a pipe'],
])('%s is refused', async (args, message) => {
  expect(await usageErrorOf(`${RUN} ${args}`, { in: 'a\n' })).toContain(message);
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
