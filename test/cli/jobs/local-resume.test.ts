// `--resume` on one machine, after each way in which a job can end.

import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { readLines } from '../../../src/jobs/kept/local-files.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { JOB, KeptProject, MAPLES, NAMES, PAIRS, SUMS } from './kept-project.ts';

test('a job is resumed after a failure, Ctrl-C, SIGTERM and SIGKILL in turn', async () => {
  const project = new KeptProject();
  const job = [...JOB, '-o', 'out', '--resume'];
  await project.failAt('2', job.slice(0, -1));
  await project.stopAt('3', 'SIGINT', job);
  await project.stopAt('4', 'SIGTERM', job);
  expect(project.leftovers()).toEqual([]);
  await project.stopAt('5', 'SIGKILL', job);
  await project.stopAt('6', 'SIGKILL', job);
  expect(project.leftovers()).toHaveLength(2);
  await project.succeed(job);
  expect(project.read('out').toString()).toBe(SUMS);
  expect(project.takeRead().join('')).toBe('12' + '23' + '34' + '45' + '56' + '6');
  expect([...project.leftovers(), ...project.kept()]).toEqual([]);
});

const RECURSIVE = { recursive: true, encoding: 'utf8' } as const;
const STREAMING = [
  'streaming',
  '-files',
  'maple.sh',
  '-mapper',
  'maple.sh',
  '-input',
  'in',
  '-output',
  'out',
];

test.each([
  ['a map-only job to stdout', [...MAPLES, '--juices', '0'], undefined, PAIRS],
  ['a map-only job to a compressed file', [...MAPLES, '--juices', '0', '-o', 'out.gz'], 'out.gz', PAIRS],
  ['a job with hashed keys', [...JOB, '--partitioner', 'hash', '--juices', '3'], undefined, SUMS],
  ['a streaming job', [...STREAMING, '-reducer', 'cat', '--threads', '1'], 'out/part-00000', undefined],
])('%s is resumed after SIGKILL', async (_name, job, output, expected) => {
  const project = new KeptProject();
  await project.stopAt('5', 'SIGKILL', job);
  project.takeRead();
  const { stdout } = await project.succeed([...job, '--resume']);
  expect(project.takeRead()).toEqual(['5', '6']);
  const bytes = output === undefined ? stdout : project.read(output);
  const result = (output?.endsWith('.gz') ? gunzipSync(bytes) : bytes).toString();
  expect(result).toBe(expected ?? `${PAIRS.trimEnd().split('\n').sort().join('\n')}\n`);
  expect(project.leftovers()).toEqual([]);
});

test('the finished files of an unfinished task are kept', async () => {
  const project = new KeptProject();
  const job = ['run', '--maple', 'maple.sh', '--juice', 'sum', 'in', '--threads', '1', '--attempts', '1'];
  await project.failAt('5', job);
  project.takeRead();
  expect((await project.succeed([...job, '--resume'])).stdout).toBe(SUMS);
  expect(project.takeRead()).toEqual(['5', '6']);
});

test.each([
  ['a job', ['--juice', 'sum'], SUMS],
  ['a map-only job', ['--juices', '0'], PAIRS],
  ['an incremental job', ['--juice', 'sum', '--incremental'], SUMS],
])('%s that is killed while a file hangs keeps the small files before it', async (_name, words, expected) => {
  const project = new KeptProject();
  const job = ['run', '--maple', 'maple.sh', 'in', '--threads', '1', ...words];
  const { child, outcome } = await project.hangAt('5', 0, job);
  const hasFourFiles = (path: string): boolean =>
    readLines<{ to?: number[] }>(path)?.[0]?.to?.[0] === 4 && path.includes('checkpoint-');
  await waitFor(() =>
    readdirSync(project.cache, RECURSIVE).some((name) => hasFourFiles(join(project.cache, name))),
  );
  child.kill('SIGKILL');
  await outcome;
  project.unset('hang-5');
  project.takeRead();
  expect((await project.succeed([...job, '--resume'])).stdout).toBe(expected);
  expect(project.takeRead()).toEqual(['5', '6']);
});

test('a slow file after quick ones changes no result, and its bad value is traced to its line', async () => {
  const project = new KeptProject({
    'n/1': 'a\t1\n',
    'n/2': 'a\t2\n',
    'n/3': 'a\t3\n',
    'n/4': 'a\t4\nb\t5\n',
  });
  const maple = 'cat; [ $MAPLEJUICE_INPUT != n/4 ] || sleep 0.3';
  const job = ['run', '--maple', maple, '--juice', 'sum', 'n', '--threads', '1', '--attempts', '1'];
  expect((await project.succeed(job)).stdout).toBe('a\t10\nb\t5\n');
  project.write('n/4', 'a\t4\nb\tfive\nc\t6\n');
  expect((await project.run(job)).stderr).toMatch(/n\/4.*line 2\b/);
});

