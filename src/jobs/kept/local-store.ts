// The folder in which this user's local jobs keep their work:
//
//   jobs/KEY+ID/journal      a job that runs, or that did not succeed: a header, and then a line for each commit
//   jobs/KEY+ID/outputs/     its tasks' outputs, by attempt id. While it runs they are in its scratch folder
//   tasks/RECIPE/ID.json     a maple task of an incremental job. The file's time is that of its last use
//   tasks/RECIPE/ID          its output
//
// Each line of JSON follows its CRC-32, and each output has its checksum in its commit. Nothing is synced or locked: what
// is damaged or gone is a miss, and a job takes links of its own to all that it uses.

import {
  mkdirSync,
  readFileSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { crc32 } from 'node:zlib';
import { errorCode } from '../../base/index.ts';
import { withOutputPath } from '../../workers/results.ts';
import type { TaskCommit } from '../attempts.ts';
import type { Position } from '../splits.ts';
import { KEPT_MS, RELEASE, type KeptJob, type KeptTask } from './work.ts';

const PRIVATE_FOLDER = { recursive: true, mode: 0o700 };
const TASK_SUFFIX = '.json';

export type JournalLine =
  | { header: Omit<KeptJob, 'commits' | 'checkpoints'>; pid: number }
  /** Where the outputs are, from now on. */
  | { outputs: string }
  | { commit: TaskCommit; to?: Position }
  | { hasEnded: true };

export interface LocalKeptJob extends KeptJob {
  folder: string;
  outputs: string;
  isRunning: boolean;
}

export function encodeLine(value: unknown): string {
  const json = JSON.stringify(value);
  return `${crc32(json).toString(16)} ${json}\n`;
}

function readLines<Line>(path: string): Line[] {
  return (unlessFailing(() => readFileSync(path, 'utf8')) ?? '').split('\n').flatMap((line) => {
    const json = line.slice(line.indexOf(' ') + 1);
    return line.startsWith(`${crc32(json).toString(16)} `) && json !== '' ? [JSON.parse(json) as Line] : [];
  });
}

/** No fault of the store may fail a job. */
export function unlessFailing<Result>(action: () => Result): Result | undefined {
  try {
    return action();
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
    return undefined;
  }
}

function namesIn(folder: string): string[] {
  return unlessFailing(() => readdirSync(folder)) ?? [];
}

function modifiedMsOf(path: string): number {
  return unlessFailing(() => statSync(path).mtimeMs) ?? 0;
}

function remove(path: string): void {
  unlessFailing(() => rmSync(path, { recursive: true, force: true }));
}

function locatedIn<Work extends Pick<TaskCommit, 'attempt' | 'outcome'>>(folder: string, work: Work): Work {
  const { attempt, outcome } = work;
  return {
    ...work,
    outcome: { ...outcome, result: withOutputPath(outcome.result, join(folder, attempt.id)) },
  };
}

export class LocalStore {
  readonly folder: string;

  constructor() {
    const { MAPLEJUICE_CACHE, XDG_CACHE_HOME } = process.env;
    this.folder = resolve(
      MAPLEJUICE_CACHE || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'maplejuice'),
    );
  }

  makeJobFolder(key: string, id: string): string {
    const folder = join(this.folder, 'jobs', `${key}+${id}`);
    mkdirSync(folder, PRIVATE_FOLDER);
    return folder;
  }

  /** The runs of one job that have ended, oldest first. */
  jobsOf(key: string): LocalKeptJob[] {
    return this.#jobFolders(`${key}+`)
      .sort((a, b) => modifiedMsOf(join(a, 'journal')) - modifiedMsOf(join(b, 'journal')))
      .flatMap((folder) => readJob(folder) ?? [])
      .filter(({ isRunning }) => !isRunning);
  }

  removeJob({ folder, outputs }: Pick<LocalKeptJob, 'folder' | 'outputs'>): void {
    remove(outputs);
    remove(folder);
  }

  recipes(): string[] {
    return namesIn(join(this.folder, 'tasks'));
  }

  /** The newest come first. */
  tasksOf(recipe: string): KeptTask[] {
    const folder = join(this.folder, 'tasks', recipe);
    return namesIn(folder)
      .filter((name) => name.endsWith(TASK_SUFFIX))
      .map((name) => ({ path: join(folder, name), usedMs: modifiedMsOf(join(folder, name)) }))
      .sort((a, b) => b.usedMs - a.usedMs)
      .flatMap(({ path }) => readLines<KeptTask>(path))
      .map((task) => locatedIn(folder, task));
  }

  /** Returns where the task's output belongs. It must be there before the task is added. */
  placeOfTask(recipe: string, id: string): string {
    const folder = join(this.folder, 'tasks', recipe);
    mkdirSync(folder, PRIVATE_FOLDER);
    return join(folder, id);
  }

  addTask(recipe: string, task: KeptTask): void {
    const path = this.placeOfTask(recipe, task.attempt.id);
    writeFileSync(`${path}.new`, encodeLine(task));
    renameSync(`${path}.new`, path + TASK_SUFFIX);
  }

  noteUse(recipe: string, id: string): void {
    const now = new Date();
    unlessFailing(() => utimesSync(join(this.folder, 'tasks', recipe, id + TASK_SUFFIX), now, now));
  }

  removeTask(recipe: string, id: string): void {
    for (const name of [id + TASK_SUFFIX, id]) remove(join(this.folder, 'tasks', recipe, name));
  }

  removeExpired(): void {
    const isExpired = (path: string): boolean => modifiedMsOf(path) < Date.now() - KEPT_MS;
    for (const folder of this.#jobFolders('').filter(isExpired)) {
      const job = readJob(folder);
      if (!job?.isRunning) this.removeJob(job ?? { folder, outputs: folder });
    }
    for (const recipe of this.recipes()) {
      const folder = join(this.folder, 'tasks', recipe);
      for (const name of namesIn(folder))
        if (name.endsWith(TASK_SUFFIX) && isExpired(join(folder, name)))
          this.removeTask(recipe, name.slice(0, -TASK_SUFFIX.length));
    }
  }

  #jobFolders(start: string): string[] {
    const folder = join(this.folder, 'jobs');
    return namesIn(folder).flatMap((name) => (name.startsWith(start) ? join(folder, name) : []));
  }
}

function readJob(folder: string): LocalKeptJob | undefined {
  const [first, ...lines] = readLines<JournalLine>(join(folder, 'journal'));
  if (first === undefined || !('header' in first) || first.header.release !== RELEASE) return undefined;
  const outputs = lines.findLast((line) => 'outputs' in line)?.outputs ?? join(folder, 'outputs');
  const latest = new Map(
    lines.filter((line) => 'commit' in line).map((line) => [line.commit.attempt.task, line]),
  );
  const work = [...latest.values()].map(({ commit, to }) => ({ commit: locatedIn(outputs, commit), to }));
  return {
    ...first.header,
    commits: work.flatMap(({ commit, to }) => (to ? [] : commit)),
    checkpoints: work.flatMap(({ commit, to }) => (to ? { commit, to } : [])),
    folder,
    outputs,
    isRunning:
      !lines.some((line) => 'hasEnded' in line) && unlessFailing(() => process.kill(first.pid, 0)) === true,
  };
}
