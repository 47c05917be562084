// A job that fails on a cluster is reported as a local one is, and its failed task can be run again here.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';
import { rerunOf } from './shell.ts';

const KEYS = Array.from({ length: 4000 }, (_, index) => `key${1000 + index}\t${'v'.repeat(40)}\n`).join('');
const FILES = {
  'in/a': 'one\ntwo\n',
  'in/b': 'three\nbad\nfour\n',
  keys: KEYS,
  'picky.mjs': `export function maple(line, emit) { if (line === 'bad') throw new Error('no good'); emit(line, 1); }`,
  'picky.sh': '#!/bin/sh\nif grep -q key4990; then echo refused >&2; exit 7; fi\n',
  'broken.mjs': 'export function maple( {',
  'staged.mjs': `export const stages = [
    { maple(line, emit) { emit(line, 1); } },
    { maple(line) { if (line.startsWith('bad')) throw new Error('too late'); } }];`,
};
const { cluster, shell, ok, expectNoScratch } = sharedCluster(
  1,
  FILES,
  'maplejuice putdir in in; maplejuice put keys keys; maplejuice maple cat 2 all keys',
);

async function failureOf(args: string) {
  const { status, stdout, stderr } = await shell(`maplejuice ${args} --attempts 1 --json`);
  expect(status, stderr).toBe(1);
  return JSON.parse(stdout || stderr);
}

test('the report names the task, the node, the input and the line, after a notice of each retry', async () => {
  const { status, stderr } = await shell('maplejuice run picky.mjs in --attempts 2 -o never');
  const { address } = cluster.nodes[0];
  expect(status).toBe(1);
  expect(stderr).toContain(`Attempt 1 of maple-1 failed on ${address}. Trying again.\nerror: `);
  expect(stderr).toContain(
    `maple-1 on ${address}, after 2 attempts\n  input:  in/b, bytes 0 to 15, line 2\n`,
  );
  const again = await shell(rerunOf(stderr));
  expect(again).toMatchObject({ status: 1, stderr: expect.stringContaining('no good') });
  expect((await shell('test -e never')).status).toBe(1);
});

test.each(['run picky.mjs sdfs:in -o sdfs:never', 'maple picky.mjs 1 never in'])(
  'the rerun command of %s fails alike, or prints the input',
  async (args) => {
    const { rerun, input, line } = await failureOf(args);
    expect(input.file).toMatch(/^(sdfs:)?in\/b$/);
    expect(JSON.parse((await shell(rerun)).stderr)).toMatchObject({ task: 'maple-1', input, line });
    expect((await ok(`${rerun} --print-input`)).stdout).toBe(FILES['in/b']);
  },
);

test.each([
  'run --maple cat --juice picky.sh sdfs:keys --juices 3',
  'run --maple cat --juice picky.sh keys --juices 3 --partitioner hash',
  'juice picky.sh 3 all never 1',
  'juice picky.sh 3 all never 1 hash',
])("the rerun command of %s reads that task's share of the keys", async (args) => {
  const { rerun, task, exitStatus, stderr } = await failureOf(args);
  expect({ exitStatus, stderr }).toEqual({ exitStatus: 7, stderr: 'refused' });
  expect(JSON.parse((await shell(rerun)).stderr)).toMatchObject({ task, exitStatus });
  const { stdout } = await ok(`${rerun} --print-input`);
  expect(stdout).toContain('key4990\t');
  expect(stdout.length).toBeLessThan(KEYS.length * 0.6);
});

test("a later stage's task can be rerun too", async () => {
  const { rerun, task } = await failureOf('run staged.mjs in');
  expect(task).toBe('stage2-maple-1');
  expect(JSON.parse((await shell(rerun)).stderr)).toMatchObject({
    task,
    error: expect.stringContaining('too late'),
  });
});

test('wait reports the failure of a job that was detached', async () => {
  const id = (await ok('maplejuice maple picky.mjs 1 never in --attempts 1 --detach')).stdout.trim();
  const { status, stderr } = await shell(`maplejuice wait ${id}`);
  expect(status).toBe(1);
  expect(stderr).toMatch(new RegExp(`no good[^]*line 2[^]*with --rerun ${id}\\.\n`));
  expect((await ok(`maplejuice job ${id}`)).stdout).toMatch(/State +failed[^]*Error +.*no good/);
});

test('a module that cannot be loaded fails before there is a job', async () => {
  const report = await failureOf('run broken.mjs in');
  expect(report).toMatchObject({ task: 'load', error: expect.stringContaining('broken.mjs') });
  expect(report).not.toHaveProperty('id');
});

test('--rerun refuses a job that has not failed, or that is another command', async () => {
  expect((await shell('maplejuice maple cat 2 all keys --rerun 1')).stderr).toContain(
    'there is no task to rerun',
  );
  expect((await shell('maplejuice run sort keys --rerun 1')).stderr).toContain(
    'its own command: maple cat 2 all keys',
  );
  expect((await shell('here run sort keys --rerun 1')).stderr).toContain('--rerun is for a job on a cluster');
});

test('these jobs have left nothing behind', async () => {
  expect(await cluster.json(['ls'])).toMatchObject(['all', 'in/a', 'in/b', 'keys'].map((name) => ({ name })));
  await expectNoScratch();
});
