// A cluster job's result that is a folder: whether it may take its place in SDFS, which files its tasks have made, and
// how those get their names. A folder that is for a client is kept as one object, with a list of its files beside it.

import {
  MIB,
  UsageError,
  forEachInSteps,
  formatCount,
  quote,
  sortInSteps,
  type Steps,
} from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { Glob } from '../../sdfs/glob.ts';
import { compareNames, fileName, folderName, foldersAbove, isMarker } from '../../sdfs/names.ts';
import type { FolderPart, JobData } from '../../sdfs/state/job-data.ts';
import { locationIn } from '../../storage/location.ts';
import {
  SUCCESS_FILE,
  checkNamesake,
  filesToReplace,
  holdsInput,
  isWithin,
  notAFolder,
  storedEntryOf,
  type FolderEntry,
} from '../../storage/storage.ts';
import type { OutputFile, TaskResult } from '../../workers/task.ts';
import { fileIdIn } from '../locators.ts';
import { filesOfTask, partName, withEmptyPart } from '../output-template.ts';
import { folderOf, type FileOutput, type JobSpec } from '../spec.ts';

/** One entry names all the files, and trashes as many old ones. Many more would hold back every node's heartbeats. */
export const MAX_FOLDER_FILES = 200_000;

/** A list is stored in parts of about this size, each of which is made in one turn of the event loop. */
const LIST_PART_CHARACTERS = MIB;

function textOf(name: string): string {
  return locationIn('sdfs', name).text;
}

/** The rules of every storage throw usage errors, and a cluster's refusals go by their codes. */
function asRefusal(check: () => void): void {
  try {
    check();
  } catch (error) {
    throw error instanceof UsageError ? new RpcError('name-taken', error.message) : error;
  }
}

/** It throws unless the folder could be published now. A shared one is checked only for the `files` that are given. */
export function checkFolder(data: JobData, spec: JobSpec, files: readonly FolderPart[] = []): void {
  const { name: folder, force } = spec.output as FileOutput;
  const { template = '', isShared } = folderOf(spec) ?? {};
  fileName(`${folder}/${partName(template, 0, 1)}`);
  asRefusal(() => {
    const file = [...foldersAbove(folder), folder].find((name) => data.idOfFile(name) !== undefined);
    if (file !== undefined) throw notAFolder(textOf(file));
    if (!isShared) filesToReplace(textOf(folder), entriesIn(data, folder), { mayReplace: force, template });
    const taken = isShared ? data.firstTaken(files.map(({ name }) => `${folder}/${name}`)) : undefined;
    if (taken !== undefined) checkNamesake(textOf(taken), 'file', force);
  });
}

function entriesIn(data: JobData, folder: string): Iterable<FolderEntry> {
  const marker = data.fileNamed(`${folder}/${SUCCESS_FILE}`);
  return data
    .filesIn(folder)
    .filter(({ name }) => !isMarker(name))
    .map((file) => storedEntryOf(folder, file, marker));
}

/** Refuses a folder that is or holds one of the job's inputs, programs or shipped files. */
export function checkHoldsNoInput(data: JobData, { inputs, output, shipped = [] }: JobSpec): void {
  const { name: folder } = output as FileOutput;
  const sources = inputs.kind === 'prefix' ? [{ source: inputs.name }] : inputs.sources;
  const isHeld = (source: string): boolean => {
    const path = folderName(source);
    if (isWithin(path, folder)) return true;
    if (!/[*?[{\\]/.test(path) || data.idOfFile(path) !== undefined) return false;
    const glob = new Glob(path);
    return glob.mayMatchIn(folder) && data.filesIn(folder).some(({ name }) => glob.selects(name));
  };
  for (const input of [...sources, ...shipped]) {
    if ('source' in input && isHeld(input.source))
      throw new RpcError('name-taken', holdsInput(textOf(folder), textOf(input.source)).message);
  }
}

/** Calls `take` for each stretch of a file that a last task has written, in the order of the result. */
function* forEachStretch(
  spec: JobSpec,
  lastResults: TaskResult[],
  take: (file: OutputFile, result: TaskResult, index: number) => void,
): Steps {
  const folder = folderOf(spec);
  const results = withEmptyPart(lastResults, folder);
  for (const [number, result] of results.entries()) {
    const files = filesOfTask(result, folder, number, results.length);
    yield* forEachInSteps(files, (file, index) => take(file, result, index));
    yield 1;
  }
}

function checkCount(count: number): void {
  if (count <= MAX_FOLDER_FILES) return;
  throw new RpcError(
    'bad-request',
    `The result has ${formatCount(count, 'file')}, and a job on a cluster may write ${formatCount(MAX_FOLDER_FILES, 'file')}. ` +
      'Give it fewer keys or inputs, or write one file.',
  );
}

/** The files of a folder for SDFS, in the order of their names. It throws if they cannot all have those. */
export function* partsOfFolder(spec: JobSpec, results: TaskResult[]): Steps<FolderPart[]> {
  const parts: FolderPart[] = [];
  yield* forEachStretch(spec, results, ([name, sizeBytes], { lines, fileIds }, index) => {
    const fileId = fileIds?.[index] ?? (lines && sizeBytes > 0 ? fileIdIn(lines.path) : '');
    const last = parts.at(-1);
    if (last?.name === name) (last.moreIds ??= []).push(fileId);
    else parts.push({ name, fileId });
  });
  checkCount(parts.length);
  if (!folderOf(spec)?.isShared) parts.push({ name: SUCCESS_FILE, fileId: '' });
  // Every node sorts the parts as it publishes them, which takes one pass if they are in order already.
  const sorted = yield* sortInSteps(parts, (a, b) => compareNames(a.name, b.name));
  const { name: folder } = spec.output as FileOutput;
  const names = new Set<string>();
  yield* forEachInSteps(sorted, ({ name }) => {
    const path = `${folder}/${name}`;
    if (fileName(path) !== path || names.has(name) || foldersAbove(name).some((above) => names.has(above)))
      throw new RpcError('bad-name', `${quote(path)} clashes with the name of another of the job's files.`);
    names.add(name);
  });
  return sorted;
}

/** The files of a folder for a client, as they follow each other in the joined lines. */
export function* filesOfFolder(spec: JobSpec, results: TaskResult[]): Steps<OutputFile[]> {
  const files: OutputFile[] = [];
  yield* forEachStretch(spec, results, ([name, sizeBytes]) => {
    const last = files.at(-1);
    if (last?.[0] === name) last[1] += sizeBytes;
    else files.push([name, sizeBytes]);
  });
  checkCount(files.length);
  return files;
}

/** A list of files is stored as lines of JSON. */
export function* textsOfList(files: OutputFile[]): Generator<string> {
  let text = '';
  for (const file of files) {
    text += `${JSON.stringify(file)}\n`;
    if (text.length < LIST_PART_CHARACTERS) continue;
    yield text;
    text = '';
  }
  if (text !== '') yield text;
}
