// What a cluster keeps of a maple task that has finished only some of its files.

import { mkdirSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { clusterForFile } from '../support/cluster.ts';
import { ONE_THREAD } from './gated-jobs.ts';
import { Program, expectClearingToFreeAll, keptOn, keptRunsOn } from './kept-cluster.ts';

const cluster = clusterForFile(2, ONE_THREAD);
const FILES = ['a', 'b', 'c', 'd', 'e', 'f'];
const HANG = 'exec sleep 600';
const TWO_TASKS = ['--maples', '2', '--no-split'];
const ALL_LINES = FILES.map((file) => `${file}\t1\n`).join('');

async function putFolder(name: string): Promise<void> {
  mkdirSync(join(cluster.folder, name));
  for (const file of FILES) writeFileSync(join(cluster.folder, name, file), `${file}\t1\n`);
  await cluster.ok(['putdir', name, name]);
}

/** Fails a job of one task in its fifth file, and mends its maple. */
async function failLate(input: string, ...more: string[]) {
  const maple = new Program(cluster, 4);
  const args = ['run', '--maple', maple.command, input, '--attempts', '1', ...more];
  expect((await cluster.run(args)).status).toBe(1);
  expect(maple.takeRunCount()).toBe(4);
  maple.mend();
  return { maple, args };
}

beforeAll(() => putFolder('logs'));
afterEach(() => expectClearingToFreeAll(cluster));

test.each([
  ['--resume', ['--juice', 'sum']],
  ['--resume', ['--juices', '0']],
  ['--incremental', ['--juice', 'sum', '--incremental']],
])('%s maps only the files that a failed task with %j had not finished', async (option, more) => {
  const { maple, args } = await failLate('sdfs:logs', ...more);
  expect((await keptOn(cluster)).sizeBytes).toBeGreaterThan(0);
  expect((await cluster.ok(args.includes(option) ? args : [...args, option])).stdout).toBe(ALL_LINES);
  expect(maple.takeRunCount()).toBe(2);
});

test('a checkpoint that is cut short or damaged is made again', async () => {
  const overwrite = (path: string) => writeFileSync(path, Buffer.alloc(readFileSync(path).length, 'x'));
  for (const damage of [(path: string) => truncateSync(path, 1), overwrite]) {
    const { maple, args } = await failLate('sdfs:logs', '--juice', 'sum');
    await expect.poll(() => keptRunsOn(...cluster.nodes)).toHaveLength(1);
    damage(keptRunsOn(...cluster.nodes)[0]);
    expect((await cluster.ok([...args, '--resume'])).stdout).toBe(ALL_LINES);
    expect(maple.takeRunCount()).toBe(6);
  }
});

test('a purge takes a checkpoint only if that has the work of the file', async () => {
  await putFolder('purged');
  await failLate('sdfs:purged', '--juice', 'sum');
  await cluster.ok(['delete', '--purge', 'purged/e']);
  expect((await keptOn(cluster)).tasks).toBe(1);
  await cluster.ok(['delete', '--purge', 'purged/d']);
  await expect.poll(() => keptRunsOn(...cluster.nodes)).toEqual([]);
});

/** A maple that notes each file as it starts on it. Until it is mended, it does `onC` for `c` and `onF` for `f`. */
function notingMaple(name: string, onC: string, onF: string) {
  const path = join(cluster.folder, name);
  const script = `#!/bin/sh
    log=${path}.log; read -r key value; echo $key >> $log
    [ -e ${path}.mended ] || case $key in c) ${onC};; f) ${onF};; esac
    printf '%s\\t%s\\n' $key $value`;
  writeFileSync(`${path}.sh`, script, { mode: 0o755 });
  writeFileSync(`${path}.log`, '');
  return {
    args: ['run', '--maple', `${path}.sh`, 'sdfs:logs', '--juice', 'sum'],
    started: () => readFileSync(`${path}.log`, 'utf8').trim().split('\n').sort().join(''),
    mend() {
      writeFileSync(`${path}.mended`, '');
      writeFileSync(`${path}.log`, '');
    },
  };
}

test('a task that was retried keeps the files of its last attempt', async () => {
  const maple = notingMaple('retried', 'true', 'exit 1');
  const args = [...maple.args, '--attempts', '2'];
  expect((await cluster.run(args)).status).toBe(1);
  maple.mend();
  expect((await cluster.ok([...args, '--resume'])).stdout).toBe(ALL_LINES);
  expect(maple.started()).toBe('f');
});

test("a task that is killed for another's failure keeps its files", async () => {
  const maple = notingMaple('killed', HANG, 'until grep -q c $log; do sleep 0.02; done; exit 1');
  const args = [...maple.args, ...TWO_TASKS, '--attempts', '1'];
  expect((await cluster.run(args)).status).toBe(1);
  maple.mend();
  expect((await cluster.ok([...args, '--resume'])).stdout).toBe(ALL_LINES);
  expect(maple.started()).toBe('cf');
});

test('the tasks of a cancelled job keep their files', async () => {
  const maple = notingMaple('cancelled', HANG, HANG);
  const args = [...maple.args, ...TWO_TASKS];
  const id = (await cluster.ok([...args, '--detach'])).stdout.trim();
  await expect.poll(maple.started).toBe('abcdef');
  await cluster.ok(['cancel', id]);
  expect(JSON.parse((await cluster.run(['job', id, '--json'])).stdout)).toMatchObject({ state: 'cancelled' });
  maple.mend();
  expect((await cluster.ok([...args, '--resume'])).stdout).toBe(ALL_LINES);
  expect(maple.started()).toBe('cf');
});

test('the maple command resumes from a checkpoint in SDFS', async () => {
  const maple = new Program(cluster, 4);
  const args = ['maple', maple.command, '1', 'pairs', 'logs', '--attempts', '1'];
  expect((await cluster.run(args)).status).toBe(1);
  maple.mend();
  await cluster.ok([...args, '--resume']);
  expect(maple.takeRunCount()).toBe(6);
  await cluster.ok(['juice', 'cat', '1', 'pairs', 'result', '1']);
  expect((await cluster.ok(['cat', 'result'])).stdout).toBe(ALL_LINES);
});
