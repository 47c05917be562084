// The store of kept work on one machine: what `cache` shows, its limits, and whose files it touches.

import { chownSync, existsSync, readdirSync, rmSync, statSync, utimesSync } from 'node:fs';
import { uptime } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { appendLines, readLines } from '../../../src/jobs/kept/local-files.ts';
import { KEPT_MS } from '../../../src/jobs/kept/work.ts';
import { temporaryFolder, writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { JOB, KeptProject, NAMES, SUMS, filesUnder } from './kept-project.ts';

const INCREMENTAL = [...JOB, '--incremental'];
const HOUR_MS = 60 * 60_000;

function age(paths: string[], ageMs: number): void {
  const time = new Date(Date.now() - ageMs);
  for (const path of paths) utimesSync(path, time, time);
}

/** Changes what the store knows of a killed job. */
function editRun(project: KeptProject, edit: (record: Record<string, object>) => object): string {
  const [path] = project.kept('/run');
  const [record] = readLines<Record<string, object>>(path) ?? [];
  rmSync(path);
  appendLines(path, [{ ...record, ...edit(record) }]);
  return path;
}

test('cache lists private work with no secrets, and --clear removes only that', async () => {
  const project = new KeptProject();
  const others = { 'jobs/mine/run': 'a', 'tasks/mine/1.json': 'b', notes: 'c' };
  const prefix = ['sh', '-c', 'umask 0; exec "$@"', 'sh'];
  await project.failAt('3', [...JOB, '--env', 'PIN=4711'], { prefix });
  await project.succeed(INCREMENTAL, { prefix });
  for (const name of ['', ...readdirSync(project.cache, { recursive: true, encoding: 'utf8' })]) {
    const stats = statSync(join(project.cache, name));
    expect([name, stats.mode & 0o777]).toEqual([name, stats.isFile() ? 0o600 : 0o700]);
  }
  writeFiles(project.cache, others);

  const listing = await project.list();
  expect(listing).toMatchObject({
    entries: [
      { kind: 'incremental', tasks: 6, command: `maplejuice ${INCREMENTAL.join(' ')}` },
      { kind: 'resume', tasks: 2, command: expect.stringContaining('PIN=...') },
    ],
    tasks: 8,
    limits: { ageMs: KEPT_MS },
    folder: project.cache,
  });
  const { stdout } = await project.succeed(['cache', '--local'], { env: { MAPLEJUICE_NODE: '127.0.0.1:1' } });
  expect(stdout).toMatch(/^FOR +TASKS +SIZE +USED +EXPIRES +COMMAND\n--incremental +6 .*\n--resume +2 /);

  const cleared = await project.succeed(['cache', '--clear', '--json']);
  expect(JSON.parse(cleared.stdout)).toEqual({ tasks: 8, sizeBytes: listing.sizeBytes });
  const otherPaths = Object.keys(others).map((name) => join(project.cache, name));
  expect(project.kept()).toEqual(otherPaths.sort());
  expect(await project.succeed(['cache'])).toMatchObject({
    stdout: '',
    stderr: expect.stringContaining('No work'),
  });
});

test("any job removes expired work, a killed job's files and orphans", async () => {
  const project = new KeptProject();
  await project.succeed(INCREMENTAL);
  await project.stopAt('3', 'SIGKILL', [...JOB, '-o', 'out']);
  writeFiles(dirname(project.kept('.json')[0]), { orphan: 'x' });
  age(project.kept(), KEPT_MS + HOUR_MS);
  await project.succeed(['run', 'sort', 'in']);
  expect([...project.kept(), ...project.leftovers()]).toEqual([]);
});

test('over the limit, the least recently used work goes', async () => {
  const project = new KeptProject();
  const jobOf = (name: string) => [...INCREMENTAL, '--env', `A=${name}`, '--name', name];
  await project.succeed(jobOf('old'));
  const limitBytes = Math.round(2.5 * (await project.list()).sizeBytes);
  const options = { env: { MAPLEJUICE_CACHE_SIZE: String(limitBytes) } };
  for (const name of ['mid', 'old', 'new']) await project.succeed(jobOf(name), options);
  const { entries, sizeBytes } = await project.list();
  expect(sizeBytes).toBeLessThanOrEqual(limitBytes);
  const whole = entries.filter(({ tasks }) => tasks === NAMES.length);
  expect(whole.map(({ command }) => command.slice(-3))).toEqual(['new', 'old']);
});

test('a task whose input has changed is replaced, unlike that of a namesake elsewhere', async () => {
  const [project, other] = [new KeptProject(), new KeptProject()];
  await project.succeed(INCREMENTAL);
  project.write('in/2', 'changed\n');
  await project.succeed(INCREMENTAL);
  expect(project.kept('.json')).toHaveLength(6);
  await other.succeed(INCREMENTAL, { env: { MAPLEJUICE_CACHE: project.cache } });
  expect(project.kept('.json')).toHaveLength(12);
});

test('a job whose process id has been taken by another is dead', async () => {
  const project = new KeptProject();
  await project.stopAt('2', 'SIGKILL', [...JOB, '-o', 'out']);
  editRun(project, (record) => ({ process: { ...record.process, pid: process.pid } }));
  await project.succeed(['cache', '--clear']);
  expect([...project.kept(), ...project.leftovers()]).toEqual([]);
});

test('a job from before the last boot is dead', async () => {
  const project = new KeptProject();
  await project.stopAt('2', 'SIGKILL', [...JOB, '-o', 'out']);
  const path = editRun(project, (record) => ({ process: { ...record.process, space: 'an earlier boot' } }));
  age([path], uptime() * 1000 + 60_000);
  await project.succeed(['cache', '--clear']);
  expect([...project.kept(), ...project.leftovers()]).toEqual([]);
});

test("another host's job runs while it shows life, and keeps its own files until it expires", async () => {
  const project = new KeptProject();
  await project.stopAt('2', 'SIGKILL', [...JOB, '-o', 'out']);
  const path = editRun(project, (record) => ({ process: { ...record.process, host: 'far', space: 'far' } }));
  await project.succeed(['cache', '--clear']);
  expect((await project.list()).entries).toMatchObject([{ isRunning: true }]);
  age([path], HOUR_MS);
  await project.succeed(['cache', '--clear']);
  expect([filesUnder(dirname(path)), project.leftovers().length]).toEqual([[path], 2]);
  age([path], KEPT_MS + HOUR_MS);
  await project.list();
  expect([...project.kept(), ...project.leftovers()]).toEqual([]);
});

test.each([
  ['data', 'data/file'],
  ['maplejuice-abcdef', '.maplejuice-other.partial'],
])("a job that names %s and %s as its own does not remove another's", async (scratch, draft) => {
  const project = new KeptProject();
  const folder = temporaryFolder({ [`${scratch}/file`]: 'a', [draft]: 'b' });
  const before = filesUnder(folder);
  await project.stopAt('2', 'SIGKILL', [...JOB, '-o', 'out']);
  const path = join(folder, draft);
  const inode = draft.endsWith('partial') ? statSync(folder).ino : statSync(path).ino;
  editRun(project, () => ({ scratch: join(folder, scratch), draft: { path, inode } }));
  await project.succeed(['cache', '--clear']);
  expect([project.kept(), filesUnder(folder)]).toEqual([[], before]);
});

// Only root can give a folder away.
test.runIf(process.geteuid?.() === 0)(
  'a store that another user owns is neither read nor written',
  async () => {
    const project = new KeptProject();
    await project.succeed(INCREMENTAL);
    chownSync(project.cache, 12_345, 12_345);
    project.takeRead();
    const before = project.kept();
    const { stdout, stderr } = await project.succeed(INCREMENTAL);
    expect([stdout, project.takeRead(), project.kept()]).toEqual([SUMS, NAMES, before]);
    expect(stderr).toContain(`${project.cache} belongs to another user`);
  },
);

test('bench keeps nothing when it is stopped', async () => {
  const project = new KeptProject();
  const { child, outcome } = project.start(['bench', '--size', '16M', '--threads', '1']);
  await waitFor(
    () => filesUnder(project.tmp).some((path) => path.includes('/maple-')) || child.exitCode === 0,
    45_000,
    1,
  );
  child.kill('SIGKILL');
  await outcome;
  expect(existsSync(project.cache)).toBe(false);
});
