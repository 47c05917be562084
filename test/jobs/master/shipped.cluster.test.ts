// Jobs whose programs or shipped files are written by an earlier job that has not ended.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { submitJob } from '../../../src/jobs/methods.ts';
import type { JobSpec, ShippedSource } from '../../../src/jobs/spec.ts';
import type { Program } from '../../../src/workers/task.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { scratchOf } from '../executor/shared-cluster.ts';
import { JobCluster } from '../gated-jobs.ts';

const cluster = new JobCluster();
beforeAll(async () => {
  await cluster.grow(3, { env: { MAPLEJUICE_THREADS: '2' } });
  await put('line', 'x\n');
});
afterAll(() => cluster.close());
afterEach(async () => {
  await waitFor(() => cluster.hasNoScratch());
  await expect.poll(() => cluster.running.flatMap(scratchOf)).toEqual([]);
});

const ONE_TASK = ['sdfs:line', '--juices', '0', '--attempts', '1'];

async function put(name: string, input: string): Promise<void> {
  await cluster.ok(['put', '-', name, '--force'], { input });
}

async function detach(args: string[], cwd?: string): Promise<string> {
  return (await cluster.ok([...args, '--detach'], cwd === undefined ? {} : { cwd })).stdout.trim();
}

async function resultOf(id: string): Promise<string> {
  return (await cluster.ok(['wait', id, '-o', '-'])).stdout;
}

/** Submits a job whose program prints `text` once it is let go. */
async function startWriter(text: string, commandOf: (program: string) => string[]) {
  const folder = temporaryFolder({ text });
  const program = `until [ -e ${folder}/status ]; do sleep 0.05; done; cat ${folder}/text; [ ! -e ${folder}/fails ]`;
  const id = await detach(commandOf(program));
  const finish = (): void => writeFileSync(join(folder, 'status'), '');
  const fail = (): void => {
    writeFileSync(join(folder, 'fails'), '');
    finish();
  };
  return { id, finish, fail };
}

function startFileWriter(name: string, text: string) {
  return startWriter(text, (program) => [
    'run',
    '--maple',
    program,
    ...ONE_TASK,
    '-o',
    `sdfs:${name}`,
    '--force',
  ]);
}

function printing(name: string, command = `cat ${name}`): string[] {
  return ['run', '--maple', command, '--file', `sdfs:${name}`, ...ONE_TASK];
}

test('a --file has the bytes that an earlier job writes, and those are fixed once that job is seen to end', async () => {
  await put('lookup', 'old\n');
  const writer = await startFileWriter('lookup', 'new\n');
  const reader = await detach(
    [...printing('lookup', 'cat lookup note'), '--file', 'note'],
    temporaryFolder({ note: 'local\n' }),
  );
  expect(await cluster.job(reader)).toMatchObject({
    state: 'queued',
    waitsFor: [{ job: writer.id, name: 'lookup' }],
  });
  writer.finish();
  await cluster.ok(['wait', writer.id]);
  await put('lookup', 'later\n');
  expect(await resultOf(reader)).toBe('new\nlocal\n');
});

test('a --file that no job writes is taken at submission, even if the job starts later', async () => {
  await put('plain', 'first\n');
  const writer = await startFileWriter('other', 'y\n');
  const reader = await detach([...printing('plain'), '--after', writer.id]);
  await put('plain', 'second\n');
  writer.finish();
  expect(await resultOf(reader)).toBe('first\n');
});

test('a folder, a program inside it and the key of a PREFIX can come from earlier jobs', async () => {
  await put('tools/show.sh', '#!/bin/sh\r\ncat tools/deep/table keys_fig\r\n');
  const writers = await Promise.all([
    startFileWriter('tools/deep/table', 'table\n'),
    startWriter('fig\t1\npear\t2\n', (program) => ['maple', program, '1', 'keys', 'line']),
  ]);
  const reader = await detach([...printing('tools', 'sdfs:tools/show.sh'), '--file', 'sdfs:keys_fig']);
  for (const writer of writers) writer.finish();
  expect(await resultOf(reader)).toBe('table\nfig\t1\n');
});

test('an EXE that a job is still writing counts as an SDFS file, and as the same program once it is stored', async () => {
  const writer = await startFileWriter('upper', '#!/bin/sh\ntr a-z A-Z\n');
  const maple = ['maple', 'upper', '1', 'uppers', 'line', '--append'];
  const { stdout, stderr } = await cluster.ok([...maple, '--detach']);
  expect(stderr).toContain('Using the SDFS file upper.');
  writer.finish();
  await cluster.ok(['wait', stdout.trim()]);
  await cluster.ok(maple);
  expect((await cluster.ok(['cat', 'uppers'])).stdout).toBe('X\n');
});

