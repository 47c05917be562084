// Which stored inputs and programs count as the same on a cluster.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { clusterForFile } from '../../support/cluster.ts';

const cluster = clusterForFile(1);

async function store(command: 'put' | 'append', name: string, text: string): Promise<void> {
  await cluster.ok([command, '-', name, ...(command === 'put' ? ['--force'] : [])], { input: text });
}

/** Returns the result, and the inputs that were mapped. */
async function runIncremental(args: string[]): Promise<[string, string]> {
  const log = join(cluster.folder, 'log');
  writeFileSync(log, '');
  const { stdout } = await cluster.ok(['run', ...args, '--env', `LOG=${log}`, '--incremental']);
  return [stdout, readFileSync(log, 'utf8').trim().split('\n').sort().join()];
}

test('a stored file is mapped again after it is appended to, replaced, restored, copied over or renamed', async () => {
  const run = () => runIncremental(['--maple', 'echo $MAPLEJUICE_INPUT >> $LOG; cat', 'sdfs:in']);
  await store('put', 'in/a', '1\n');
  await store('put', 'in/b', '9\n');
  await run();
  await store('append', 'in/a', '2\n');
  expect(await run()).toEqual(['1\n2\n9\n', 'sdfs:in/a']);
  await store('put', 'in/a', '3\n4\n');
  expect(await run()).toEqual(['3\n4\n9\n', 'sdfs:in/a']);
  await cluster.ok(['restore', 'in/a', '--force']);
  expect((await run())[0]).toBe('1\n2\n9\n');
  // A copy and its original then grow to one size with other bytes.
  await cluster.ok(['cp', 'in/a', 'copy']);
  await store('append', 'in/a', '5\n');
  await store('append', 'copy', '6\n');
  await run();
  await cluster.ok(['rename', 'copy', 'in/a', '--force']);
  expect(await run()).toEqual(['1\n2\n6\n9\n', 'sdfs:in/a']);
  await cluster.ok(['rename', 'in/a', 'in/c']);
  expect(await run()).toEqual(['1\n2\n6\n9\n', 'sdfs:in/c']);
});

test('a stored program counts by its bytes', async () => {
  const run = () => runIncremental(['--maple', 'sdfs:map.sh', 'sdfs:text']);
  const script = '#!/bin/sh\necho ran >> $LOG\n';
  await store('put', 'text', 'a\n');
  await store('put', 'map.sh', `${script}cat`);
  await run();
  await store('put', 'map.sh', `${script}cat`);
  expect(await run()).toEqual(['a\n', '']);
  await store('put', 'map.sh', `${script}tr a b`);
  expect(await run()).toEqual(['b\n', 'ran']);
});

test('a resumed juice keeps no task from before its PREFIX was appended to or made again', async () => {
  const juice = ['juice', 'awk \'$1 == "z" && system("test -e $OPEN") { exit 1 } 1\'', '2', 'p'];
  const open = join(cluster.folder, 'open');
  const flags = [
    'delete_input=0',
    '--env',
    `OPEN=${open}`,
    '--attempts',
    '1',
    '--max-tasks',
    '1',
    '--resume',
  ];
  await store('put', 'first', 'a\t1\nz\t1\n');
  await store('put', 'second', 'a\t2\n');
  await cluster.ok(['maple', 'cat', '1', 'p', 'first']);
  expect((await cluster.run([...juice, 'out', ...flags])).status).toBe(1);
  await cluster.ok(['maple', 'cat', '1', 'p', 'second', '--append']);
  const appended = await cluster.run([...juice, 'out', ...flags, '--json']);
  expect(JSON.parse(appended.stdout)).toMatchObject({
    reusedTasks: 0,
    reuse: { resumed: expect.any(String) as string },
  });
  await store('put', 'first', 'a\t3\nz\t1\n');
  await cluster.ok(['maple', 'cat', '1', 'p', 'first', 'second', '--force']);
  writeFileSync(open, '');
  await cluster.ok([...juice, 'out', ...flags]);
  expect((await cluster.ok(['cat', 'out'])).stdout).toBe('a\t3\na\t2\nz\t1\n');
});
