// No fault of the store of kept work fails a job or changes its result.

import { randomBytes } from 'node:crypto';
import { cpSync, mkdtempSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { start } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { UNSHARE, canMount } from '../../support/small-disks.ts';
import { waitFor } from '../../support/waiting.ts';
import { JOB, KeptProject, MAPLES, NAMES, SUMS, filesUnder } from './kept-project.ts';
import { lines } from './shell.ts';

const INCREMENTAL = [...JOB, '--incremental'];

function flipBit(path: string): void {
  const bytes = readFileSync(path);
  bytes[bytes.length >> 1] ^= 1;
  writeFileSync(path, bytes);
}

const DAMAGES: ((path: string, other: string) => void)[] = [
  (path) => rmSync(path),
  (path) => writeFileSync(path, readFileSync(path).subarray(0, statSync(path).size >> 1)),
  (path) => writeFileSync(path, randomBytes(statSync(path).size)),
  (path, other) => cpSync(other, path),
  flipBit,
];

test.each([
  ['entry', (path: string) => path.endsWith('.json')],
  ['output', (path: string) => /\.\d+$/.test(path)],
])('an incremental task whose %s is damaged runs again', async (_name, isTarget) => {
  const project = new KeptProject();
  await project.succeed(INCREMENTAL);
  const paths = project.kept().filter(isTarget);
  for (const [index, damage] of DAMAGES.entries()) damage(paths[index], paths[5]);
  project.takeRead();
  expect((await project.succeed(INCREMENTAL)).stdout).toBe(SUMS);
  expect(project.takeRead()).toHaveLength(5);
  await project.succeed(INCREMENTAL);
  expect(project.takeRead()).toEqual([]);
});

test.each(['run', 'journal', 'local'])('a job whose %s file is damaged is resumed rightly', async (start) => {
  const project = new KeptProject();
  await project.failAt('6', JOB);
  const sound = join(temporaryFolder(), 'sound');
  cpSync(project.cache, sound, { recursive: true });
  for (const damage of [DAMAGES[1], flipBit]) {
    cpSync(sound, project.cache, { recursive: true });
    const path = project.kept().find((each) => basename(each).startsWith(start)) as string;
    damage(path, path);
    project.takeRead();
    expect((await project.succeed([...JOB, '--resume'])).stdout).toBe(SUMS);
    expect(project.takeRead().length).toBeGreaterThan(1);
    expect(project.kept()).toEqual([]);
  }
});

test.each([
  [{ MAPLEJUICE_CACHE: 'maple.sh/cache' }, 'not a directory'],
  [{ MAPLEJUICE_CACHE: '/proc/no/cache' }, 'No work can be kept in /proc/no/cache'],
  [{ MAPLEJUICE_CACHE: '', XDG_CACHE_HOME: '', HOME: '/no/home' }, 'no home folder'],
  [{ MAPLEJUICE_CACHE_SIZE: '0' }, 'MAPLEJUICE_CACHE_SIZE is 0'],
  [{ MAPLEJUICE_CACHE_SIZE: '10' }, 'Raise MAPLEJUICE_CACHE_SIZE'],
])('with %j a job runs, and says so if it was to keep work', async (env, warning) => {
  const project = new KeptProject();
  const [plain, asked] = await Promise.all([JOB, INCREMENTAL].map((job) => project.succeed(job, { env })));
  expect([plain.stdout, asked.stdout]).toEqual([SUMS, SUMS]);
  expect(plain.stderr).not.toContain('warning');
  expect(asked.stderr).toContain(warning);
});

test('without hard links, incremental tasks are copied, and a resume is warned', async () => {
  const project = new KeptProject();
  const trace = ['-o', '/dev/null', '-e', 'trace=/^link', '-e', 'inject=/^link:error=EPERM'];
  const options = { prefix: ['strace', '-fqq', '--seccomp-bpf', ...trace] };
  const { stderr } = await project.failAt('5', [...INCREMENTAL, '--resume'], options);
  expect(stderr).toContain('a hard link');
  project.takeRead();
  expect((await project.succeed(INCREMENTAL, options)).stdout).toBe(SUMS);
  expect(project.takeRead()).toEqual(['5', '6']);
});

describe.runIf(statSync('/dev/shm').dev !== statSync(tmpdir()).dev)(
  'with --tmp on another file system',
  () => {
    test.each([
      ['little work is copied to the store', 'a\n', 0],
      ['much work stays there until it is resumed', `${'a'.repeat(MIB)}\n`.repeat(34), 1],
    ])('%s', async (_name, text, folderCount) => {
      const project = new KeptProject({ 'in/1': text });
      const tmp = mkdtempSync('/dev/shm/mj-test-');
      onTestFinished(() => rmSync(tmp, { recursive: true }));
      const job = [...MAPLES, '--juices', '0', '--no-split', '--tmp', tmp];
      await project.stopAt('2', 'SIGINT', job);
      expect(readdirSync(tmp).map((name) => statSync(join(tmp, name)).mode & 0o777)).toEqual(
        Array(folderCount).fill(0o700),
      );
      expect(filesUnder(tmp)).toHaveLength(folderCount);
      project.takeRead();
      const { stdout } = await project.succeed([...job, '--resume']);
      expect(stdout.startsWith(text.replaceAll('\n', '\t1\n'))).toBe(true);
      expect(project.takeRead()).toEqual(NAMES.slice(1));
      expect(readdirSync(tmp)).toEqual([]);
    });
  },
);

describe.runIf(canMount)('on a disk of 16 MiB', () => {
  /** The disk lasts as long as a process that has mounted it, and `prefix` runs a command where that can see it. */
  async function smallDisk(project: KeptProject) {
    const disk = temporaryFolder();
    const mount = 'mount -t tmpfs -o size=16m none "$0" && echo mounted && exec sleep 600';
    const holder = start(['unshare', ...UNSHARE, mount, disk]);
    onTestFinished(() => void holder.child.kill('SIGKILL'));
    await waitFor(holder.stdoutSoFar);
    const prefix = [
      'nsenter',
      '-t',
      String(holder.child.pid),
      '-U',
      '-m',
      '--preserve-credentials',
      `--wd=${project.folder}`,
    ];
    return { disk, outside: `/proc/${holder.child.pid}/root${disk}`, prefix };
  }

  /** Six files of random lines, which have this many MiB together. */
  function projectOf(sizeMib: number, files = {}): KeptProject {
    const text = () => lines((sizeMib * MIB) / 6 / 1025, () => randomBytes(512).toString('hex'));
    return new KeptProject({ ...Object.fromEntries(NAMES.map((name) => [`in/${name}`, text()])), ...files });
  }

  test('the parts of a result give way to the result', async () => {
    const project = projectOf(12);
    const { disk, outside, prefix } = await smallDisk(project);
    const job = ['run', '--maple', 'cat', 'in', '--juices', '0', '--maples', '12', '--threads', '1'];
    await project.succeed([...job, '--tmp', disk, '-o', `${disk}/out`], { prefix });
    expect(statSync(`${outside}/out`).size).toBeGreaterThan(11 * MIB);
  });

  test("first maples give way to a module's later stages", async () => {
    const stage = '{ maple(line, emit) { emit(line.split(`\\t`)[0], 1); } }';
    const project = projectOf(6, { 'stages.mjs': `export const stages = [${stage}, ${stage}];` });
    const { disk, prefix } = await smallDisk(project);
    const { stdout, stderr } = await project.succeed(['run', 'stages.mjs', 'in', '--tmp', disk], { prefix });
    expect(stdout.length).toBeGreaterThan(5 * MIB);
    expect(stderr).not.toContain('failed attempt');
  });

  test("an incremental job's own tasks give way to its result", async () => {
    const project = projectOf(6);
    const { disk, outside, prefix } = await smallDisk(project);
    const job = ['run', '--maple', 'cat', 'in', '--incremental', '--juices', '6', '--threads', '1'];
    const options = { prefix, env: { MAPLEJUICE_CACHE: `${disk}/cache` } };
    const flags = ['--partitioner', 'hash', '--juice', 'cat', '--tmp', disk];
    const { stdout, stderr } = await project.succeed([...job, ...flags], options);
    expect(stdout.length).toBeGreaterThan(5 * MIB);
    expect(stderr).toContain('space is low');
    expect(readdirSync(outside).filter((name) => name !== 'cache')).toEqual([]);
  });

  test("an earlier job's work gives way, and a store that is full fails nothing", async () => {
    const project = projectOf(6);
    const { disk, outside, prefix } = await smallDisk(project);
    const options = { prefix, env: { MAPLEJUICE_CACHE: `${disk}/cache` } };
    const job = ['run', '--maple', 'cat', 'in', '--incremental'];
    const { stdout } = await project.succeed(job, options);
    expect((await project.list(options)).sizeBytes).toBeGreaterThan(5 * MIB);
    expect((await project.succeed(['run', 'sort', 'in', '--tmp', disk], options)).stdout).toBe(stdout);
    await project.succeed(['cache', '--clear'], options);
    expect(() => writeFileSync(`${outside}/filler`, Buffer.alloc(16 * MIB + 1))).toThrow('ENOSPC');
    const full = await project.succeed(job, options);
    expect(full.stdout === stdout).toBe(true);
    expect(full.stderr).toContain('No work can be kept');
  });
});
