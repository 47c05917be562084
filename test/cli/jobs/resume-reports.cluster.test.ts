// What the commands that run and look after a cluster's jobs say about kept work.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { shellWord } from '../../../src/base/index.ts';
import { waitFor } from '../../support/waiting.ts';
import { gatedMaple, sharedCluster } from './shared-cluster.ts';
import { resumeOf } from './shell.ts';

const PICKY = `#!/bin/sh\necho reading >&2\nawk '/bad/ { exit 3 } { print }'\n`;
const FILES = { 'in/a': 'one\n', 'in/b': 'two\n', 'in/c': 'bad\n' };
const ONE_BY_ONE = '--max-tasks 1 --attempts 1';
const { cluster, shell, ok } = sharedCluster(
  1,
  FILES,
  'maplejuice putdir in in; maplejuice maple cat 1 all in',
);

function writeProgram(name: string, text: string) {
  writeFileSync(join(cluster.folder, name), text);
}

async function lastJobId() {
  return (await cluster.json<{ id: string }[]>(['jobs'])).at(-1)!.id;
}

test('the job, wait and job --json agree on what was reused, and job and logs say so', async () => {
  writeProgram('first', PICKY);
  const { stderr } = await shell(`maplejuice maple first 3 first in ${ONE_BY_ONE} --after 1 --after=1`);
  const failedId = await lastJobId();
  const resume = resumeOf(stderr);
  expect(resume).toMatch(/ maple first 3 first in --max-tasks 1 --attempts 1 --node \S+ --resume$/);
  writeProgram('first', '#!/bin/sh\ncat\n');

  const summary = JSON.parse((await ok(`${resume} --json`)).stdout);
  const reused = {
    reusedTasks: 2,
    reusedBytes: 8,
    changedPrograms: ['first'],
    reuse: { resumed: failedId, causes: { unfinished: { count: 1, names: ['in/c'] } } },
  };
  const { id } = summary;
  for (const json of [summary, await cluster.json(['wait', id]), await cluster.json(['job', id])])
    expect(json).toMatchObject(reused);
  expect((await ok(`maplejuice job ${id}`)).stdout).toMatch(
    /Kept work +Reused 2 of 3 tasks\.[^]*Read +4 B of 12 B[^]*\nmaple-3 .*\nReused tasks are not listed/,
  );
  expect((await ok(`maplejuice logs ${id}`)).stderr).toContain('It reused 2 tasks.');
  expect((await shell(`maplejuice logs ${id} maple-1`)).stderr).toContain('A reused task has its log in');
});

test('a program that was edited before the last try is still named as changed', async () => {
  const job = `maplejuice run --maple twice --maples 3 sdfs:in ${ONE_BY_ONE} --resume`;
  writeProgram('twice', PICKY);
  await shell(job);
  writeProgram('twice', `${PICKY}# not mended yet\n`);
  await shell(job);
  expect((await shell(job)).stderr).toContain('Changed since the kept tasks ran: twice\n');
});

test('wait and job give the command of a failed job, without the values of its variables', async () => {
  writeProgram('second', PICKY);
  const job = `juice second 2 all out 0 ${ONE_BY_ONE} --detach`;
  const id = (await ok(`maplejuice ${job}`)).stdout.trim();
  const resume = resumeOf((await shell(`maplejuice wait ${id}`)).stderr);
  expect(resumeOf((await ok(`maplejuice job ${id}`)).stdout)).toBe(resume);
  expect(await cluster.json(['job', id])).toMatchObject({ resume: expect.stringContaining(job) });
  writeProgram('second', '#!/bin/sh\ncat\n');
  await ok(`maplejuice wait $(${resume})`);

  const { stderr } = await shell(`maplejuice wait $(maplejuice run --maple false in --env A=hush --detach)`);
  expect(stderr).toMatch(/with each value in place of \.\.\.:\n.* --env A=\.\.\. /);
  expect(stderr).not.toContain('hush');
});

test('a command that the console prints can be typed at the console', async () => {
  writeProgram('third', PICKY);
  const type = (line: string) => shell(`echo ${shellWord(line)} | maplejuice console`);
  const { stderr } = await type(`run --maple third sdfs:in --maples 3 ${ONE_BY_ONE} --env 'A=a\tb'`);
  writeProgram('third', '#!/bin/sh\ncat\n');
  expect(await type(resumeOf(stderr))).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('\nReused 2 of '),
  });
});

test('a running job shows its reused tasks, and its cancellation ends with the command', async () => {
  const gate = join(cluster.folder, 'gate');
  writeProgram('fourth', PICKY);
  const job = `run --maple fourth sdfs:in --maples 3 ${ONE_BY_ONE}`;
  await shell(`maplejuice ${job}`);
  writeProgram('fourth', `#!/bin/sh\n${gatedMaple(gate)}`);
  const run = cluster.begin([...job.split(' '), '--resume']);
  await waitFor(() => run.stderrSoFar().includes('Resuming with 2 finished tasks'));
  await expect
    .poll(async () => (await ok('maplejuice jobs')).stdout)
    .toContain('maple, 2/3 tasks done (2 reused)');
  await ok(`maplejuice cancel ${await lastJobId()}`);
  expect((await run.outcome).stderr).toMatch(
    /was cancelled\.\nReused 2 tasks\.\n.*\nChanged since the kept tasks ran: fourth\nTo resume .*\n.* --resume.*\n$/,
  );
});

test('a job that never started gets no command', async () => {
  const failedId = (await ok('maplejuice run --maple false in --attempts 1 --detach')).stdout.trim();
  expect((await shell(`maplejuice run sort in --after ${failedId}`)).stderr).not.toContain('--resume');
  expect((await shell('maplejuice maple cat 1 never absent')).stderr).not.toContain('--resume');
});