test('a late program is checked as any other is', async () => {
  const writer = await startFileWriter('bare', 'cat\n');
  await put('kit/note', 'n\n');
  const filler = await startFileWriter('kit/table', 't\n');
  const bare = await detach(['run', '--maple', 'sdfs:bare', ...ONE_TASK]);
  const missing = await detach(printing('kit', 'sdfs:kit/none'));
  for (const each of [writer, filler]) each.finish();
  expect((await cluster.run(['wait', bare])).stderr).toContain('bare has no #! line');
  expect((await cluster.run(['wait', missing])).stderr).toContain(
    'The program "kit/none" is not a file in SDFS.',
  );
});

test('a job fails with the writer of its file, and does not use the old bytes', async () => {
  await put('stale', 'old\n');
  const writer = await startFileWriter('stale', 'new\n');
  const reader = await detach(printing('stale'));
  writer.fail();
  const { status, stderr } = await cluster.run(['wait', reader]);
  expect(status).toBe(1);
  expect(stderr).toContain(`It reads "stale" from ${writer.id}, which failed.`);
});

const MODULE = 'export const maple = (line, emit) => emit(line, "new");\n';

test.each([
  ['a module', 'made.mjs', ['sdfs:made.mjs']],
  ['what a module imports', 'lib.mjs', ['job.mjs', '--file', 'sdfs:lib.mjs']],
])('the client waits for the writer of %s, and says so', async (_, name, args) => {
  const cwd = temporaryFolder({ 'job.mjs': 'export { maple } from "./lib.mjs";' });
  for (const fails of [false, true]) {
    const writer = await startFileWriter(name, MODULE);
    const { child, outcome } = cluster.begin(['run', ...args, ...ONE_TASK], { cwd });
    let said = '';
    child.stderr.on('data', (bytes: Buffer) => (said += bytes.toString()));
    await waitFor(() => said.includes(`Waiting for ${writer.id} to write "${name}"`));
    if (fails) writer.fail();
    else writer.finish();
    const { status, stdout, stderr } = await outcome;
    expect({ status, stdout }, stderr).toEqual(
      fails ? { status: 1, stdout: '' } : { status: 0, stdout: 'x\tnew\n' },
    );
    if (fails) expect(stderr).toContain(`needs "${name}" from ${writer.id}, which failed`);
  }
});

test('a module that reads a late file only in its tasks is submitted at once', async () => {
  const module = `import { readFileSync } from 'node:fs';
    export const maple = (line, emit) => emit(line, readFileSync('words', 'utf8').trim());`;
  const writer = await startFileWriter('words', 'late\n');
  const reader = await detach(
    ['run', 'job.mjs', '--file', 'sdfs:words', ...ONE_TASK],
    temporaryFolder({ 'job.mjs': module }),
  );
  writer.finish();
  expect(await resultOf(reader)).toBe('x\tlate\n');
});

/** Sends what a client would whose question about writers was answered a moment too early. */
async function submitOutdated(shipped: ShippedSource, maple: Program): Promise<string> {
  const spec: JobSpec = {
    description: 'run',
    inputs: { kind: 'files', sources: [{ source: 'line' }] },
    stages: [{ maple, options: { juices: 0 } }],
    output: { kind: 'result' },
    uploadIds: [],
    shipped: [shipped],
  };
  return (await cluster.running[0].call(submitJob, { requestId: crypto.randomUUID(), spec })).id;
}

test('the master notices a writer that came or failed after the client had asked', async () => {
  const shipped = { source: 'raced', name: 'raced' };
  const command = { kind: 'command', command: 'cat raced' } as const;
  const writer = await startFileWriter('raced', 'new\n');
  const reader = await submitOutdated(shipped, command);
  const module = {
    kind: 'module',
    source: { kind: 'file', name: 'a.mjs' },
    stage: 0,
    role: 'maple',
  } as const;
  await expect(submitOutdated(shipped, module)).rejects.toThrow(`${writer.id} was submitted a moment ago`);
  writer.finish();
  expect(await resultOf(reader)).toBe('new\n');

  const cancelled = await startFileWriter('raced', 'newer\n');
  await cluster.ok(['cancel', cancelled.id]);
  await expect(submitOutdated({ ...shipped, writers: [cancelled.id] }, command)).rejects.toThrow(
    `from ${cancelled.id}, which was cancelled`,
  );
});

test('a new master gathers the late files of a job that the old one queued', async () => {
  const writer = await startFileWriter('handed', 'new\n');
  const reader = await detach(printing('handed'));
  await (await cluster.settled()).kill();
  await cluster.heal();
  writer.finish();
  expect(await resultOf(reader)).toBe('new\n');
});
