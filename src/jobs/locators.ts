// On a cluster, each `path` in a task or a result is a locator, which the node that runs the task resolves.

import { baseOf, locatorAt } from '../workers/io/input-channel.ts';
import type { FileRange, TaskResult } from '../workers/task.ts';

export type Located =
  /** An SDFS file or object, from `offset` on. */
  | { kind: 'replicated'; fileId: string; offset: number }
  /** A file on the disk of the node that ran that task. It keeps its locator when it is made again. */
  | { kind: 'local'; task: string; file: string };

export function replicatedLocator(fileId: string, offset = 0): string {
  return locatorAt(`sdfs:${fileId}`, offset);
}

export function localLocator(task: string, file: string): string {
  return `kept:${task}/${file}`;
}

export function parseLocator(locator: string): Located {
  const rest = locator.slice(locator.indexOf(':') + 1);
  // eslint-disable-next-line no-restricted-syntax -- A locator is no Location: what follows its prefix is a file's id.
  if (locator.startsWith('sdfs:')) {
    const { base: fileId, offset } = baseOf(rest);
    return { kind: 'replicated', fileId, offset };
  }
  const slash = rest.indexOf('/');
  return { kind: 'local', task: rest.slice(0, slash), file: rest.slice(slash + 1) };
}

export function fileIdIn(locator: string): string {
  const located = parseLocator(locator);
  if (located.kind !== 'replicated') throw new Error(`${locator} is not in SDFS`);
  return located.fileId;
}

/** Local runs have no object. */
export function objectIdsOf(
  commits: readonly { outcome: { result: TaskResult } }[],
  withSideFiles: boolean,
): string[] {
  const ids: string[] = [];
  const add = ({ path }: Pick<FileRange, 'path'>): void => {
    const located = parseLocator(path);
    if (located.kind === 'replicated') ids.push(located.fileId);
  };
  for (const { outcome } of commits) {
    const { lines, runs, sideFiles, fileIds = [] } = outcome.result;
    for (const id of fileIds) ids.push(id);
    if (lines) add(lines);
    runs?.forEach(add);
    if (withSideFiles) sideFiles?.forEach(add);
  }
  return ids;
}