test('a program that was mended before the last try is still named as changed', async () => {
  const project = new KeptProject();
  await project.failAt('3', JOB);
  project.write('maple.sh', `${project.read('maple.sh').toString()}# mended\n`);
  await project.failAt('5', [...JOB, '--resume']);
  const { stderr } = await project.succeed([...JOB, '--resume']);
  expect(stderr).toContain('Changed since the kept tasks ran: maple.sh\n');
});

test('a failed job does not promise the tasks that it could not keep', async () => {
  const { stderr } = await new KeptProject().failAt('3', JOB, {
    env: { MAPLEJUICE_CACHE: 'maple.sh/cache' },
  });
  expect(stderr).toMatch(/\nTo resume the job, though its work could not all be kept:\n.* --resume\n$/);
});

test('a module that failed in its second stage does not run its first again', async () => {
  const project = new KeptProject({
    'stages.mjs': `import { appendFileSync, existsSync } from 'node:fs';
      const state = process.env.STATE;
      export const stages = [
        { maple(line, emit) { appendFileSync(state + '/read', 'first\\n'); emit(line, 1); }, juice: 'sum' },
        { maple(line, emit) { if (existsSync(state + '/fail-second')) throw new Error('no'); emit(...line.split('\\t')); } },
      ];`,
  });
  const job = ['run', 'stages.mjs', 'in', '--attempts', '1'];
  await project.failAt('second', job);
  expect(project.takeRead()).toContain('first');
  expect((await project.succeed([...job, '--resume'])).stdout).toBe(SUMS);
  expect(project.takeRead()).toEqual([]);
});

test('a job that could not write its result runs no program again', async () => {
  const project = new KeptProject();
  const job = [...MAPLES, '--juices', '0'];
  const failed = await project.run(job, { prefix: ['sh', '-c', '"$@" >/dev/full', 'sh'] });
  expect(failed).toMatchObject({ status: 1, stderr: expect.stringContaining('Cannot write') });
  expect(project.takeRead()).toEqual(NAMES);
  expect((await project.succeed([...job, '--resume'])).stdout).toBe(PAIRS);
  expect(project.takeRead()).toEqual([]);
});

test('a resume, a second run and cache --clear leave a running job whole', async () => {
  const project = new KeptProject();
  const job = [...JOB, '--incremental', '-o', 'out', '--force'];
  const first = await project.hangAt('5', 4, job);
  first.child.kill('SIGSTOP');
  project.unset('hang-5');
  project.takeRead();
  expect((await project.list()).entries).toContainEqual(
    expect.objectContaining({ isRunning: true, tasks: 4 }),
  );
  await project.succeed(['cache', '--clear']);
  await project.succeed([...job, '--resume']);
  expect(project.takeRead()).toEqual(['5', '6']);
  expect(project.read('out').toString()).toBe(SUMS);
  await project.succeed(job);
  await project.succeed(['cache', '--clear']);
  project.write('out', 'old');
  first.child.kill('SIGCONT');
  expect(await first.outcome).toMatchObject({ status: 0, stderr: expect.not.stringContaining('warning') });
  expect(project.read('out').toString()).toBe(SUMS);
  expect(project.leftovers()).toEqual([]);
});

test('a killed job that nobody has reaped counts as dead', async () => {
  const project = new KeptProject();
  const prefix = ['sh', '-c', '"$@" & echo $! >pid; exec sleep 600', 'sh'];
  await project.hangAt('3', 2, [...JOB, '-o', 'out'], { prefix });
  const pid = Number(readFileSync(join(project.folder, 'pid'), 'utf8'));
  process.kill(pid, 'SIGKILL');
  await waitFor(() => !isRunning(pid));
  expect(existsSync(`/proc/${pid}`)).toBe(true);
  await project.succeed(['cache', '--clear']);
  expect([...project.leftovers(), ...project.kept()]).toEqual([]);
});

test('a job that succeeds, and one that nobody can resume, leave nothing', async () => {
  const project = new KeptProject();
  await project.succeed(JOB);
  const piped = await project.run(['run', '--maple', 'cat', '--juice', 'false', '-'], { input: 'a\n' });
  expect(piped.status).toBe(1);
  expect(readdirSync(join(project.cache, '..'))).toEqual([]);
});

test('a store inside the input is not read as input', async () => {
  const project = new KeptProject();
  const options = { env: { MAPLEJUICE_CACHE: 'in/cache' } };
  await project.failAt('5', JOB, options);
  expect((await project.succeed([...JOB, '--resume'], options)).stdout).toBe(SUMS);
});
